"""What Whisper's encoder and decoder share. Attribute names are the keys of a transformers checkpoint."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn


class AttentionProjections(nn.Module):
    """The four projections of one attention block of width `dim`."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.q_proj, self.k_proj = nn.Linear(dim, dim), nn.Linear(dim, dim, bias=False)
        self.v_proj, self.out_proj = nn.Linear(dim, dim), nn.Linear(dim, dim)


class WhisperLayer(nn.Module):
    """The weights of a pre-norm Transformer layer. The caller computes the attention."""

    def __init__(self, dim: int, hidden_dim: int, has_cross_attention: bool) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = AttentionProjections(dim), nn.LayerNorm(dim)
        if has_cross_attention:
            self.encoder_attn, self.encoder_attn_layer_norm = AttentionProjections(dim), nn.LayerNorm(dim)
        self.fc1, self.fc2 = nn.Linear(dim, hidden_dim), nn.Linear(hidden_dim, dim)
        self.final_layer_norm = nn.LayerNorm(dim)

    def apply_feed_forward(self, x: Tensor) -> Tensor:
        """`x` [..., dim] -> `x` plus the feed-forward block's output."""
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))


def load_pretrained[Module: nn.Module](build: Callable[[], Module], directory: Path, part: str) -> Module:
    """Return `build()` in float32 with the weights of `part`, "encoder" or "decoder", of the checkpoint `directory`."""
    with torch.device("meta"):
        module = build()
    with safe_open(directory / "model.safetensors", "pt") as file:
        module.load_state_dict(
            {key: file.get_tensor(f"model.{part}.{key}").float() for key in module.state_dict()}, assign=True
        )
    return module.eval()
