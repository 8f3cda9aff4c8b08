"""Device and precision selection."""

import os

import torch

from joint.errors import JointError


def select_device(name: str | None) -> torch.device:
    """Return the device `name`. For None or "auto", return CUDA if it is available, else the CPU."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).cpu()
        return torch.device(str(name))
    except (RuntimeError, AssertionError, ImportError):
        raise JointError(f"the device {name!r} is not available here; try cpu") from None


def select_rank_device(name: str | None) -> torch.device:
    """As `select_device`, and make a GPU the current one. Under torchrun, each rank gets the GPU of its local index."""
    if name in (None, "auto", "cuda") and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        name = f"cuda:{os.environ['LOCAL_RANK']}"  # before the first allocation, which would reserve memory on GPU 0
    device = select_device(name)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return device


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16 arithmetic."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())
