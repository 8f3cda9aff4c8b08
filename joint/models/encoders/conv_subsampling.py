"""A log-mel front end: the speech encoder for corpora too small to learn filters from the waveform."""

import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import HOP_LENGTH, MelConfig
from joint.nn.layers import SameConv, make_length_mask, masked_time_mean
from joint.nn.mel import LOG_MEL_STD, LogMel
from joint.nn.spec_augment import spec_augment


class ConvSubsampling(nn.Module):
    """The mean-normalized log-mel of `config`, subsampled to the frame rate by one convolution."""

    uses_spec_augment = True  # in training

    def __init__(self, config: MelConfig, channels: int) -> None:
        super().__init__()
        self.mel, self.stride = LogMel(config), HOP_LENGTH // config.hop
        self.subsample = SameConv(config.bins, channels, 2 * self.stride + 1, self.stride)

    def forward(self, waveform: Tensor, sample_lengths: Tensor) -> Tensor:
        """`waveform` [batch, samples] and `sample_lengths` [batch] -> [batch, samples // 320, channels]."""
        mel = self.mel(waveform)
        mask = make_length_mask(sample_lengths // self.mel.config.hop, mel.shape[1])
        x = (mel - masked_time_mean(mel, mask)[:, None]) / LOG_MEL_STD
        x = spec_augment(x) if self.training and self.uses_spec_augment else x
        return F.gelu(self.subsample(x, mask))[:, : waveform.shape[1] // HOP_LENGTH]
