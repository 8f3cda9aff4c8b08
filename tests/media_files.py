"""Build media files in memory with PyAV."""

import io
from fractions import Fraction

import av
import numpy as np
import soxr

SAMPLE_RATE = 16_000
FORMATS = {  # suffix: container and codec
    "aac": ("adts", "aac"),
    "flac": ("flac", "flac"),
    "m4a": ("mp4", "aac"),
    "mkv": ("matroska", "flac"),
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "ts": ("mpegts", "mp2"),
    "wav": ("wav", "pcm_s16le"),
    "webm": ("webm", "libopus"),
}


def encode_media(
    suffix, *tracks, rate=48_000, layout="mono", retime=None, default_track=None, video=False, options=None
):
    """`tracks` are at 16 kHz. `retime` maps each audio packet's index and time to its stored time."""
    container_format, codec = FORMATS[suffix]
    file = io.BytesIO()
    if suffix == "m4a":  # the index precedes the data, so a truncated file has one
        options = {"moov_size": "6000"}
    with av.open(file, "w", container_format, container_options=options or {}) as container:
        streams = [container.add_stream(codec, rate=rate, layout=layout) for _ in tracks]
        if default_track is not None:
            streams[default_track].disposition = av.stream.Disposition.default
        if video:
            video_stream = container.add_stream("mpeg4", rate=1, width=16, height=16)
            image = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            container.mux([*video_stream.encode(image), *video_stream.encode(None)])
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(soxr.resample(samples, SAMPLE_RATE, rate)[None], "flt", "mono")
            frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            for index, packet in enumerate([*stream.encode(frame), *stream.encode(None)]):
                if retime:
                    time = retime(index, float(packet.pts * packet.time_base))
                    packet.pts = packet.dts = round(time / packet.time_base)
                container.mux(packet)
    return file.getvalue()


def zero_bytes(data, ratio, count=600):
    """Overwrite `count` bytes of `data` with zeros, from `ratio` of its length."""
    offset = int(len(data) * ratio)
    return data[:offset] + bytes(count) + data[offset + count :]
