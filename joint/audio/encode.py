"""Incremental encoding of samples to the bytes of an audio file."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import av
import numpy as np

from joint.audio.level import Samples
from joint.audio.waveform import to_pcm16
from joint.audio.writer import TELEPHONE_RATE_HZ
from joint.config import SAMPLE_RATE
from joint.errors import JointError


class AudioFormat(NamedTuple):
    """A MIME type, with its FFmpeg muxer, encoder and bit rate in bit/s."""

    media_type: str
    container: str
    codec: str
    bit_rate: int = 0
    has_length: bool = False  # the header stores the length, so it is final only after the last sample
    default_rate: int | None = None  # in Hz; None is the rate of the source


AUDIO_FORMATS = {
    "mp3": AudioFormat("audio/mpeg", "mp3", "libmp3lame", 64_000),
    "opus": AudioFormat("audio/ogg", "ogg", "libopus", 48_000),
    "aac": AudioFormat("audio/aac", "adts", "aac", 48_000),
    "flac": AudioFormat("audio/flac", "flac", "flac", has_length=True),
    "wav": AudioFormat("audio/wav", "wav", "pcm_s16le", has_length=True),
    "pcm": AudioFormat("audio/pcm", "s16le", "pcm_s16le", default_rate=SAMPLE_RATE),
    "m4a": AudioFormat("audio/mp4", "ipod", "aac", 64_000, has_length=True),
    "mulaw": AudioFormat("audio/PCMU", "mulaw", "pcm_mulaw", default_rate=TELEPHONE_RATE_HZ),
    "alaw": AudioFormat("audio/PCMA", "alaw", "pcm_alaw", default_rate=TELEPHONE_RATE_HZ),
    "wav_mulaw": AudioFormat("audio/wav", "wav", "pcm_mulaw", has_length=True, default_rate=TELEPHONE_RATE_HZ),
    "wav_alaw": AudioFormat("audio/wav", "wav", "pcm_alaw", has_length=True, default_rate=TELEPHONE_RATE_HZ),
}
OUTPUT_SAMPLE_RATES = (8_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)  # in Hz
_OPUS_SAMPLE_RATES = (8_000, 16_000, 24_000, 48_000)
_BLOCK_BYTES = 1 << 20
# Flush every packet, and omit the encoder tag so that a wav header has the usual 44 bytes.
_OPTIONS = {"flush_packets": "1", "fflags": "+bitexact"}
_OGG_OPTIONS = {"page_duration": "100000"}  # microseconds of buffering; the default is 1 s
_FRAGMENTED_MP4_OPTIONS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "100000"}


@dataclass(frozen=True)
class Encoding:
    """An output `format` from `AUDIO_FORMATS`, at `rate` Hz."""

    format: str
    rate: int = SAMPLE_RATE
    streaming: bool = False  # also yield wav, flac and m4a incrementally, with no length in the header

    def __post_init__(self) -> None:
        if self.format not in AUDIO_FORMATS:
            raise JointError(f"the format must be one of {', '.join(AUDIO_FORMATS)}")
        if self.rate not in OUTPUT_SAMPLE_RATES:
            raise JointError(f"the sample rate must be one of {', '.join(map(str, OUTPUT_SAMPLE_RATES))}")

    @property
    def media_type(self) -> str:
        """The MIME type of `format`."""
        return AUDIO_FORMATS[self.format].media_type


def encode_audio(chunks: Iterable[Samples], encoding: Encoding, input_rate: int = SAMPLE_RATE) -> Iterator[bytes]:
    """Encode mono `chunks` at `input_rate` Hz as one file. After each, yield the bytes that are ready, if any."""
    if AUDIO_FORMATS[encoding.format].has_length and not encoding.streaming:
        with SpooledTemporaryFile(_BLOCK_BYTES) as file:
            yield from (b"" for _ in _mux_chunks(file, chunks, encoding, input_rate))
            file.seek(0)
            yield from iter(lambda: file.read(_BLOCK_BYTES), b"")
    else:
        buffer = _UnseekableBuffer()
        for _ in _mux_chunks(buffer, chunks, encoding, input_rate):
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()


class _UnseekableBuffer(io.BytesIO):
    def seekable(self) -> bool:
        return False


def _mux_chunks(file: Any, chunks: Iterable[Samples], encoding: Encoding, input_rate: int) -> Iterator[None]:
    """Write `chunks` at `input_rate` Hz to `file`. Yield after each chunk, and after the trailer."""
    format, rate = AUDIO_FORMATS[encoding.format], encoding.rate
    options = _OPTIONS | (_OGG_OPTIONS if format.container == "ogg" else {})
    if format.container == "ipod" and encoding.streaming:
        options |= _FRAGMENTED_MP4_OPTIONS
    if format.codec == "libopus" and rate not in _OPUS_SAMPLE_RATES:
        rate = _OPUS_SAMPLE_RATES[-1]  # the rate at which players decode it
    with av.open(file, "w", format.container, container_options=options) as container:
        stream: Any = container.add_stream(format.codec, rate, layout="mono")
        stream.codec_context.bit_rate, position = format.bit_rate, 0
        for chunk in filter(len, chunks):
            frame = av.AudioFrame.from_ndarray(np.frombuffer(to_pcm16(chunk), "<i2")[None], "s16", "mono")
            frame.sample_rate, frame.pts = input_rate, position
            position += len(chunk)
            container.mux(stream.encode(frame))
            yield
        container.mux(stream.encode(None))
    yield
