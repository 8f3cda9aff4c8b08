"""Removal of stationary noise, which the TTS decoder would otherwise learn as part of a voice.

A `mel` is a log-mel [batch, frames, bins], and its `mask` is [batch, frames].
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from joint.nn.layers import masked_time_mean
from joint.nn.mel import MEL_FLOOR

_NOISE_FRAME_RATIO = 0.07  # of a recording's frames: the quietest, assumed to contain only noise
_OVERSUBTRACTION = 2.5  # a power snr: the quietest frames underestimate the noise


def denoise_mel(mel: Tensor, mask: Tensor, max_attenuation_db: float) -> Tensor:
    """Apply spectral subtraction to `mel`, attenuating no bin by more than `max_attenuation_db`."""
    power = (2 * mel).exp()
    noise = masked_time_mean(power, _select_noise_frames(mel, mask))[:, None]
    # Without smoothing, the gain would leave the noise's peaks as musical noise.
    snr = F.avg_pool2d((power / noise * mask[..., None])[:, None], 3, 1, 1, count_include_pad=False)[:, 0]
    gain = (1 - _OVERSUBTRACTION / snr).clamp(min=10 ** (-max_attenuation_db / 10))
    return (power * gain).sqrt().clamp(min=MEL_FLOOR).log()


def match_noise_floor(mel: Tensor, reference: Tensor, mask: Tensor) -> Tensor:
    """Add stationary noise to `mel`, so that its noise floor reaches that of the log-mel `reference`."""
    power = (2 * mel).exp()
    missing = masked_time_mean((2 * reference).exp() - power, _select_noise_frames(reference, mask)).clamp(min=0)
    return (power + missing[:, None]).log() / 2


def _select_noise_frames(mel: Tensor, mask: Tensor) -> Tensor:
    level_rank = mel.mean(2).masked_fill(~mask, torch.inf).argsort(1).argsort(1)
    return level_rank < _NOISE_FRAME_RATIO * mask.sum(1, keepdim=True)
