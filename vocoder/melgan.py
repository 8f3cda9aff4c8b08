"""The generator of Multi-Band MelGAN (Yang et al., 2021)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from vocoder.pqmf import BAND_COUNT

LEAKY_RELU_SLOPE = 0.2


def apply_weight_norm(conv: nn.Conv1d | nn.ConvTranspose1d) -> Any:
    """Initialize `conv` with small weights as in MelGAN, and return it weight-normalized."""
    nn.init.normal_(conv.weight, std=0.02)
    return weight_norm(conv)


def build_reflect_conv(inputs: int, outputs: int, kernel_size: int, dilation: int = 1) -> nn.Module:
    """Return a length-preserving, reflection-padded convolution from `inputs` to `outputs` channels."""
    padding = dilation * (kernel_size // 2)
    return apply_weight_norm(
        nn.Conv1d(inputs, outputs, kernel_size, padding=padding, dilation=dilation, padding_mode="reflect")
    )


class ResidualLayer(nn.Module):
    """A dilated and a pointwise convolution, with a learned skip connection."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.dilated = build_reflect_conv(channels, channels, 3, dilation)
        self.mix = apply_weight_norm(nn.Conv1d(channels, channels, 1))
        self.skip = apply_weight_norm(nn.Conv1d(channels, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` [batch, channels, steps] to the same shape."""
        hidden = self.dilated(F.leaky_relu(x, LEAKY_RELU_SLOPE))
        return self.mix(F.leaky_relu(hidden, LEAKY_RELU_SLOPE)) + self.skip(x)


class MelGAN(nn.Module):
    """Each factor in `upsampling` is a stage with `layer_count` residual layers.

    With `has_draft`, each stage is also conditioned on draft sub-bands, and the output is a residual on them.
    """

    def __init__(self, bins: int, channels: int, upsampling: Sequence[int], layer_count: int, has_draft: bool) -> None:
        super().__init__()
        self.factor = math.prod(upsampling)
        # Reflection padding needs an input that is longer than the padding.
        self.min_frames = max(4, 3 ** (layer_count - 1) // upsampling[0] + 1)
        self.input = build_reflect_conv(bins, channels, 7)
        # `listeners`, a safetensors key, holds the convolutions that project the draft to each stage.
        self.upsamplers, self.stacks, self.listeners = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for stage, factor in enumerate(upsampling, 1):
            odd, remaining = factor % 2, math.prod(upsampling[stage:])
            upsampler = nn.ConvTranspose1d(channels, channels // 2, 2 * factor, factor, factor // 2 + odd, odd)
            self.upsamplers.append(apply_weight_norm(upsampler))
            channels //= 2
            self.stacks.append(nn.Sequential(*(ResidualLayer(channels, 3**layer) for layer in range(layer_count))))
            if has_draft:
                self.listeners.append(nn.Conv1d(BAND_COUNT, channels, 3 * remaining, remaining, remaining))
        self.output = (
            nn.Conv1d(channels, BAND_COUNT, 7, padding=3) if has_draft else build_reflect_conv(channels, BAND_COUNT, 7)
        )
        if has_draft:
            self._initialize_as_identity()

    @torch.no_grad()
    def _initialize_as_identity(self) -> None:
        """Zero the output layer, and preserve the signal's variance, which the published init reduces in each layer."""
        for conv in (self.input, *self.upsamplers):
            assert isinstance(conv, nn.Conv1d | nn.ConvTranspose1d)
            fan_in = conv.in_channels * conv.kernel_size[0] / conv.stride[0]
            conv.weight = torch.randn_like(conv.weight) * fan_in**-0.5
        for layer in self.stacks.modules():
            if isinstance(layer, ResidualLayer):
                channels = layer.skip.in_channels
                layer.skip.weight = torch.eye(channels)[..., None]
                layer.dilated.weight = torch.randn(channels, channels, 3) * channels**-0.5
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, mel: Tensor, draft: Tensor | None = None) -> Tensor:
        """Map `mel` [batch, frames, bins] to sub-bands [batch, 4, frames * factor], the shape of `draft`."""
        length, deficit = mel.shape[1] * self.factor, self.min_frames - mel.shape[1]
        padding = (deficit + abs(deficit)) // 2  # tracing would store the result of `max` as a constant
        x = self.input(F.pad(mel.transpose(1, 2), (0, padding), "replicate"))
        for stage, (upsample, stack) in enumerate(zip(self.upsamplers, self.stacks, strict=True)):
            x = upsample(F.leaky_relu(x, LEAKY_RELU_SLOPE))
            if draft is not None:
                x = x + self.listeners[stage](10 * F.pad(draft, (0, padding * self.factor)))
            x = stack(x)
        bands = self.output(F.leaky_relu(x, LEAKY_RELU_SLOPE))[..., :length].float().tanh()
        return bands if draft is None else draft + bands / 10
