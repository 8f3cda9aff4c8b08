"""Whisper's decoder, as one step over a ragged batch of token sequences."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from joint.nn.whisper_layers import WhisperLayer, load_pretrained
from joint.storage.whisper_checkpoint import WhisperArchitecture, read_architecture, read_generation_config
from vocoder.fourier import is_exporting


class WhisperDecoder(nn.Module):
    """Every tensor has a leading axis of size 1, which the shapes below omit."""

    def __init__(self, sizes: WhisperArchitecture, alignment_heads: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        dim, self.alignment_heads = sizes.d_model, alignment_heads
        self.head_count, self.head_dim = sizes.decoder_attention_heads, dim // sizes.decoder_attention_heads
        self.embed_tokens = nn.Embedding(sizes.vocab_size, dim)
        self.embed_positions = nn.Embedding(sizes.max_target_positions, dim)
        self.layers: Any = nn.ModuleList(
            WhisperLayer(dim, sizes.decoder_ffn_dim, has_cross_attention=True) for _ in range(sizes.decoder_layers)
        )
        self.layer_norm = nn.LayerNorm(dim)

    def compute_memory(self, states: Tensor) -> tuple[Tensor, ...]:
        """Encoder `states` [keys, dim] -> each layer's cross-attention keys and values [heads, keys, head_dim]."""
        projections = ((layer.encoder_attn.k_proj, layer.encoder_attn.v_proj) for layer in self.layers)
        return tuple(self._split_heads(project(states)).transpose(1, 2) for pair in projections for project in pair)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        padded_indices: Tensor,
        flat_indices: Tensor,
        output_indices: Tensor,
        self_bias: Tensor,
        memory_bias: Tensor,
        *caches: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Extend each row of a batch by its new tokens. The linear layers see no padding.

        `tokens` and `positions` [tokens] are those of all rows in sequence. `padded_indices` [rows, queries] index
        them, and `flat_indices` [tokens] index that array when flattened. `self_bias` [rows, queries, cached + queries]
        and `memory_bias` [rows, keys] are added to the attention logits. `caches` are every layer's self-attention keys
        and values [rows, heads, cached, head_dim], then `compute_memory` of each row, [rows, heads, keys, head_dim].

        Return, for the tokens `output_indices` [outputs], the next token's log-probabilities [outputs, vocabulary]
        and the mean weights [outputs, keys] of the alignment heads; then the new self-attention keys and values
        [tokens, 2 layers, heads, head_dim].
        """
        padded_indices, flat_indices, output_indices = (x[0] for x in (padded_indices, flat_indices, output_indices))
        self_bias, memory_bias = self_bias[:, :, None], memory_bias[:, :, None, None]
        scale, cached_count = self.head_dim**-0.5, caches[0].shape[3]

        def pad_rows(x: Tensor) -> Tensor:
            return self._split_heads(x)[:, padded_indices].transpose(2, 3)

        def flatten_rows(x: Tensor) -> Tensor:
            return x.transpose(2, 3).reshape(1, -1, self.head_count * self.head_dim)[:, flat_indices]

        table = self.embed_tokens.weight.transpose(0, 1)  # one tensor for input and output, so a graph stores it once
        embeddings = table.index_select(1, tokens[0]).transpose(0, 1) if is_exporting() else self.embed_tokens(tokens)
        x, new_cache, alignments = embeddings + self.embed_positions(positions), [], []
        for index, layer in enumerate(self.layers):
            attention, normalized = layer.self_attn, layer.self_attn_layer_norm(x)
            q, k, v = attention.q_proj(normalized), attention.k_proj(normalized), attention.v_proj(normalized)
            new_cache += [k, v]
            cached_k, cached_v = caches[2 * index : 2 * index + 2]
            q, k, v = pad_rows(q * scale), pad_rows(k), pad_rows(v)
            weights = (torch.cat([q @ cached_k.transpose(3, 4), q @ k.transpose(3, 4)], 4) + self_bias).softmax(4)
            context = weights[..., :cached_count] @ cached_v + weights[..., cached_count:] @ v
            x = x + attention.out_proj(flatten_rows(context))

            attention, offset = layer.encoder_attn, 2 * (len(self.layers) + index)
            q = pad_rows(attention.q_proj(layer.encoder_attn_layer_norm(x)) * scale)
            weights = (q @ caches[offset].transpose(3, 4) + memory_bias).softmax(4)
            alignments += [weights[:, :, head] for layer_index, head in self.alignment_heads if layer_index == index]
            x = layer.apply_feed_forward(x + attention.out_proj(flatten_rows(weights @ caches[offset + 1])))
        logits = self.layer_norm(x[:, output_indices]) @ table
        alignment = torch.stack(alignments).mean(0).flatten(1, 2)[:, flat_indices[output_indices]]
        new_entries = torch.cat(new_cache, 2).reshape(1, -1, len(new_cache), self.head_count, self.head_dim)
        return logits.log_softmax(2), alignment, new_entries

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.reshape(1, -1, self.head_count, self.head_dim)


def load_whisper_decoder(directory: Path) -> WhisperDecoder:
    """Load the decoder of the checkpoint in `directory`."""
    sizes, alignment_heads = read_architecture(directory), read_generation_config(directory).alignment_heads
    return load_pretrained(lambda: WhisperDecoder(sizes, alignment_heads), directory, "decoder")
