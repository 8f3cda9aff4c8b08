"""The CTC and distillation losses."""

import torch.nn.functional as F
from torch import Tensor

from joint.nn.layers import masked_mean

_TEMPERATURE = 2.0


def compute_ctc_loss(logits: Tensor, frame_lengths: Tensor, targets: Tensor, target_lengths: Tensor) -> Tensor:
    """CTC loss per target symbol, of `logits` [batch, frames, classes] against `targets` [batch, symbols]."""
    log_probs = logits.float().log_softmax(2).transpose(0, 1)
    loss = F.ctc_loss(log_probs, targets, frame_lengths, target_lengths, reduction="sum", zero_infinity=True)
    return loss / target_lengths.sum().clamp(min=1)


def compute_distillation_loss(logits: Tensor, teacher_logits: Tensor, mask: Tensor) -> Tensor:
    """KL divergence per frame from the teacher's softened posteriors. Logits are [batch, frames, classes]."""
    student, teacher = ((x.float() / _TEMPERATURE).log_softmax(2) for x in (logits, teacher_logits))
    return masked_mean((teacher.exp() * (teacher - student)).sum(2), mask) * _TEMPERATURE**2
