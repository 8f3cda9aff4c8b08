"""The phoneme encoder."""

from torch import Tensor, nn

from joint.config import ConformerConfig
from joint.nn.conformer import Conformer


class TextEncoder(nn.Module):
    """An embedding of `token_count` tokens, a Conformer and a projection to `output_dim`."""

    def __init__(self, config: ConformerConfig, token_count: int, output_dim: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(token_count, config.dim)
        self.encoder = Conformer(config)
        self.output = nn.Linear(config.dim, output_dim)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """`tokens` and `mask` [batch, tokens] -> [batch, tokens, output_dim]."""
        return self.output(self.encoder(self.embedding(tokens), mask))
