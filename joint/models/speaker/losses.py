"""The speaker classification loss."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_am_softmax_loss(
    embeddings: Tensor, centroids: Tensor, labels: Tensor, margin: float, scale: float
) -> Tensor:
    """Additive-margin softmax of unit `embeddings` [batch, dim] against `centroids` [classes, dim].

    It is the mean over the rows whose `labels` [batch] are not -1.
    """
    with torch.autocast(embeddings.device.type, enabled=False):
        cosines = embeddings @ F.normalize(centroids).T
    is_target = labels[:, None] == torch.arange(len(centroids), device=labels.device)
    return F.cross_entropy(scale * (cosines - margin * is_target), labels, ignore_index=-1)
