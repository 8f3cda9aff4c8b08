"""Self-attention with rotary, relative or learned positions, over the whole sequence or in windows."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import ConformerConfig
from joint.nn.layers import Dropout

MASK_BIAS = -1e4  # finite, so that a fully padded window gives no NaN
_MAX_POSITIONS = 2048  # 41 s of frames


def _compute_angles(positions: Tensor, dim: int) -> Tensor:
    """`positions` [time] -> angles [time, dim // 2] in radians."""
    return positions[:, None] * 10_000.0 ** (-torch.arange(0, dim, 2, device=positions.device) / dim)


def _compute_sinusoids(positions: Tensor, dim: int) -> Tensor:
    """`positions` [time] -> interleaved sines and cosines [time, dim]."""
    angles = _compute_angles(positions, dim)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


class LearnedPositionalEncoding(nn.Module):
    """Embeddings of size `dim`, initialized as sinusoids. Positions beyond `_MAX_POSITIONS` share the last one."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(_compute_sinusoids(torch.arange(_MAX_POSITIONS), dim))

    def forward(self, x: Tensor, positions: Tensor | None = None) -> Tensor:
        """Add the encoding of `positions` [time], by default from 0, to `x` [batch, time, dim]."""
        positions = torch.arange(x.shape[1], device=x.device) if positions is None else positions
        return x + F.embedding(positions.clamp(max=_MAX_POSITIONS - 1), self.embedding)


class SelfAttention(nn.Module):
    """Multi-head attention. `config.window` makes its cost linear; `shifted` offsets the windows by half."""

    def __init__(self, config: ConformerConfig, shifted: bool) -> None:
        super().__init__()
        self.head_count, self.head_dim = config.heads, config.dim // config.heads
        self.window, self.shift = config.window, config.window // 2 * shifted
        self.qkv = nn.Linear(config.dim, 3 * config.dim)
        self.output = nn.Linear(config.dim, config.dim)
        self.dropout = Dropout(config.dropout)
        self.position_type = config.positions
        if self.position_type == "relative":
            self.position = nn.Linear(config.dim, config.dim, bias=False)
            self.content_bias = nn.Parameter(torch.zeros(config.dim))
            self.position_bias = nn.Parameter(torch.zeros(config.dim))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """`x` [batch, time, dim] and `mask` [batch, time] -> [batch, time, dim]."""
        batch_size, length, dim = x.shape
        qkv = self.qkv(x)
        if self.window:
            padding = (self.shift, -(length + self.shift) % self.window)
            qkv = F.pad(qkv, (0, 0, *padding)).view(-1, self.window, 3 * dim)
            mask = F.pad(mask, padding).view(-1, self.window)
        context = self._compute_attention(qkv, mask).transpose(1, 2).reshape(batch_size, -1, dim)
        return self.output(context[:, self.shift : self.shift + length])

    def _compute_attention(self, qkv: Tensor, mask: Tensor) -> Tensor:
        """`qkv` [batch, time, 3 dim] -> [batch, heads, time, head_dim]."""
        q, k, v = qkv.view(*qkv.shape[:2], 3, self.head_count, self.head_dim).permute(2, 0, 3, 1, 4)
        bias = (~mask[:, None, None] * MASK_BIAS).to(q.dtype)
        if self.position_type == "relative":
            bias = bias + self._compute_position_scores(q)
            q = q + self.content_bias.view(self.head_count, 1, -1).to(q.dtype)
        elif self.position_type == "rotary":
            q, k = _apply_rotary_embedding(q), _apply_rotary_embedding(k)
        if q.requires_grad and q.device.type == "cpu":  # the fused kernel's backward pass is slower on a CPU
            weights = (q * q.shape[3] ** -0.5 @ k.mT.contiguous() + bias).softmax(3)
            return self.dropout(weights) @ v
        return F.scaled_dot_product_attention(q, k, v, bias, self.dropout.p * self.training)

    def _compute_position_scores(self, q: Tensor) -> Tensor:
        """Transformer-XL's relative position term [batch, heads, queries, keys]."""
        head_count, (length, head_dim) = self.head_count, q.shape[2:]
        distances = torch.arange(length - 1, -length - 1, -1, device=q.device)
        encodings = self.position(_compute_sinusoids(distances, head_count * head_dim))
        q = (q + self.position_bias.view(head_count, 1, -1)) * head_dim**-0.5
        keys = encodings.view(-1, head_count, head_dim).permute(1, 2, 0).contiguous()
        scores = (q.transpose(0, 1).flatten(1, 2).to(keys.dtype) @ keys).view(head_count, q.shape[0], -1)
        # Relative shift: viewed with one column fewer, consecutive rows start one distance apart.
        # `distances` has one extra entry for this.
        shifted = scores[..., length - 1 : length - 1 + length * (2 * length - 1)]
        return shifted.view(head_count, -1, length, 2 * length - 1)[..., :length].transpose(0, 1)


def _apply_rotary_embedding(x: Tensor) -> Tensor:
    angles = _compute_angles(torch.arange(x.shape[2], device=x.device), int(x.shape[3]))
    cos, sin = angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)
    return torch.addcmul(x * cos.to(x.dtype), x.roll(int(x.shape[3]) // 2, 3), sin.to(x.dtype))
