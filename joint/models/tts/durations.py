"""Duration prediction and Gaussian upsampling. Durations are in frames; a `mask` is [batch, tokens]."""

import torch
from torch import Tensor, nn

from joint.nn.layers import ConvStack, masked_mean

_FIXED_SHARPNESS = 0.1


class DurationPredictor(nn.Module):
    """Two convolutions over token states, conditioned on a voice vector of size `voice_dim`."""

    def __init__(self, input_dim: int, voice_dim: int, channels: int) -> None:
        super().__init__()
        self.voice = nn.Linear(voice_dim, input_dim)
        self.convs = ConvStack(input_dim, channels, 1, (3, 3))

    def forward(self, states: Tensor, mask: Tensor, voice: Tensor) -> Tensor:
        """`states` [batch, tokens, input_dim] -> log durations [batch, tokens]."""
        return self.convs(states + self.voice(voice)[:, None], mask)[..., 0] + 1.0


def compute_duration_loss(log_durations: Tensor, durations: Tensor, mask: Tensor) -> Tensor:
    """Gamma deviance, which the mean duration minimizes. The MSE of log durations would predict too short ones."""
    log_ratio = durations.clamp(min=1).log() - log_durations
    return masked_mean(log_ratio.exp() - log_ratio - 1, mask)


def upsample_gaussian(states: Tensor, durations: Tensor, mask: Tensor, frame_count: int, spread: float) -> Tensor:
    """`states` [batch, tokens, dim] -> [batch, frame_count, dim], weighted by Gaussians at the tokens' centers.

    If `spread` > 0, each standard deviation is `spread` times the token's duration, so that short neighbors
    do not dominate the frames of a long pause.
    """
    durations = durations.float()[:, None]
    offsets = torch.arange(frame_count, device=states.device)[:, None] - (durations.cumsum(2) - durations / 2)
    if spread:
        energy = -0.5 * ((offsets + 0.5) / (spread * durations.clamp(min=1))).square()
    else:
        energy = -_FIXED_SHARPNESS * offsets.square()
    weights = energy.masked_fill(~mask[:, None], -torch.inf).softmax(2)
    return weights * (weights > 1e-7) @ states  # denormal floats are slow
