"""Basic layers. A sequence is [batch, time, channels]; its `mask` is [batch, time], false in the padding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocoder.fourier import frame_signal, is_exporting


def make_length_mask(lengths: Tensor, max_length: int) -> Tensor:
    """`lengths` [batch] -> a mask [batch, max_length], true within each row's length."""
    return torch.arange(max_length, device=lengths.device) < lengths[:, None]


def apply_conv_channels_last(x: Tensor, conv: nn.Module) -> Tensor:
    """Apply the Conv1d `conv` to `x` [batch, time, channels], which is faster than two transposes."""
    assert isinstance(conv, nn.Conv1d)
    stride, padding = (1, conv.stride[0]), (0, int(conv.padding[0]))
    y = F.conv2d(x[:, None].permute(0, 3, 1, 2), conv.weight[:, :, None], conv.bias, stride, padding, 1, conv.groups)
    return y.permute(0, 2, 3, 1)[:, 0]


def apply_conv_as_linear(x: Tensor, conv: nn.Module) -> Tensor:
    """Apply the ungrouped Conv1d `conv` to `x` [batch, time, channels] as one matrix product over its windows."""
    assert isinstance(conv, nn.Conv1d)
    padding = int(conv.padding[0])
    windows = frame_signal(F.pad(x, (0, 0, padding, padding)), conv.kernel_size[0], conv.stride[0]).flatten(2)
    return F.linear(windows, conv.weight.transpose(1, 2).reshape(conv.out_channels, -1), conv.bias)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Return the scalar mean of `x` [batch, time, ...] where `mask` is true."""
    frame_means = x.float().flatten(2).mean(2) if x.ndim > 2 else x.float()
    return (frame_means * mask).sum() / mask.sum().clamp(min=1)


def compute_l1_loss(predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the mean absolute error of `predicted` against `target` where `mask` is true."""
    return masked_mean((predicted - target).abs(), mask)


def masked_time_mean(x: Tensor, mask: Tensor) -> Tensor:
    """`x` [batch, time, channels] -> its mean [batch, channels] over the frames where `mask` is true."""
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


class Classifier(nn.Linear):
    """An output projection that Adam optimizes: Muon would update rare classes as much as frequent ones."""


class Dropout(nn.Dropout):
    """Dropout that uses one 64-bit random number for four elements on a CPU, where sampling is slow."""

    def forward(self, x: Tensor) -> Tensor:
        """Zero each element of `x` with probability `p` in training, and rescale the others."""
        if not (self.training and 0 < self.p < 1 and x.device.type == "cpu") or torch.compiler.is_compiling():
            return super().forward(x)
        random_bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        keep_mask = random_bits[: x.numel()].view(x.shape).float().ge_(self.p * 2**16 - 2**15)
        return x * keep_mask.div_(1 - self.p).to(x.dtype)


class SameConv(nn.Conv1d):
    """A convolution over time with "same" padding, which reads masked frames as zeros."""

    def __init__(self, input_dim: int, output_dim: int, kernel_size: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__(input_dim, output_dim, kernel_size, stride, kernel_size // 2, groups=groups)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        """`x` [batch, time, input_dim] -> [batch, ceil(time / stride), output_dim]."""
        x = x * mask[..., None]
        if is_exporting() and self.groups == 1:  # a matrix product can be quantized to int8
            return apply_conv_as_linear(x, self)
        return apply_conv_channels_last(x, self)


class MaskedBatchNorm(nn.BatchNorm1d):
    """Batch normalization whose statistics exclude the padding."""

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        """`x` [batch, time, channels] -> the same shape, in float32."""
        if not self.training:
            return super().forward(x.flatten(0, 1).float()).view(x.shape)
        assert self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None
        # Selecting the valid frames would make the host wait for a GPU, so they are weighted instead.
        with torch.autocast(x.device.type, enabled=False):
            valid, flat = mask.flatten().float(), torch.where(mask[..., None], x.float(), 0).flatten(0, 1)
            count = valid.sum()
            mean = flat.sum(0) / count
            centered = flat.addcmul(valid[:, None], mean, value=-1)
            variance = (centered * centered).sum(0) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum or 0)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), self.momentum or 0)
            self.num_batches_tracked.add_(1)
        scale = (variance + self.eps).rsqrt()
        if not self.affine:
            return (centered * scale).view(x.shape)
        return self.bias.addcmul(centered, scale * self.weight).view(x.shape)


class ConvStack(nn.Module):
    """One convolution with layer norm and GELU for each of `kernel_sizes`, then a linear projection."""

    def __init__(self, input_dim: int, channels: int, output_dim: int, kernel_sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            SameConv(channels if index else input_dim, channels, kernel) for index, kernel in enumerate(kernel_sizes)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in kernel_sizes)
        self.output = nn.Linear(channels, output_dim)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """`x` [batch, time, input_dim] -> [batch, time, output_dim], in float32."""
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = F.gelu(norm(conv(x, mask)))
        return self.output(x).float()
