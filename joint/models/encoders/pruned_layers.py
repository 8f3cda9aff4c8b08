"""Attention head pruning of a frozen speech encoder, with adapters that compensate for it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

OUTPUT_PROJECTION = "attention.out_proj"  # its input is the concatenated heads
_QKV = ("attention.q_proj", "attention.k_proj", "attention.v_proj")
_OUTPUT_WEIGHT = f"{OUTPUT_PROJECTION}.weight"
_HEAD_AXES = {f"{name}.{part}": 0 for name in _QKV for part in ("weight", "bias")} | {_OUTPUT_WEIGHT: 1}
_OUTPUT_RANK_FACTOR = 4  # the output projection's adapter also compensates for the pruned heads

LayerWeights = dict[str, Tensor]


class LowRankAdapter(nn.Module):
    """An additive update, initially zero: `left @ right` of rank `rank` for a matrix, `left` for a vector."""

    def __init__(self, shape: torch.Size, rank: int) -> None:
        super().__init__()
        self.left = nn.Parameter(torch.zeros(shape if len(shape) == 1 else (shape[0], rank)))
        self.right = None if len(shape) == 1 else nn.Parameter(torch.randn(rank, shape[1]) / 10)

    def forward(self, weight: Tensor) -> Tensor:
        """Return `weight` plus the update."""
        return weight + self.left if self.right is None else torch.addmm(weight, self.left, self.right)


class PrunedLayers(nn.Module):
    """`head_mask` [layers, heads] and the adapters of the Transformer `layers`, without their base weights."""

    head_mask: Tensor

    def __init__(self, layers: Sequence[Any], rank: int) -> None:
        super().__init__()
        self.head_dim = layers[0].attention.head_dim
        self.adapters: Any = nn.ModuleList()
        for layer in layers:
            self.adapters.append(adapters := nn.ModuleDict())
            for name, weight in layer.named_parameters():
                factor = _OUTPUT_RANK_FACTOR if OUTPUT_PROJECTION in name else 1
                adapters[name.replace(".", "-")] = LowRankAdapter(weight.shape, rank * factor)
        self.register_buffer("head_mask", torch.ones(len(layers), layers[0].attention.num_heads, dtype=torch.bool))

    def get_adapter(self, layer_index: int, name: str) -> LowRankAdapter:
        """Return the adapter of parameter `name` in layer `layer_index`."""
        return self.adapters[layer_index][name.replace(".", "-")]

    def get_channel_mask(self, layer_index: int) -> Tensor:
        """Return a mask [heads * head_dim], true for the channels of the unpruned heads of layer `layer_index`."""
        return self.head_mask[layer_index].repeat_interleave(self.head_dim)

    def forward(self, layers: Sequence[Any]) -> list[LayerWeights]:
        """Return the adapted weights of each of the original `layers`, by parameter name.

        Pruned heads are masked in the output projection, since selecting the others would make the host wait for a GPU.
        """
        weights = []
        for index, layer in enumerate(layers[: len(self.head_mask)]):
            adapted = {name: self.get_adapter(index, name)(x) for name, x in layer.named_parameters()}
            weights.append(adapted | {_OUTPUT_WEIGHT: adapted[_OUTPUT_WEIGHT] * self.get_channel_mask(index)})
        return weights

    @torch.no_grad()
    def prune_layers(self, layers: Sequence[Any]) -> None:
        """Overwrite the original `layers` with their adapted and pruned weights."""
        for index, (layer, weights) in enumerate(zip(layers, self(layers), strict=False)):
            channels = self.get_channel_mask(index).nonzero()[:, 0]
            for name, parameter in layer.named_parameters():
                is_pruned = name in _HEAD_AXES
                parameter.data = weights[name].index_select(_HEAD_AXES[name], channels) if is_pruned else weights[name]
            layer.attention.num_heads = int(self.head_mask[index].sum())
