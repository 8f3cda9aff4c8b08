"""Frame-level F0 and voicing prediction from the shared embedding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import FRAME_RATE, ConformerConfig
from joint.nn.conformer import Conformer
from joint.nn.layers import masked_mean

_LOG_F0_STD = 0.2  # a speaker's typical standard deviation


class PitchPredictor(nn.Module):
    """A Conformer over `input_dim` channels, conditioned on a voice vector of size `voice_dim`."""

    def __init__(self, config: ConformerConfig, input_dim: int, voice_dim: int) -> None:
        super().__init__()
        self.input = nn.Linear(input_dim + 4, config.dim)
        self.encoder = Conformer(config, voice_dim)
        self.output = nn.Linear(config.dim, 2)

    def forward(self, z: Tensor, mask: Tensor, voice: Tensor, log_f0_mean: Tensor) -> tuple[Tensor, Tensor]:
        """`z` [batch, frames, input_dim] -> log F0 and voicing logits [batch, frames].

        Log F0 is predicted as an offset from `log_f0_mean` [batch, 1].
        """
        # F0 declines over a sentence, so the input includes each frame's distance from the start and the end.
        valid = mask.float()
        seconds = torch.stack([valid.cumsum(1), valid.flip(1).cumsum(1).flip(1)], 2) / FRAME_RATE
        position = 4 * torch.cat([(-seconds * 2).exp(), (-seconds / 2).exp()], 2)
        x = self.encoder(self.input(torch.cat([z, position], 2)), mask, voice)
        offset, voicing_logits = self.output(x).float().unbind(2)
        return log_f0_mean + _LOG_F0_STD * offset, voicing_logits


def compute_pitch_loss(log_f0: Tensor, voicing_logits: Tensor, f0: Tensor, mask: Tensor) -> Tensor:
    """L1 loss of `log_f0` in voiced frames, plus voicing BCE. `f0` [batch, frames] is in Hz, 0 if unvoiced."""
    voiced = (f0 > 0) & mask
    error = masked_mean((log_f0 - f0.clamp(min=1).log()).abs(), voiced) / _LOG_F0_STD
    return error + masked_mean(
        F.binary_cross_entropy_with_logits(voicing_logits, voiced.float(), reduction="none"), mask
    )
