"""Framing and real FFTs that also export to ONNX, where they become gathers and matrix products."""

import math
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor


def is_exporting() -> bool:
    """Return whether the ONNX exporter is tracing this call."""
    return torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def frame_signal(x: Tensor, size: int, hop: int) -> Tensor:
    """Map `x` [batch, steps, ...] to [batch, frames, size, ...]: all complete windows, `hop` steps apart."""
    if not is_exporting():
        return x.unfold(1, size, hop).movedim(-1, 2)
    block, trailing_shape = math.gcd(size, hop), [int(width) for width in x.shape[2:]]  # whole blocks copy faster
    blocks = x[:, : x.shape[1] // block * block].reshape(1, -1, block * math.prod(trailing_shape))
    starts = torch.arange((x.shape[1] - size) // hop + 1) * (hop // block)
    return blocks[:, starts[:, None] + torch.arange(size // block)].reshape(1, -1, size, *trailing_shape)


def rfft(x: Tensor, size: int, offset: int = 0) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts [..., size // 2 + 1] for `x` [..., steps], zero-padded to `size`.

    `offset` of the zeros precede `x`.
    """
    if is_exporting():
        cos, sin = _build_dft_basis(torch.arange(offset, offset + int(x.shape[-1])), size)
        return x @ cos, x @ -sin
    spectrum = torch.fft.rfft(F.pad(x, (offset, 0)) if offset else x, size)
    return spectrum.real, spectrum.imag


def irfft(real: Tensor, imaginary: Tensor, size: int) -> Tensor:
    """Map `real` and `imaginary` [..., size // 2 + 1] to a signal [..., size], for an even `size`."""
    if not is_exporting():
        return torch.fft.irfft(torch.complex(real, imaginary), size)
    cos, sin = _build_dft_basis(torch.arange(size // 2 + 1), size)  # the second half mirrors the first
    weight = F.pad(torch.full((size // 2 - 1,), 2.0), (1, 1), value=1.0) / size
    even, odd = real @ (cos * weight).T, imaginary @ (sin * weight).T
    return torch.cat([even - odd, (even + odd)[..., 1:-1].flip(-1)], -1)


def compute_spectrum_magnitude(x: Tensor, size: int, min_power: float) -> Tensor:
    """Return the magnitude of `rfft(x, size)`, with its square clamped to at least `min_power`."""
    if is_exporting():
        real, imaginary = rfft(x, size)
        return (real * real + imaginary * imaginary).clamp(min=min_power).sqrt()
    return cast(Tensor, _SpectrumMagnitude.apply(x, size, min_power**0.5))


class _SpectrumMagnitude(torch.autograd.Function):
    """Its gradient is one real inverse FFT, where autograd pads the spectrum and takes a complex one."""

    @staticmethod
    def forward(context: Any, x: Tensor, size: int, min_magnitude: float) -> Tensor:
        spectrum = torch.fft.rfft(x, size)
        real, imaginary = spectrum.real, spectrum.imag
        magnitude: Tensor = (real * real).addcmul_(imaginary, imaginary).sqrt_().clamp_(min=min_magnitude)
        context.save_for_backward(spectrum, magnitude)
        context.sizes, context.min_magnitude = (size, x.shape[-1]), min_magnitude
        return magnitude

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (spectrum, magnitude), (size, length) = context.saved_tensors, context.sizes
        scale = (gradient / magnitude).masked_fill_(magnitude <= context.min_magnitude, 0)
        scale[..., 1 : (size + 1) // 2] /= 2  # the inverse counts these bins twice
        return torch.fft.irfft(spectrum * scale, size, norm="forward")[..., :length], None, None


class _ConstantFoldingBarrier(torch.autograd.Function):
    """The identity on non-negative input. The exporter folds no constants through it."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def symbolic(graph: Any, x: Any) -> Any:
        return graph.op("Abs", x)


def _build_dft_basis(times: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return cosines and sines [times, size // 2 + 1]. A graph stores the formula, which its runtime folds once."""
    times = _ConstantFoldingBarrier.apply(times)
    cycles = (times[:, None].float() @ torch.arange(size // 2 + 1.0)[None]).fmod(size) / size
    return (2 * math.pi * cycles).cos(), (2 * math.pi * cycles).sin()
