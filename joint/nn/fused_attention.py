"""Multi-head attention that exports as ONNX Runtime's fused operator."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vocoder.fourier import is_exporting


def compute_fused_attention(q: Tensor, k: Tensor, v: Tensor, head_count: int, bias: Tensor | None = None) -> Tensor:
    """`q`, `k` and `v` [batch, time, dim] -> the same shape. `bias` [1, 1, time, time] is added to the logits."""
    return (_MultiHeadAttentionOperator.apply if is_exporting() else _compute_attention)(q, k, v, head_count, bias)


def _compute_attention(q: Tensor, k: Tensor, v: Tensor, head_count: int, bias: Tensor | None) -> Tensor:
    q, k, v = (x.unflatten(2, (head_count, -1)).transpose(1, 2) for x in (q, k, v))
    bias = None if bias is None else bias.to(q.dtype)
    return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)


class _MultiHeadAttentionOperator(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, head_count: int, bias: Tensor | None) -> Tensor:
        return _compute_attention(q, k, v, head_count, bias)

    @staticmethod
    def symbolic(graph: Any, q: Any, k: Any, v: Any, head_count: int, bias: Any) -> Any:
        inputs = [q, k, v]
        if bias is not None:  # the projection bias and the padding mask precede it, and are absent
            absent = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
            inputs += [absent, absent, bias]
        return graph.op("com.microsoft::MultiHeadAttention", *inputs, num_heads_i=head_count).setType(q.type())
