"""The voice vector that conditions synthesis.

The decoder and the pitch predictor predict offsets from its mean mel and mean log F0, so an unseen speaker
starts from the right timbre and pitch.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import ModelConfig
from joint.nn.layers import masked_time_mean
from joint.nn.mel import LOG_MEL_MEAN, LOG_MEL_STD

REFERENCE_LOG_F0 = math.log(150.0)


class VoiceParts[Part](NamedTuple):
    """The layout of a voice vector: its parts in stored order, as tensors [batch, size] or as sizes."""

    embedding: Part
    mean_mel: Part
    log_f0_mean: Part
    log_f0_std: Part


def _get_part_sizes(config: ModelConfig) -> VoiceParts[int]:
    return VoiceParts(embedding=config.speaker.dim, mean_mel=config.mel.bins, log_f0_mean=1, log_f0_std=1)


def get_voice_dim(config: ModelConfig) -> int:
    """Return the size of a voice vector under `config`."""
    return sum(_get_part_sizes(config))


def compute_voice_vector(embedding: Tensor, mel: Tensor, f0: Tensor, mask: Tensor) -> Tensor:
    """Return [batch, voice_dim] from a speaker `embedding`, `mel` [batch, frames, bins] and `f0` in Hz.

    The statistics cover the voiced frames in `mask`, or all of its frames if none is voiced, as in a whisper.
    """
    voiced = (f0 > 0) & mask
    selected = voiced | (mask & ~voiced.any(1, keepdim=True))
    log_f0 = torch.where(voiced, f0.clamp(min=1).log(), REFERENCE_LOG_F0)[..., None]
    mean = masked_time_mean(log_f0, selected)
    # The mean absolute deviation, scaled to a Gaussian's standard deviation, is more robust to octave errors.
    std = masked_time_mean((log_f0 - mean[:, None]).abs(), selected) * math.sqrt(math.pi / 2)
    return torch.cat([*VoiceParts(embedding.detach(), masked_time_mean(mel, selected), mean, std)], 1)


class VoiceEncoder(nn.Module):
    """Projects the standardized voice vector to the `output_dim` channels that condition the TTS networks."""

    def __init__(self, config: ModelConfig, output_dim: int) -> None:
        super().__init__()
        self.sizes = _get_part_sizes(config)
        self.output = nn.Linear(get_voice_dim(config), output_dim)

    def forward(self, voice: Tensor) -> Tensor:
        """`voice` [batch, voice_dim] -> [batch, output_dim]."""
        parts = self.split_vector(voice)
        embedding = F.normalize(parts.embedding) * self.sizes.embedding**0.5 / 2
        mean_mel = (parts.mean_mel - LOG_MEL_MEAN) / LOG_MEL_STD
        log_f0_mean = (parts.log_f0_mean - REFERENCE_LOG_F0) * 8
        return self.output(torch.cat([embedding, mean_mel, log_f0_mean, parts.log_f0_std * 10], 1))

    def split_vector(self, voice: Tensor) -> VoiceParts[Tensor]:
        """Return views of the parts of `voice` [batch, voice_dim]."""
        return VoiceParts(*voice.split([*self.sizes], 1))
