"""Read a path, an open file or an `Audio` as mono samples at 16 kHz. PyAV decodes every file."""

import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

from joint.audio.bitstream import FileSlice, split_concatenated
from joint.audio.level import Samples, normalize_level
from joint.audio.waveform import BLOCK_SAMPLES, Audio, Resampler, check_sample_rate
from joint.config import SAMPLE_RATE
from joint.errors import AudioError, AudioTooLongError, JointError
from joint.files import StrPath
from joint.signals import propagate_interrupts

log = logging.getLogger(__name__)

MAX_SECONDS = 24 * 3600
MAX_PIPE_BYTES = 16 * 10**9
_MAX_LISTED_SPANS = 5
_reported_files: set[tuple[str, int, int]] = set()  # the path, size and mtime of each damaged file


@dataclass(frozen=True)
class LimitedSource:
    """A `source` that raises `AudioTooLongError` as soon as it decodes past `max_seconds`.

    `name` identifies it in messages. `on_damage` receives one line that lists any spans lost to damage.
    """

    source: StrPath | Audio | IO[bytes]
    max_seconds: float
    name: str
    on_damage: Callable[[str], None] = log.warning


AudioSource = StrPath | Audio | IO[bytes] | LimitedSource  # an open file is read from its start, and left open


def get_source_name(source: AudioSource) -> str:
    """Return the name of `source` for error messages."""
    if isinstance(source, str | PathLike):
        return str(source)
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else "the audio"


def read_blocks(
    source: AudioSource,
    start: float = 0.0,
    end: float | None = None,
    channel: int | None = None,
    output_rate: int = SAMPLE_RATE,
) -> Iterator[Samples]:
    """Yield `source` from `start` to `end` seconds, as mono blocks [samples] at `output_rate` Hz.

    Times are on the container's clock: a late start, a gap and a damaged span are read as silence.
    A zero-based `channel` replaces the mix of all channels. It is ignored for a mono source.
    """
    limited = _apply_default_limit(source)
    resample, current_rate, position = Resampler(SAMPLE_RATE, output_rate), SAMPLE_RATE, round(start * SAMPLE_RATE)
    for time, samples, rate in _decode_source(limited, start, math.inf if end is None else end, channel):
        if not np.isfinite(samples).all():
            raise AudioError(f"{limited.name}: contains samples that are not finite")
        if rate != current_rate:
            if len(tail := resample(last=True)):
                yield tail
            is_at_start = position == round(start * current_rate)
            position = round(start * rate if is_at_start else position * rate / current_rate)
            resample, current_rate = Resampler(rate, output_rate), rate
        start_index = round(time * rate)
        end_index = start_index + len(samples) if end is None else min(start_index + len(samples), round(end * rate))
        for index in range(position, silence_end := min(start_index, end_index), BLOCK_SAMPLES):
            yield resample(np.zeros(min(silence_end - index, BLOCK_SAMPLES), np.float32))
        if end_index > max(position, start_index):
            yield resample(samples[max(position - start_index, 0) : end_index - start_index])
        position = max(position, end_index)
    yield resample(last=True)


def read_audio(
    source: AudioSource, start: float = 0.0, end: float | None = None, channel: int | None = None
) -> Samples:
    """Return the blocks of `read_blocks`, with the same parameters, as one array [samples]."""
    return np.concatenate(list(read_blocks(source, start, end, channel)))


def read_speech(
    source: AudioSource, start: float = 0.0, end: float | None = None, channel: int | None = None
) -> Samples:
    """Return the model's input [samples]: `read_audio`, with the same parameters, after `normalize_level`."""
    return normalize_level(read_audio(source, start, end, channel))


def read_duration(path: Path) -> float:
    """Return the duration of `path` in seconds: from its header if that is exact, else by decoding."""
    from joint.audio.demux import Demuxer

    with _open_parts(path, str(path), full_scan=False) as parts:
        demuxer = Demuxer(parts[0], str(path))
        with demuxer.container:
            if len(parts) == 1 and (duration := demuxer.get_exact_duration()):
                return duration
    blocks = _decode_source(LimitedSource(path, MAX_SECONDS, str(path)), 0.0, math.inf)
    return max(time + len(samples) / rate for time, samples, rate in blocks)


@contextmanager
def open_channels(source: AudioSource) -> Iterator[tuple[AudioSource, int]]:
    """Yield `source` in a form that can be read repeatedly, also by interleaved readers, and its channel count.

    A pipe is copied to a temporary file, and damage is reported once. Concatenated files whose multichannel parts
    differ in channel count have a count of 1.
    """
    from joint.audio.demux import Demuxer

    limited = _apply_default_limit(source)
    if isinstance(limited.source, Audio):
        yield limited, 1 if limited.source.channels is None else len(limited.source.channels)
        return
    with ExitStack() as stack:
        if not (isinstance(limited.source, str | PathLike) and os.path.isfile(limited.source)):
            file = stack.enter_context(_open_seekable(limited.source, limited.name))
            limited = replace(limited, source=file, on_damage=cache(limited.on_damage))
        assert not isinstance(limited.source, Audio)
        counts = set()
        with _open_parts(limited.source, limited.name, full_scan=True) as parts:
            for part in parts:
                with suppress(AudioError), (demuxer := Demuxer(part, limited.name)).container:  # decoding reports it
                    counts.add(demuxer.stream.cctx.channels)
        counts -= {0, 1}
        yield limited, counts.pop() if len(counts) == 1 else 1


