"""Position decoded frames on the container's clock, and record the spans that damage removed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np

from joint.audio.demux import Demuxer, Skipped
from joint.audio.level import Samples
from joint.audio.waveform import BLOCK_SAMPLES, downmix_channels

_MAX_JITTER_SECONDS = 0.1  # a smaller timestamp delay inserts no silence
_MAX_ROUNDING_SECONDS = 0.002  # the same tolerance after damage, and in FLAC, whose timestamps count samples
_MAX_DAMAGE_DELAY_SECONDS = 1.0  # parsers and decoders buffer, so a gap may appear this long after the damage
_MAX_OVERLAP_SECONDS = 1.0  # a timestamp that is early by more restarts the clock
_MAX_MPEG_GAP_SECONDS = 10.0  # a larger gap in an MPEG stream restarts the clock, as in FFmpeg's command line


class Block(NamedTuple):
    """Consecutive decoded samples at `rate` Hz."""

    time: float  # of the first sample, in seconds; silence fills any gap after the previous block
    samples: Samples  # mono
    rate: int


class Timeline:
    """Decodes tracks in sequence to mono: the zero-based `channel`, or else a downmix.

    `time` is the end of the frames so far. `lost_spans` end at `math.inf` if truncated. Times are in seconds.
    """

    def __init__(self, channel: int | None = None) -> None:
        self.time, self._channel = 0.0, channel
        self.lost_spans: list[tuple[float, float]] = []
        self._fifo, self._fifo_time = av.AudioFifo(), 0.0

    def read_blocks(self, demuxer: Demuxer, start: float, end: float) -> Iterator[Block]:
        """Append the track of `demuxer` at `time`. The blocks cover at least `start` to `end`, where it has samples."""
        if self.lost_spans and self.lost_spans[-1][1] == math.inf:  # the previous track was truncated
            self.lost_spans[-1] = self.lost_spans[-1][0], self.time
        expected_end, flush_time = self.time + demuxer.get_expected_end(), 0.0
        for frame, gap in self._position_frames(demuxer, start):
            frame.pts = None  # or the FIFO checks it
            if gap or self.time >= flush_time or not self._append_frame(frame):
                yield from self._flush_fifo()
                self.time = self._fifo_time = self.time + gap
                self._fifo.write(frame)
                flush_time = self.time + BLOCK_SAMPLES / frame.layout.nb_channels / frame.rate
            self.time += frame.samples / frame.rate
            if self.time >= end:
                break
        else:
            if expected_end - self.time > _MAX_JITTER_SECONDS:
                self.record_loss(self.time, expected_end)
        yield from self._flush_fifo()

    def _position_frames(self, demuxer: Demuxer, start: float) -> Iterator[tuple[av.AudioFrame, float]]:
        """Each frame, with the seconds between `time` and its start."""
        has_seeked, has_timestamps = demuxer.seek(start), demuxer.has_timestamps
        max_gap = _MAX_MPEG_GAP_SECONDS if demuxer.format in ("mpeg", "mpegts") else math.inf
        origin: float | None = None  # the timestamp that corresponds to time 0
        skipped: list[Skipped] = []  # since the previous frame
        damage_end = math.inf if demuxer.format == "flac" else -math.inf  # a gap until this time is a loss
        pending: tuple[av.AudioFrame, float] | None = None  # a jump that the next timestamp must confirm

        def has_damage() -> bool:
            return any(span.is_damage and span.is_certain for span in skipped)

        def is_gap(jump: float) -> bool:
            return jump > (_MAX_ROUNDING_SECONDS if self.time <= damage_end else _MAX_JITTER_SECONDS)

        def resolve_gap(gap: float) -> float:
            if has_damage() or (gap and self.time <= damage_end):
                self.record_loss(self.time, self.time + gap)
            skipped.clear()
            return gap

        for frame in demuxer.decode_frames():
            if isinstance(frame, Skipped):
                if origin is not None or not has_seeked:  # the first packets after a seek may not decode
                    skipped.append(frame)
                    if has_timestamps:
                        damage_end = max(damage_end, self.time + _MAX_DAMAGE_DELAY_SECONDS)
                continue
            timestamp = frame.time if has_timestamps or origin is None else None
            if origin is None:
                offset = 0.0 if timestamp is None else timestamp - demuxer.start_time
                is_offset = is_gap(offset) or (demuxer.format == "ogg" and offset < -_MAX_JITTER_SECONDS)
                gap = offset if has_seeked or (has_timestamps and is_offset) else 0.0
                origin = (timestamp or 0.0) - gap - self.time
                yield frame, gap if has_seeked else resolve_gap(gap + sum(span.duration for span in skipped))
                continue
            if pending:
                (previous, jump), pending = pending, None
                if timestamp is not None:
                    jump = min(jump, timestamp - origin - self.time - previous.samples / previous.rate, key=abs)
                if not -_MAX_OVERLAP_SECONDS <= jump <= max_gap:
                    origin, jump = origin + jump, 0.0
                yield previous, resolve_gap(jump if is_gap(jump) else 0.0)
            if timestamp is not None:
                jump = timestamp - origin - self.time
                if abs(jump) > _MAX_ROUNDING_SECONDS and (is_gap(jump) or jump < -_MAX_OVERLAP_SECONDS):
                    pending = frame, jump
                    continue
            yield frame, resolve_gap(sum(span.duration for span in skipped)) if skipped else 0.0
        if pending:  # no timestamp confirms the jump of the last frame
            yield pending[0], resolve_gap(0.0)
        if has_damage():
            self.record_loss(self.time, math.inf)

    def record_loss(self, start: float, end: float) -> None:
        """Add `start` to `end` to `lost_spans`, merged with the previous span if within the jitter tolerance."""
        if self.lost_spans and start - self.lost_spans[-1][1] <= _MAX_JITTER_SECONDS:
            start = self.lost_spans.pop()[0]
        self.lost_spans.append((start, end))

    def _append_frame(self, frame: av.AudioFrame) -> bool:
        """False if the frame's rate, layout or sample format differs from the FIFO's."""
        try:
            self._fifo.write(frame)
        except ValueError:
            return False
        return True

    def _flush_fifo(self) -> Iterator[Block]:
        frame, self._fifo = self._fifo.read() if self._fifo.samples else None, av.AudioFifo()
        if frame:
            yield Block(self._fifo_time, _convert_frame(frame, self._channel), frame.rate)


def _convert_frame(frame: av.AudioFrame, channel: int | None) -> Samples:
    """Any sample format and layout to mono float32."""
    array = frame.to_ndarray(copy=frame.format.is_planar and frame.layout.nb_channels > 1)
    if array.dtype.kind == "f":
        samples = array.astype(np.float32, copy=False)
    else:
        samples = np.multiply(array, 2.0 ** (1 - 8 * array.itemsize), dtype=np.float32)
    if array.dtype.kind == "u":
        samples -= 1
    channels = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
    if channel is None or len(channels) == 1:
        return downmix_channels(channels)
    return channels[channel] if channel < len(channels) else np.zeros_like(channels[0])  # the layout can change
