"""The encoder that maps speech and text to the shared embedding."""

from typing import Literal

from torch import Tensor, nn

from joint.config import ConformerConfig
from joint.nn.conformer import Conformer
from joint.nn.layers import MaskedBatchNorm


class SharedEncoder(nn.Module):
    """A Conformer whose output channels are standardized separately for speech and for text.

    Otherwise one large constant vector would minimize the matching loss. With `has_film`, the modality also
    conditions each block.
    """

    def __init__(self, config: ConformerConfig, has_film: bool = False) -> None:
        super().__init__()
        self.encoder, self.has_film = Conformer(config, condition_dim=int(has_film)), has_film
        for name, parameter in self.encoder.named_parameters():
            if name.endswith("film.bias"):  # both modalities start as they would without FiLM
                nn.init.zeros_(parameter)
        self.standardize = nn.ModuleDict(
            {modality: MaskedBatchNorm(config.dim, affine=False) for modality in ("speech", "text")}
        )

    def forward(self, x: Tensor, mask: Tensor, modality: Literal["speech", "text"]) -> Tensor:
        """`x` [batch, frames, dim] of `modality`, with `mask` [batch, frames] -> the same shape."""
        condition = x.new_full((1, 1), 1 if modality == "speech" else -1) if self.has_film else None
        return self.standardize[modality](self.encoder(x, mask, condition), mask)
