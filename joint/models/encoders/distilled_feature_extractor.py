"""Cheaper replacements for a pretrained speech encoder's layers before its Transformer."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from joint.audio.level import SPEECH_RMS
from joint.config import DistilledExtractorConfig
from joint.models.encoders.conv_feature_extractor import CONV_PADDING, KERNELS, STRIDES, apply_conv_group_norm
from vocoder.fourier import frame_signal

_EXACT_TAPS = 16  # on each side of the kernel's center
_POOLED_TAPS = 8


class DistilledFeatureExtractor(nn.Module):
    """wav2vec2's convolutions with fewer channels. All but the first are linear layers, which Muon can train."""

    def __init__(self, config: DistilledExtractorConfig) -> None:
        super().__init__()
        self.input_conv = nn.Conv1d(1, config.channels[0], KERNELS[0], STRIDES[0], bias=False)
        self.norm = nn.LayerNorm(config.channels[0])
        self.layers = nn.ModuleList(
            nn.Linear(kernel * input_dim, output_dim)
            for kernel, (input_dim, output_dim) in zip(KERNELS[1:], pairwise(config.channels), strict=True)
        )

    def forward(self, waveform: Tensor) -> Tensor:
        """`waveform` [batch, samples], level-normalized and unpadded -> [batch, samples // 320, channels]."""
        padded = F.pad(waveform / SPEECH_RMS, (CONV_PADDING, CONV_PADDING))
        x = F.gelu(apply_conv_group_norm(padded, None, self.input_conv, self.norm))
        for index, layer in enumerate(self.layers, 1):
            x = F.gelu(layer(unfold_conv_input(x, index)))
        return x


def unfold_conv_input(x: Tensor, index: int) -> Tensor:
    """`x` [batch, time, channels] -> the input windows of convolution `index`, [batch, windows, taps * channels]."""
    return frame_signal(x, KERNELS[index], STRIDES[index]).flatten(2)


class ApproximatePositionalConv(nn.Module):
    """wav2vec2's positional convolution `conv`, in under half of the operations.

    The central taps hold nearly all of its weight. The outer taps vary slowly, so they read pooled frames.
    """

    local_weight: Tensor
    pooled_weight: Tensor
    bias: Tensor

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        weight, self.groups = conv.weight.detach().float(), conv.groups
        self.center = weight.shape[2] // 2
        means = weight.unflatten(2, (-1, _POOLED_TAPS)).mean(3)
        radius = self.radius = min(_EXACT_TAPS, self.center)
        residual = weight - means.repeat_interleave(_POOLED_TAPS, 2)
        self.register_buffer("local_weight", residual[..., self.center - radius : self.center + radius].contiguous())
        self.register_buffer("pooled_weight", means * _POOLED_TAPS)
        self.register_buffer("bias", conv.get_parameter("bias").detach().float())

    def forward(self, x: Tensor) -> Tensor:
        """`x` [batch, frames, channels] -> the same shape."""
        x = x.transpose(1, 2)
        local = F.conv1d(F.pad(x, (self.radius, self.radius - 1)), self.local_weight, self.bias, groups=self.groups)
        means = F.avg_pool1d(F.pad(x, (self.center, self.center - 1)), _POOLED_TAPS, 1)
        return F.gelu(local + F.conv1d(means, self.pooled_weight, dilation=_POOLED_TAPS, groups=self.groups)).transpose(
            1, 2
        )
