"""Open a container with PyAV, and read the packets of its default audio track."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from typing import Any

import av
from av.stream import Disposition

from joint.audio.bitstream import (
    FileSlice,
    detect_format,
    find_last_ogg_page,
    find_ogg_audio_offset,
    get_tag_size,
    is_partial_mp3_frame,
    is_truncated_wav,
)
from joint.errors import AudioError
from joint.signals import propagate_interrupts

# No protocol is allowed, so a playlist cannot make FFmpeg open other files or addresses.
_OPTIONS = {"protocol_whitelist": "none"}
_FORMAT_OPTIONS = {
    "wav": {"max_size": "65536", "probesize": "32", "max_probe_packets": "1"},
    "flac": {"probesize": "32"},
    "aac": {"fflags": "+noparse+nofillin"},  # the parser hides the offsets of bytes that the demuxer skipped
}
_UNTIMED_FORMATS = {"mp3", "aac", "ac3", "eac3", "loas", "amr"}  # they store no timestamps
_PCM_FORMATS = {"wav", "w64", "aiff", "au", "nistsphere"}
_SEEKABLE_FORMATS = {*_PCM_FORMATS, "caf", "flac", "ogg", "mp3"}  # a seek gives sample-exact timestamps
_DECLARED_DURATION_FORMATS = {*_PCM_FORMATS, "flac", "mp3", "mov", "matroska"}
_PREROLL_CODECS = {"mp3float", "opus", "vorbis"}
_PREROLL_SECONDS = 0.3  # decoded before a seek target, to fill the bit reservoir and the decoder's state
_MIN_TRIM_SECONDS = 0.1  # above the error of the timestamps within a Vorbis page
_MAX_FRAMING_BYTES = 300  # an Ogg page header, or a Matroska cluster header
_MAX_CONSECUTIVE_ERRORS = 100
_WAV_HEADER_BYTES = 512


@dataclass(frozen=True)
class Skipped:
    """Input that gave no frames. `duration` is estimated in seconds where there are no timestamps."""

    duration: float = 0.0
    is_damage: bool = True
    is_certain: bool = True  # if not, it is damage only if the timestamps soon show a gap


class Demuxer:
    """The default audio track of `data`, called `name` in errors. The caller closes `container`. Times are seconds."""

    @propagate_interrupts()
    def __init__(self, data: FileSlice, name: str) -> None:
        self._data, format = data, detect_format(data)
        try:
            self.container = (format == "wav" and _open_pcm_wav(data)) or _open_container(data, format)
            self.format: str = self.container.format.name.partition(",")[0]
            if self.format == "aac":
                self.container.close()
                self.container = _open_container(data, "aac")
        except av.FFmpegError:
            raise AudioError(f"{name}: not audio, or its header is damaged") from None
        tracks = [track for track in self.container.streams.audio if track.cctx]
        if not tracks:
            self.container.close()
            raise AudioError(f"{name}: has no audio track")
        self.stream: Any = max(tracks, key=lambda track: Disposition.default in track.disposition)
        self.has_timestamps = self.format not in _UNTIMED_FORMATS
        self.start_time = (self.container.start_time or 0) / av.time_base
        self._has_seeked = False

    def get_duration(self) -> float | None:
        """Return the track's end as the container declares it; `None` if absent or estimated from the bit rate."""
        if self.container.duration_estimation_method == "bitrate":
            return None
        if self.stream.duration:
            start_time = float((self.stream.start_time or 0) * self.stream.time_base)
            return float(self.stream.duration * self.stream.time_base) + max(start_time - self.start_time, 0)
        if len(self.container.streams) == 1 and self.container.duration:
            return float(self.container.duration / av.time_base - self.start_time)
        with suppress(KeyError, ValueError):
            hours, minutes, seconds = map(float, self.stream.metadata["DURATION"].split(":"))
            return 3600 * hours + 60 * minutes + seconds - self.start_time
        return None

    def get_exact_duration(self) -> float | None:
        """Return `get_duration` if it equals the decoded duration of an intact file, else `None`."""
        if self.format not in _SEEKABLE_FORMATS or (duration := self.get_duration()) is None:
            return None
        if self.start_time < 0:  # the duration omits the samples before time 0
            return None
        if self.stream.cctx.name == "opus" and self.format == "ogg":  # it includes the pre-skip
            return duration - int.from_bytes(self.stream.cctx.extradata[10:12], "little") / 48_000
        return duration

    def get_expected_end(self) -> float:
        """Return the time that decoding reaches unless the end is lost; infinite if that time is unknown."""
        if is_truncated_wav(self._data):
            return math.inf
        if self.format == "ogg":  # FFmpeg's duration ends at the last intact page
            page, size = find_last_ogg_page(self._data), self._data.size
            if not page or page.end_offset > size or (page.end_offset < size and not page.is_end_of_stream):
                return math.inf
            if len(self.container.streams) == 1:
                return float(page.granule_position * self.stream.time_base) - self.start_time
        return (self.get_duration() or 0.0) if self.format in _DECLARED_DURATION_FORMATS else 0.0

    def seek(self, time: float) -> bool:
        """Seek to `time` or earlier. Return whether it did; if not, packets come from the start."""
        codec = self.stream.cctx.name
        if codec in _PREROLL_CODECS:
            time -= _PREROLL_SECONDS
        has_exact_seek = self.format in _SEEKABLE_FORMATS and (
            codec in _PREROLL_CODECS or codec.startswith("pcm_") or self.format == "flac"
        )
        # An MP3's start time comes from its Xing header, whose length FFmpeg rejects if the file is longer.
        is_concatenated = self.format == "mp3" and self.stream.start_time and self.get_duration() is None
        if time > 0 and has_exact_seek and not is_concatenated:
            if self.stream.start_time and len(self.container.streams) == 1:
                self.start_time = float(self.stream.start_time * self.stream.time_base)  # not rounded to 1 µs
            with suppress(av.FFmpegError, OverflowError):
                self.container.seek(int((self.start_time + time) / self.stream.time_base), stream=self.stream)
                self._has_seeked = True
        return self._has_seeked

    def decode_frames(self) -> Iterator[av.AudioFrame | Skipped]:
        """Return an iterator over the track's frames, with `Skipped` for input that gives none."""
        return self._decode_timed() if self.has_timestamps else self._decode_untimed()

    def _decode_timed(self) -> Iterator[av.AudioFrame | Skipped]:
        packets = self._read_packets()
        for packet in self._retime_ogg_pages(packets) if self.format == "ogg" else packets:
            if isinstance(packet, Skipped):
                yield packet
                continue
            try:
                yield from packet.decode()
            except av.FFmpegError:
                yield Skipped()

    def _read_packets(self) -> Iterator[Any]:
        """The track's packets, then an empty one that flushes the decoder, with `Skipped` at read errors."""
        error_count, track_index, expected_offset = 0, self.stream.index, self._data.size
        is_matroska, checks_continuity = self.format == "matroska", self.format == "mpegts"
        while error_count < _MAX_CONSECUTIVE_ERRORS:
            try:
                for packet in self.container.demux():
                    error_count = 0
                    if is_matroska and (offset := packet.pos) is not None:
                        if offset - expected_offset > _MAX_FRAMING_BYTES:
                            yield Skipped(is_certain=False)
                        expected_offset = offset + packet.size
                    if packet.stream_index == track_index:
                        if checks_continuity and packet.is_corrupt:
                            yield Skipped(is_certain=False)
                        yield packet
                return
            except av.FFmpegError:
                error_count += 1
                yield Skipped()

    def _retime_ogg_pages(self, packets: Iterator[Any]) -> Iterator[Any]:
        """FFmpeg times a page from the granule position of the one before, which is wrong after a lost page.

        Such a page is shifted to end where the next one starts. So is a first page that starts before time 0.
        """
        expected_offset = self._data.size if self._has_seeked else find_ogg_audio_offset(self._data)
        is_multiplexed = len(self.container.streams) > 1
        stream_end = (self.stream.start_time or 0) + (self.stream.duration or 0)
        pages = (list(page) for _, page in groupby(packets, lambda packet: getattr(packet, "pos", None)))
        for index, (page, next_page) in enumerate(pairwise(chain(pages, [[None]]))):
            if (offset := getattr(page[0], "pos", None)) is not None and not is_multiplexed:
                if offset - expected_offset > _MAX_FRAMING_BYTES:
                    if index == 0:
                        self.start_time = 0.0
                    yield Skipped(is_certain=False)
                    end = getattr(next_page[0], "pts", None)
                    _shift_packets(page, stream_end if end is None else end, 0, math.inf)
                elif index == 0 and (end := getattr(next_page[0], "pts", None)) is not None:
                    _shift_packets(page, end, -math.inf, -_MIN_TRIM_SECONDS / float(self.stream.time_base))
                expected_offset = offset + sum(packet.size for packet in page)
            yield from page

    def _decode_untimed(self) -> Iterator[av.AudioFrame | Skipped]:
        """The duration of undecodable bytes is estimated from the mean size of the frames before them."""
        decoded_bytes = frame_count = tag_end = expected_offset = 0
        frame_duration, last_packet = 0.0, None
        is_adts = self.format == "aac"

        def estimate_duration(byte_count: int) -> float:
            if not decoded_bytes:
                return 8 * byte_count / (self.container.bit_rate or math.inf)
            return max(round(byte_count * frame_count / decoded_bytes), 1) * frame_duration

        for packet in self._read_packets():
            if isinstance(packet, Skipped):
                yield packet
                continue
            offset, size = packet.pos, packet.size
            if is_adts and offset is not None:  # its demuxer drops the bytes before a frame header
                byte_count = offset - (expected_offset or offset)
                if byte_count and (byte_count := byte_count - get_tag_size(self._data, expected_offset)) > 0:
                    yield Skipped(estimate_duration(byte_count))
                expected_offset = offset + size
            if offset is not None and offset < tag_end:  # cover art can contain false frame headers
                continue
            try:
                frames, is_damaged = packet.decode(), False
            except av.FFmpegError:
                frames, is_damaged = [], True
            if not frames and offset is not None and (tag_size := get_tag_size(self._data, offset)):
                tag_end = offset + tag_size
                yield Skipped(frame_duration, is_damage=False)  # the parser joins the tag to the next frame
            elif is_damaged:
                yield Skipped(estimate_duration(size), is_damage=any(bytes(packet)))  # not zero padding
            elif frames:
                decoded_bytes, last_packet = decoded_bytes + size, packet
                for frame in frames:
                    frame_count += 1
                    frame_duration = frame.samples / frame.rate
                    yield frame
        if last_packet is not None and is_partial_mp3_frame(bytes(last_packet), frame.rate):
            yield Skipped()


