"""SpecAugment (Park et al., 2019): bands of channels and spans of time are set to zero."""

import torch
import torch.nn.functional as F
from torch import Tensor

_FREQUENCY_MASK_COUNT, _MAX_WIDTH_RATIO = 2, 0.18  # the maximum width, relative to the channel count
_TIME_MASK_FRAMES, _TIME_MASK_PROBABILITY = 7, 0.01  # of a mask starting at each frame


def spec_augment(x: Tensor) -> Tensor:
    """Apply random frequency and time masks to the zero-mean `x` [batch, frames, channels]."""
    center, width = torch.rand(2, len(x), _FREQUENCY_MASK_COUNT, 1, device=x.device)
    distance = (torch.linspace(0, 1, x.shape[2], device=x.device) - center).abs()
    bands = (distance < width * _MAX_WIDTH_RATIO / 2).any(1)
    starts = (torch.rand(len(x), 1, x.shape[1], device=x.device) < _TIME_MASK_PROBABILITY).float()
    return x * ~bands[:, None] * (1 - F.max_pool1d(starts, _TIME_MASK_FRAMES, 1, _TIME_MASK_FRAMES // 2).mT)
