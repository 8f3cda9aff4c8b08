"""Selection of the attention heads to prune, and closed-form initialization of the compensating adapters.

A head has low saliency if the others in its layer predict its output, or if later layers ignore it. This is
Optimal Brain Surgeon (Hassibi and Stork, 1993), with a Kronecker-factored Hessian.
Feed-forward neurons are not pruned: those that encode rare letters have low saliency, yet removing them loses words.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from joint.models.encoders.pruned_layers import OUTPUT_PROJECTION, PrunedLayers

_RIDGE = 1e-2


@dataclass
class _ProjectionStatistics:
    """A layer's attention output projection, with statistics of its inputs and output gradients."""

    weight: Tensor
    mean: Tensor  # of its input
    covariance: Tensor
    sensitivity: Tensor  # an error `e` in its output costs |sensitivity @ e|²

    def regress_pruned(self, kept: Tensor) -> tuple[Tensor, Tensor]:
        """Return a whitening of the `kept` channels, and the regression of the others' output on the whitened ones."""
        factor = torch.linalg.cholesky(self.covariance[kept][:, kept])
        whitening = torch.linalg.solve_triangular(factor, torch.eye(len(factor)).to(factor), upper=False)
        return whitening, self.weight[:, ~kept] @ self.covariance[~kept][:, kept] @ whitening.T

    def compute_saliencies(self, kept: Tensor, head_dim: int) -> Tensor:
        """Return the cost of removing each remaining head of `head_dim` channels, after refitting the others."""
        whitening, regression = self.regress_pruned(kept)
        refitted = self.sensitivity @ (self.weight[:, kept] + regression @ whitening)
        precision = whitening.T @ whitening
        heads = (slice(start, start + head_dim) for start in range(0, len(precision), head_dim))
        return torch.stack([(refitted[:, h] @ precision[h, h].inverse() * refitted[:, h]).sum() for h in heads])


def prune_heads(layers: Sequence[Any], pruned: PrunedLayers, keep_ratio: float, probes: Iterable[Tensor]) -> None:
    """Set `pruned` to keep `keep_ratio` of the heads of `layers`, and at least one per layer.

    Each item of `probes` runs `layers` once, and is a random scalar projection of the model's outputs.
    """
    statistics = _collect_statistics([layer.get_submodule(OUTPUT_PROJECTION) for layer in layers], probes)
    costs = torch.empty(pruned.head_mask.shape, dtype=torch.float64)

    def update_saliencies(index: int) -> None:
        costs[index], row = torch.inf, pruned.head_mask[index]
        if row.sum() > 1:
            costs[index, row] = statistics[index].compute_saliencies(pruned.get_channel_mask(index), pruned.head_dim)

    with torch.no_grad():
        for index in range(len(layers)):
            update_saliencies(index)
        for _ in range(costs.numel() - max(round(keep_ratio * costs.numel()), len(layers))):
            index, head = divmod(int(costs.argmin()), costs.shape[1])
            pruned.head_mask[index, head] = False
            update_saliencies(index)
        for index, layer_statistics in enumerate(statistics):
            if not pruned.head_mask[index].all():
                _initialize_adapters(pruned, index, layer_statistics)


def _initialize_adapters(pruned: PrunedLayers, index: int, layer_statistics: _ProjectionStatistics) -> None:
    """Set layer `index`'s adapters to the best low-rank affine prediction of the pruned heads' output."""
    kept, adapter = pruned.get_channel_mask(index), pruned.get_adapter(index, f"{OUTPUT_PROJECTION}.weight")
    assert adapter.right is not None
    whitening, regression = layer_statistics.regress_pruned(kept)
    basis = torch.linalg.svd(layer_statistics.sensitivity @ regression, full_matrices=False).Vh[: len(adapter.right)]
    right = basis @ whitening
    scale = right.norm(dim=1) / adapter.right[: len(right)].norm(dim=1)  # training expects rows of that size
    adapter.left[:, : len(right)] = regression @ basis.T * scale
    adapter.right[: len(right), kept] = (right / scale[:, None]).float()
    pruned_mean = layer_statistics.weight[:, ~kept] @ layer_statistics.mean[~kept]
    predicted_mean = regression @ basis.T @ right @ layer_statistics.mean[kept]
    pruned.get_adapter(index, f"{OUTPUT_PROJECTION}.bias").left.copy_(pruned_mean - predicted_mean)


def _collect_statistics(projections: Sequence[nn.Linear], probes: Iterable[Tensor]) -> list[_ProjectionStatistics]:
    activations: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    frame_count, sums = 0, [[torch.zeros(())] * 3 for _ in projections]
    with ExitStack() as hooks:
        for matrix in projections:
            hook = matrix.register_forward_hook(lambda module, x, y: activations.update({module: (x[0], y)}))
            hooks.enter_context(hook)
        for probe in probes:
            inputs, outputs = zip(*(activations[matrix] for matrix in projections), strict=True)
            for totals, *pair in zip(sums, inputs, torch.autograd.grad(probe, outputs), strict=True):
                x, gradient = (tensor.detach().flatten(0, 1).float() for tensor in pair)
                parts = (x.sum(0), x.T @ x, gradient.T @ gradient)
                totals[:] = [total + part.cpu().double() for total, part in zip(totals, parts, strict=True)]
            frame_count += len(x)
    statistics = []
    for matrix, totals in zip(projections, sums, strict=True):
        mean, second_moment, curvature = (total / frame_count for total in totals)
        sensitivity = torch.linalg.cholesky(_add_ridge(curvature), upper=True)
        covariance = _add_ridge(second_moment - mean.outer(mean))
        statistics.append(_ProjectionStatistics(matrix.weight.cpu().double(), mean, covariance, sensitivity))
    return statistics


def _add_ridge(matrix: Tensor) -> Tensor:
    diagonal = matrix.diagonal()
    return matrix + _RIDGE * (diagonal + diagonal.mean() / 10 + 1e-12).diag()
