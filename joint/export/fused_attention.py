"""A speech encoder's attention as ONNX Runtime's fused operator, which does not materialize all scores."""

from typing import Any

from torch import Tensor, nn

from joint.nn.fused_attention import compute_fused_attention


class _FusedAttention(nn.Module):
    def __init__(self, original: Any) -> None:
        super().__init__()
        self.original = original

    def forward(self, x: Tensor, **_: object) -> tuple[Tensor, None]:
        original = self.original
        attended = compute_fused_attention(
            original.q_proj(x), original.k_proj(x), original.v_proj(x), original.num_heads
        )
        return original.out_proj(attended), None


def fuse_attention(encoder: Any) -> None:
    """Replace the attention of a wav2vec2 or HuBERT `encoder`, for export. It then applies no padding mask."""
    for layer in encoder.layers:
        layer.attention = _FusedAttention(layer.attention)
