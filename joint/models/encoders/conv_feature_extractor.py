"""wav2vec2's convolutional feature extractor, with `samples // 320` frames that ignore batch padding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.nn.layers import apply_conv_as_linear, apply_conv_channels_last, make_length_mask
from vocoder.fourier import frame_signal

KERNELS = (10, 3, 3, 3, 3, 2, 2)
STRIDES = (5, 2, 2, 2, 2, 2, 2)
# In samples. The receptive field is 400, so frame t is centered on sample 320 t + 160, as in the mel.
CONV_PADDING = 40


class ConvFeatureExtractor(nn.Module):
    """Seven strided convolutions. `norm` is "group" (first layer, over time) or "layer" (every layer)."""

    def __init__(self, channels: int, norm: str = "group", bias: bool = False) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv1d(channels if index else 1, channels, kernel, stride, bias=bias)
            for index, (kernel, stride) in enumerate(zip(KERNELS, STRIDES, strict=True))
        )
        self.uses_group_norm = norm == "group"
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(1 if self.uses_group_norm else 7))
        for conv in self.convs:
            nn.init.kaiming_normal_(conv.get_parameter("weight"))

    def forward(self, waveform: Tensor, sample_lengths: Tensor | None) -> Tensor:
        """`waveform` [batch, samples], with `sample_lengths` if it is padded -> [batch, frames, channels]."""
        waveform = F.pad(waveform, (CONV_PADDING, CONV_PADDING))
        x = waveform[..., None]
        if self.uses_group_norm:
            x = F.gelu(apply_conv_group_norm(waveform, sample_lengths, self.convs[0], self.norms[0]))
        # On sequences of thousands of steps, oneDNN's backward pass takes up to ten times as long as its forward pass.
        apply_conv = apply_conv_as_linear if self.training and x.is_cpu else apply_conv_channels_last
        for index in range(int(self.uses_group_norm), len(self.convs)):
            x = apply_conv(x, self.convs[index])
            x = F.gelu(x if self.uses_group_norm else self.norms[index](x))
        return x


def apply_conv_group_norm(waveform: Tensor, sample_lengths: Tensor | None, conv: nn.Module, norm: nn.Module) -> Tensor:
    """Apply the first `conv` and its group `norm`: `waveform` [batch, samples] -> [batch, time, channels].

    The statistics exclude samples beyond `sample_lengths`. The convolution is linear, so they follow from the
    10 x 10 covariance of its input windows. Folding `norm` into the weights saves passes over the largest tensor.
    """
    windows, weight = frame_signal(waveform, KERNELS[0], STRIDES[0]), conv.get_parameter("weight")[:, 0].T
    mask = torch.ones_like(windows[..., 0])
    if sample_lengths is not None:
        window_counts = (sample_lengths + 2 * CONV_PADDING - KERNELS[0]) // STRIDES[0] + 1
        mask = mask * make_length_mask(window_counts, windows.shape[1])
    mean_weights = mask / mask.sum(1, keepdim=True)
    with torch.autocast(waveform.device.type, enabled=False):
        windows = windows - mean_weights[:, None] @ windows
        covariance = (windows * mean_weights[..., None]).transpose(1, 2) @ windows
        variance = (covariance @ weight * weight).sum(1, keepdim=True)
        weight = weight * norm.get_parameter("weight") * torch.rsqrt(variance + 1e-5)
    return torch.baddbmm(norm.get_parameter("bias"), windows, weight)
