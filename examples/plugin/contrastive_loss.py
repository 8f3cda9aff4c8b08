"""InfoNCE between speech and text frames. Enable it with `--set train.weights.contrastive=1`."""

import torch
import torch.nn.functional as F
from torch import Tensor

import joint


@joint.register_loss("contrastive", task="match")
def compute_contrastive_loss(output: joint.ForwardOutput, *, temperature: float = 0.1, stride: int = 8) -> Tensor:
    """Each `stride`-th speech frame must select its own text frame among the batch's, and vice versa."""
    speech, text = (F.normalize(output[key][output.frame_mask][::stride]) for key in ("z_speech", "z_text"))
    logits = (speech @ text.T).float() / temperature
    targets = torch.arange(len(logits), device=logits.device)
    return (F.cross_entropy(logits, targets) + F.cross_entropy(logits.T, targets)) / 2
