"""Architecture of a distilled feature extractor."""

from typing import Annotated

from msgspec import Meta, field

from joint.config.base import BaseConfig, NonNegativeInt, PositiveInt


class DistilledExtractorConfig(BaseConfig, frozen=True):
    """A cheaper replacement for a frozen speech encoder's convolutions, and the pruning of its attention heads."""

    channels: Annotated[tuple[PositiveInt, ...], Meta(min_length=7, max_length=7)]  # of each convolution
    depth: NonNegativeInt = 0  # Transformer layers whose outputs training also compares with the teacher's
    reuse_count: PositiveInt = field(default=1, name="reuse")  # training steps per batch that the teacher encodes
    keep_ratio: Annotated[float, Meta(gt=0, le=1)] = field(default=1.0, name="keep")  # of those layers' heads
    rank: PositiveInt = 12  # of the adapter on each matrix of a pruned layer

    def __post_init__(self) -> None:
        if self.has_pruning and not self.depth:
            raise ValueError("`keep` needs `depth`, the number of layers to prune")

    @property
    def has_pruning(self) -> bool:
        """Whether any attention head is removed."""
        return self.keep_ratio < 1

    @property
    def pruning_settings(self) -> tuple[int, float, int]:
        """The settings that must match for a run to continue from stored pruning weights."""
        return self.depth, self.keep_ratio, self.rank
