"""Distillation of the speaker head from Resemblyzer, which was trained on thousands of speakers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import MelConfig
from joint.models.speaker.resemblyzer import load_resemblyzer
from joint.nn.mel import LogMel

_GAIN = 0.7  # from the normalised level to that of Resemblyzer's training audio
_MOMENTUM = 0.02


class SpeakerTeacher(nn.Module):
    """Cosine loss between a projection of the `dim`-wide embedding and the teacher's mean-centred one."""

    mean: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.encoder = load_resemblyzer()[1].requires_grad_(False)
        self.mel = LogMel(MelConfig(window=400, hop=160, bins=40))
        self.projection = nn.Linear(dim, self.encoder.linear.out_features)
        self.register_buffer("mean", torch.zeros(self.encoder.linear.out_features))

    def forward(self, embeddings: Tensor, clean_waveform: Tensor) -> Tensor:
        """`clean_waveform` [batch, samples] is unaugmented, so `embeddings` learn invariance to augmentation."""
        with torch.no_grad():
            power_mel = self.mel.compute_magnitude(_GAIN * clean_waveform).square() @ self.mel.filters
            states = self.encoder.lstm(power_mel)[0]
            # Resemblyzer embeds its last LSTM state. The mean over the second half has less variance.
            frame_embeddings = self.encoder.linear(states[:, states.shape[1] // 2 :: 5]).float().relu()
            target = F.normalize(F.normalize(frame_embeddings, dim=2).mean(1))
            self.mean.lerp_(target.mean(0), torch.where(self.mean.any(), _MOMENTUM, 1.0))
        return 1 - F.cosine_similarity(self.projection(embeddings).float(), target - self.mean).mean()
