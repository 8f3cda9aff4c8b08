"""The Conformer encoder (Gulati et al., 2020). A `mask` is [batch, time], false in the padding."""

import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import ConformerConfig
from joint.nn.attention import LearnedPositionalEncoding, SelfAttention
from joint.nn.layers import Dropout, MaskedBatchNorm, SameConv


def build_feed_forward(dim: int, hidden_dim: int, dropout: float) -> nn.Sequential:
    """Return a pre-norm feed-forward module from `dim` through `hidden_dim` to `dim` channels."""
    return nn.Sequential(
        nn.LayerNorm(dim), nn.Linear(dim, hidden_dim), nn.SiLU(), Dropout(dropout), nn.Linear(hidden_dim, dim)
    )


class ConvModule(nn.Module):
    """Pointwise convolution with GLU, depthwise convolution, normalization and pointwise convolution."""

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        dim = config.dim
        self.gate = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GLU())
        self.depthwise = SameConv(dim, dim, config.kernel, groups=dim)
        self.norm = MaskedBatchNorm(dim) if config.conv_norm == "batch" else nn.LayerNorm(dim)
        self.output = nn.Linear(dim, dim)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """`x` [batch, time, dim] -> the same shape."""
        x = self.depthwise(self.gate(x), mask)
        x = self.norm(x, mask) if isinstance(self.norm, MaskedBatchNorm) else self.norm(x)
        return self.output(F.silu(x))


class ConformerBlock(nn.Module):
    """One block; without `config.kernel`, a Transformer layer. `condition_dim` > 0 adds FiLM to its input."""

    def __init__(self, config: ConformerConfig, shifted: bool = False, condition_dim: int = 0) -> None:
        super().__init__()
        self.film = nn.Linear(condition_dim, 2 * config.dim) if condition_dim else None
        self.feed_forward_macaron = (
            build_feed_forward(config.dim, config.ffn, config.dropout) if config.macaron else None
        )
        self.attention_norm = nn.LayerNorm(config.dim)
        self.attention = SelfAttention(config, shifted)
        self.conv = ConvModule(config) if config.kernel else None
        self.feed_forward = build_feed_forward(config.dim, config.ffn, config.dropout)
        self.norm = nn.LayerNorm(config.dim) if config.kernel else nn.Identity()
        self.dropout = Dropout(config.dropout)
        if self.film:
            nn.init.zeros_(self.film.weight)

    def forward(self, x: Tensor, mask: Tensor, condition: Tensor | None = None) -> Tensor:
        """`x` [batch, time, dim] and `condition` [batch, condition_dim] -> [batch, time, dim]."""
        if self.film:
            scale, shift = self.film(condition)[:, None].chunk(2, 2)
            x = shift.addcmul(x, 1 + scale)
        if self.feed_forward_macaron:
            x = x.add(self.dropout(self.feed_forward_macaron(x)), alpha=0.5)
        x = x + self.dropout(self.attention(self.attention_norm(x), mask))
        if self.conv:
            x = x + self.dropout(self.conv(x, mask))
        return self.norm(x.add(self.dropout(self.feed_forward(x)), alpha=0.5 if self.feed_forward_macaron else 1))


class Conformer(nn.Module):
    """A stack of `config.blocks` blocks, of which every second one shifts its attention windows."""

    def __init__(self, config: ConformerConfig, condition_dim: int = 0) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            ConformerBlock(config, index % 2 == 1, condition_dim) for index in range(config.blocks)
        )
        self.positional_encoding = (
            LearnedPositionalEncoding(config.dim) if config.positions == "learned" else nn.Identity()
        )
        self.norm = nn.Identity() if config.kernel else nn.LayerNorm(config.dim)

    def forward(self, x: Tensor, mask: Tensor, condition: Tensor | None = None) -> Tensor:
        """`x` [batch, time, dim] and `condition` [batch, condition_dim] -> [batch, time, dim]."""
        return self.compute_block_outputs(x, mask, condition)[-1]

    def compute_block_outputs(self, x: Tensor, mask: Tensor, condition: Tensor | None = None) -> list[Tensor]:
        """As `forward`, but return the output of every block."""
        outputs, x = [], self.positional_encoding(x)
        for block in self.blocks:
            x = block(x, mask, condition)
            outputs.append(x)
        return [*outputs[:-1], self.norm(x)]
