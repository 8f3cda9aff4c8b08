"""What calibrated scoring measures in a recording: its embedding, speech duration and bandwidth."""

from typing import NamedTuple, Self

import numpy as np

from joint.audio.level import select_active_powers
from joint.config import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from joint.runtime.protocol import FloatArray, Runtime
from joint.tasks.voices import compute_speaker_embedding

PROFILE_VERSION = 1  # of the measurements; part of the voice store's cache key
_TELEPHONE_BAND_HZ, _UPPER_BAND_HZ = (300, 3400), (4500, 7000)
_MAX_NARROWBAND_RATIO_DB = -42.0  # of the power densities of the upper band and the telephone band


class SpeakerProfile(NamedTuple):
    """A unit-norm `embedding` [embedding_dim], and the `seconds` of speech behind it, without pauses."""

    embedding: FloatArray
    seconds: float
    is_narrowband: bool

    def to_vector(self) -> FloatArray:
        """Return all fields as one vector [embedding_dim + 2]."""
        return np.append(self.embedding, np.array([self.seconds, self.is_narrowband], np.float32))

    @classmethod
    def from_vector(cls, vector: FloatArray) -> Self:
        """Invert `to_vector`."""
        return cls(vector[:-2], float(vector[-2]), bool(vector[-1]))


def compute_profile(runtime: Runtime, samples: FloatArray) -> SpeakerProfile:
    """Measure the level-normalized waveform `samples` [samples]."""
    seconds = max(len(select_active_powers(samples)), 1) / FRAME_RATE
    return SpeakerProfile(compute_speaker_embedding(runtime, samples), seconds, is_narrowband(samples))


def is_narrowband(samples: FloatArray) -> bool:
    """Whether the 16 kHz waveform `samples` has almost no power above the telephone band."""
    frames = samples[: len(samples) // HOP_LENGTH * HOP_LENGTH].reshape(-1, HOP_LENGTH)
    powers = (np.abs(np.fft.rfft(frames * np.hanning(HOP_LENGTH).astype(np.float32))) ** 2).sum(0)
    hz = np.fft.rfftfreq(HOP_LENGTH, 1 / SAMPLE_RATE)
    lower, upper = (powers[(hz >= low) & (hz <= high)].mean() for low, high in (_TELEPHONE_BAND_HZ, _UPPER_BAND_HZ))
    return bool(upper < lower * 10 ** (_MAX_NARROWBAND_RATIO_DB / 10))
