"""The speaker representation that conditions speech synthesis."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Voice:
    """Speaker statistics. Graphs and stored tables hold them as one float32 vector, in field order."""

    speaker_embedding: NDArray[np.float32]  # [embedding_dim]
    mean_spectrum: NDArray[np.float32]  # [mel_bins], the mean log-mel of the voiced frames
    log_f0_mean: np.float32  # natural log of F0 in Hz
    log_f0_std: np.float32

    @classmethod
    def from_vector(cls, vector: NDArray[np.float32], embedding_dim: int) -> Self:
        """Split `vector` [embedding_dim + mel_bins + 2] into the fields."""
        speaker_embedding, mean_spectrum, log_f0_statistics = np.split(vector, [embedding_dim, len(vector) - 2])
        return cls(speaker_embedding, mean_spectrum, *log_f0_statistics)

    def to_vector(self) -> NDArray[np.float32]:
        """Concatenate the fields into [embedding_dim + mel_bins + 2]."""
        return np.concatenate([self.speaker_embedding, self.mean_spectrum, [self.log_f0_mean, self.log_f0_std]])

    @property
    def mean_f0_hz(self) -> float:
        """The geometric mean of F0."""
        return float(np.exp(self.log_f0_mean))


def average_voices(voices: list[Voice], weights: list[int] | None = None) -> Voice:
    """Return the elementwise mean of `voices`, weighted by `weights` if given."""
    mean = np.average([voice.to_vector() for voice in voices], 0, weights)
    return Voice.from_vector(np.asarray(mean, np.float32), len(voices[0].speaker_embedding))