def _apply_default_limit(source: AudioSource) -> LimitedSource:
    return source if isinstance(source, LimitedSource) else LimitedSource(source, MAX_SECONDS, get_source_name(source))


def _decode_source(
    limited: LimitedSource, start: float, end: float, channel: int | None = None
) -> Iterator[tuple[float, Samples, int]]:
    """Yield the start time, mono samples and rate of each block. They cover at least `start` to `end`."""
    source, name = limited.source, limited.name
    if isinstance(source, Audio):
        _check_length(limited, source.duration)
        samples = source.samples
        if channel is not None and source.channels is not None:
            _check_channel(name, channel, len(source.channels))
            samples = source.channels[channel]
        for index in range(0, len(samples), BLOCK_SAMPLES):
            yield index / source.rate, samples[index : index + BLOCK_SAMPLES], source.rate
        return
    from joint.audio.demux import Demuxer  # PyAV is slow to import, and only files need it
    from joint.audio.timeline import Timeline

    timeline, has_samples = Timeline(channel), False
    with _open_parts(source, name, full_scan=not start) as parts:
        for part in parts:
            try:
                demuxer = Demuxer(part, name)
            except AudioError:
                if len(parts) == 1:
                    raise
                timeline.record_loss(timeline.time, math.inf)
                continue
            with demuxer.container:
                _check_channel(name, channel, demuxer.stream.cctx.channels)
                _check_length(limited, timeline.time + (demuxer.get_duration() or 0))
                blocks = timeline.read_blocks(demuxer, start if len(parts) == 1 else 0.0, end)
                while True:
                    with propagate_interrupts():
                        if (block := next(blocks, None)) is None:
                            break
                    check_sample_rate(name, block.rate)
                    _check_length(limited, block.time + len(block.samples) / block.rate)
                    has_samples = True
                    yield block
            if timeline.time >= end:
                break
    if not has_samples and not start:
        cause = "damaged audio: no frame can be decoded" if timeline.lost_spans else "holds no samples"
        raise AudioError(f"{name}: {cause}")
    if has_samples and (spans := [span for span in timeline.lost_spans if span[1] >= start and span[0] < end]):
        _report_damage(limited, spans)


def _report_damage(limited: LimitedSource, spans: Sequence[tuple[float, float]]) -> None:
    """A path is reported once per process, until its file changes."""
    if isinstance(limited.source, str | PathLike):
        status = os.stat(limited.source)
        version = os.path.realpath(limited.source), status.st_size, status.st_mtime_ns
        if version in _reported_files:
            return
        _reported_files.add(version)
    descriptions = [
        f"{start:.2f} s to {'the end' if end == math.inf else f'{end:.2f} s'}"
        for start, end in spans[:_MAX_LISTED_SPANS]
    ]
    if len(spans) > _MAX_LISTED_SPANS:
        descriptions.append(f"and {len(spans) - _MAX_LISTED_SPANS} more spans")
    limited.on_damage(f"{limited.name}: damaged or truncated: lost audio from {', '.join(descriptions)}")


def _check_channel(name: str, channel: int | None, channel_count: int) -> None:
    if 1 < channel_count <= (channel or 0):
        raise AudioError(f"{name}: channel={channel} must be below its channel count, {channel_count}")


def _check_length(limited: LimitedSource, seconds: float) -> None:
    if seconds > (max_seconds := limited.max_seconds):
        limit = f"{max_seconds / 3600:g} hours" if max_seconds > 3600 else f"{max_seconds:g} s"
        raise AudioTooLongError(f"{limited.name}: longer than the limit of {limit}")


@contextmanager
def _open_parts(source: StrPath | IO[bytes], name: str, full_scan: bool) -> Iterator[list[FileSlice]]:
    """The containers that are concatenated in `source`, usually one."""
    with _open_seekable(source, name) as file:
        parts = split_concatenated(file, full_scan)
        if not parts[0].size:
            raise AudioError(f"{name}: the file is empty")
        yield parts


@contextmanager
def _open_seekable(source: StrPath | IO[bytes], name: str) -> Iterator[IO[bytes]]:
    try:
        with ExitStack() as stack:
            file = stack.enter_context(open(source, "rb")) if isinstance(source, str | PathLike) else source
            if not hasattr(file, "seekable") or file.read(0) != b"":
                raise JointError(f"audio is a path, an Audio or a file opened with 'rb', not {type(source).__name__}")
            if not file.seekable():
                file = _copy_pipe(name, file, stack.enter_context(tempfile.TemporaryFile()))
            yield file
    except OSError as error:
        raise AudioError(f"{name}: {error.strerror or error}") from None


def _copy_pipe(name: str, pipe: IO[bytes], copy: IO[bytes]) -> IO[bytes]:
    """Demuxers need a seekable file: the index of an MP4 file may be at its end."""
    while data := pipe.read(BLOCK_SAMPLES):
        copy.write(data)
        if copy.tell() > MAX_PIPE_BYTES:
            raise AudioTooLongError(f"{name}: larger than the limit of {MAX_PIPE_BYTES / 1e9:g} GB for a pipe")
    return copy