def _shift_packets(packets: list[Any], end: int, min_shift: float, max_shift: float) -> None:
    """Make the packets end at timestamp `end`, if that takes a shift within the bounds."""
    # The last packet of a stream is given the duration that remains, which includes lost pages.
    last_duration = min(packet.duration or 0 for packet in packets[-2:])
    if packets[-1].pts is not None and min_shift < (shift := end - packets[-1].pts - last_duration) < max_shift:
        for packet in packets:
            if packet.pts is not None:
                packet.pts = packet.dts = packet.pts + shift


def _open_pcm_wav(data: FileSlice) -> av.container.InputContainer | None:
    """Open a WAV file from its first bytes alone. Return `None` if its header is longer or its codec is not PCM.

    FFmpeg probes the whole first packet for other codecs, which takes longer than decoding a typical utterance.
    """
    data.read_limit = _WAV_HEADER_BYTES
    try:
        container = _open_container(data, "wav")
    except av.FFmpegError:
        return None
    finally:
        data.read_limit = data.size
    if any(track.cctx and track.cctx.name.startswith("pcm_") for track in container.streams.audio):
        container.seek(0)  # discards the incomplete first packet
        return container
    container.close()
    return None


def _open_container(data: FileSlice, format: str | None) -> av.container.InputContainer:
    data.seek(0)
    return av.open(data, "r", format, container_options=_OPTIONS | _FORMAT_OPTIONS.get(format or "", {}))
