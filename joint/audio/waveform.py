"""The public `Audio` type, and conversions of sample rate, sample format and channels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import soxr

from joint.audio.level import Samples
from joint.audio.writer import TELEPHONE_RATE_HZ, is_telephone_format, write_audio
from joint.config import SAMPLE_RATE
from joint.errors import AudioError, JointError
from joint.files import StrPath

BLOCK_SAMPLES = 1 << 18  # per block that is read, over all channels
_MIN_RATE_HZ, _MAX_RATE_HZ = 4_000, 768_000
_EMPTY = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Audio:
    """Mono float32 samples and their rate in Hz.

    `samples` may be an array or a CPU tensor, of floats or integer PCM, with channels first or last. Several
    channels are mixed into `samples`, and kept in `channels` [channels, samples], which is None for mono input.
    """

    samples: Samples
    rate: int
    channels: Samples | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        check_sample_rate("the audio", self.rate)
        samples: Any = np.asarray(self.samples)
        if samples.ndim not in (1, 2) or samples.dtype.kind not in "fi":
            raise JointError(f"samples must be numbers in 1 or 2 dimensions, not {samples.dtype} {samples.shape}")
        if samples.dtype.kind == "i":
            samples = samples / -float(np.iinfo(samples.dtype).min)
        if samples.ndim == 2:
            channels = np.moveaxis(samples, np.argmin(samples.shape), 0)
            samples = downmix_channels(channels) if channels.size else _EMPTY
            if len(channels) > 1:
                object.__setattr__(self, "channels", channels.astype(np.float32, copy=False))
        if not np.isfinite(samples).all():
            raise JointError("the audio contains samples that are not finite")
        object.__setattr__(self, "samples", samples.astype(np.float32, copy=False))

    @property
    def duration(self) -> float:
        """The length in seconds."""
        return len(self.samples) / self.rate

    def save(self, path: StrPath, codec: str | None = None) -> None:
        """Write a wav, flac, ogg, opus, mp3, m4a, ulaw or alaw file, as the suffix of `path` selects.

        `codec`, "mulaw" or "alaw", replaces 16-bit PCM in a wav file. Both codecs are written at 8 kHz.
        """
        rate = TELEPHONE_RATE_HZ if is_telephone_format(path, codec) else self.rate
        write_audio(path, [Resampler(self.rate, rate)(self.samples, last=True)], rate, codec)


class Resampler:
    """A streaming resampler from `rate` to `output_rate`, in Hz."""

    def __init__(self, rate: int, output_rate: int = SAMPLE_RATE) -> None:
        check_sample_rate("the audio", rate)
        self._stream = soxr.ResampleStream(rate, output_rate, 1) if rate != output_rate else None

    def __call__(self, samples: Samples = _EMPTY, last: bool = False) -> Samples:
        """Resample a chunk [samples] of any length. `last` flushes the filter."""
        return self._stream.resample_chunk(np.ascontiguousarray(samples), last) if self._stream else samples


def from_pcm16(data: bytes) -> Samples:
    """Convert `data`, signed 16-bit little-endian PCM, to float32 [samples] in [-1, 1)."""
    if len(data) % 2:
        raise AudioError("raw 16-bit PCM must have an even number of bytes")
    return np.frombuffer(data, "<i2") / np.float32(32768)


def to_pcm16(samples: Samples) -> bytes:
    """Convert `samples` to signed 16-bit little-endian PCM, with clipping."""
    return (samples * 32768).round().clip(-32768, 32767).astype("<i2").tobytes()


def downmix_channels(channels: Samples) -> Samples:
    """Return the mean of `channels` [channels, samples], or the first of two that cancel by opposite polarity."""
    if len(channels) == 1:
        return channels[0]
    mean = channels.mean(0)
    return channels[0] if len(channels) == 2 and mean.var() < 0.05 * channels[0].var() else mean


def check_sample_rate(name: str, rate: int) -> None:
    """Raise an `AudioError` that starts with `name` if `rate`, in Hz, is unsupported."""
    if not _MIN_RATE_HZ <= rate <= _MAX_RATE_HZ:
        raise AudioError(f"{name}: a sample rate of {rate} Hz is outside {_MIN_RATE_HZ}-{_MAX_RATE_HZ} Hz")
