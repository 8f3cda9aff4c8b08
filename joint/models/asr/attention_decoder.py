"""The autoregressive Transformer decoder over the shared embedding."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import AttentionConfig
from joint.nn.attention import MASK_BIAS, LearnedPositionalEncoding
from joint.nn.conformer import build_feed_forward
from joint.nn.layers import Classifier, Dropout, make_length_mask, masked_mean


class _MultiHeadAttention(nn.Module):
    def __init__(self, dim: int, config: AttentionConfig) -> None:
        super().__init__()
        self.head_shape = (config.heads, dim // config.heads)
        self.norm, self.dropout = nn.LayerNorm(dim), Dropout(config.dropout)
        self.query, self.key_value, self.output = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim), nn.Linear(dim, dim)

    def forward(self, x: Tensor, key_values: Tensor, is_masked: Tensor) -> Tensor:
        """Attend from the normalized `x` [batch, queries, dim] to `key_values` [batch or 1, keys, 2 dim]."""
        q = self.query(x).view(*x.shape[:2], *self.head_shape).transpose(1, 2) * self.head_shape[1] ** -0.5
        k, v = (half.view(*key_values.shape[:2], *self.head_shape) for half in key_values.chunk(2, 2))
        weights = (q @ k.permute(0, 2, 3, 1) + is_masked * MASK_BIAS).softmax(3)
        return self.dropout(self.output((self.dropout(weights) @ v.transpose(1, 2)).transpose(1, 2).flatten(2)))


class _DecoderLayer(nn.Module):
    def __init__(self, dim: int, config: AttentionConfig) -> None:
        super().__init__()
        self.self_attention, self.cross_attention = _MultiHeadAttention(dim, config), _MultiHeadAttention(dim, config)
        self.feed_forward = build_feed_forward(dim, config.ffn, config.dropout)


class AttentionDecoder(nn.Module):
    """A decoder of width `dim` over `class_count` classes. Class 0, the CTC blank, is both BOS and EOS."""

    def __init__(self, config: AttentionConfig, dim: int, class_count: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(class_count, dim)
        nn.init.normal_(self.embedding.weight, std=0.5)
        self.positional_encoding = LearnedPositionalEncoding(dim)
        # The output of an encoder with rotary or relative positions has no absolute ones.
        self.memory_positional_encoding = LearnedPositionalEncoding(dim)
        self.layers: Any = nn.ModuleList(_DecoderLayer(dim, config) for _ in range(config.blocks))
        self.norm, self.output, self.dropout = nn.LayerNorm(dim), Classifier(dim, class_count), Dropout(config.dropout)

    def compute_cross_attention_cache(self, z: Tensor) -> Tensor:
        """`z` [batch, frames, dim] -> every layer's keys and values, [batch, frames, layers, 2 dim]."""
        z = self.memory_positional_encoding(z)
        return torch.stack([layer.cross_attention.key_value(z) for layer in self.layers], 2)

    def forward(
        self, symbols: Tensor, memory: Tensor, memory_mask: Tensor, kv_cache: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`symbols` [batch, steps] -> next-symbol logits [batch, steps, classes], and their keys and values.

        `memory` is the cross-attention cache. `kv_cache` [batch, earlier steps, layers, 2 dim] precedes `symbols`.
        """
        cache_length = 0 if kv_cache is None else kv_cache.shape[1]
        key_positions = torch.arange(symbols.shape[1] + cache_length, device=symbols.device)
        positions = key_positions[-symbols.shape[1] :]
        x, new_cache = self.dropout(self.positional_encoding(self.embedding(symbols), positions)), []
        for index, layer in enumerate(self.layers):
            normalized = layer.self_attention.norm(x)
            new_cache.append(layer.self_attention.key_value(normalized))
            key_values = new_cache[-1] if kv_cache is None else torch.cat([kv_cache[:, :, index], new_cache[-1]], 1)
            x = x + layer.self_attention(normalized, key_values, key_positions > positions[:, None])
            normalized = layer.cross_attention.norm(x)
            x = x + layer.cross_attention(normalized, memory[:, :, index], ~memory_mask[:, None, None])
            x = x + self.dropout(layer.feed_forward(x))
        return self.output(self.norm(x)).float(), torch.stack(new_cache, 2)

    def compute_loss(
        self, z: Tensor, mask: Tensor, targets: Tensor, target_lengths: Tensor, label_smoothing: float
    ) -> Tensor:
        """Teacher-forced cross-entropy of the zero-padded `targets` [batch, symbols] and EOS, given `z`."""
        logits = self(F.pad(targets, (1, 0)), self.compute_cross_attention_cache(z), mask)[0].transpose(1, 2)
        losses = F.cross_entropy(logits, F.pad(targets, (0, 1)), reduction="none", label_smoothing=label_smoothing)
        return masked_mean(losses, make_length_mask(target_lengths + 1, losses.shape[1]))
