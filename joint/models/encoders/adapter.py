"""The adapter from a Whisper encoder's features to the shared encoder's input."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import AdapterConfig
from joint.nn.conformer import Conformer
from joint.nn.spec_augment import spec_augment

_MAX_DEVIATIONS = 6.0  # a few frames, which Whisper uses as attention sinks, have huge activations


class Adapter(nn.Module):
    """A Conformer on pairs of standardized frames, which gives two frames of `output_dim` channels for each pair."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: AdapterConfig, output_dim: int) -> None:
        super().__init__()
        width, dim = config.whisper.width, config.encoder.dim
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        self.input, self.output = nn.Linear(2 * width, dim), nn.Linear(dim, 2 * output_dim)
        self.encoder, self.width, self.output_dim = Conformer(config.encoder), width, output_dim

    def forward(self, features: Tensor, mask: Tensor, augment: bool = False) -> Tensor:
        """`features` [batch, frames, width] with `mask` [batch, frames] -> [batch, frames, output_dim]."""
        batch_size, frame_count = features.shape[:2]
        x = ((features - self.mean) / self.std).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS) * mask[..., None]
        x = F.pad(spec_augment(x) if augment else x, (0, 0, 0, frame_count % 2))
        x = self.encoder(self.input(x.reshape(batch_size, -1, 2 * self.width)), mask[:, ::2])
        return self.output(x).reshape(batch_size, -1, self.output_dim)[:, :frame_count]

    def fit_standardization(self, frames: Tensor) -> None:
        """Set each channel's mean and standard deviation from `frames` [frames, width], ignoring outliers."""
        median = frames.median(0).values
        limit = 2 * _MAX_DEVIATIONS * (frames - median).abs().median(0).values
        frames = frames.clamp(median - limit, median + limit)
        self.mean, self.std = frames.mean(0), frames.std(0).clamp(min=1e-4)
