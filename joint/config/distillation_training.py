"""Schema for distilling a feature extractor and pruning attention heads."""

from msgspec import field

from joint.config.base import BaseConfig, NonNegativeFloat
from joint.config.distilled_extractor import DistilledExtractorConfig
from joint.config.training import RunConfig, TrainConfig


class DistillationLossWeights(BaseConfig, frozen=True):
    """The weights of the optional distillation losses."""

    match: NonNegativeFloat = 1.0  # towards the teacher's hidden states, in the first `front_end.depth` layers
    distil: NonNegativeFloat = 0.0  # towards the teacher's speech embedding and CTC logits


class DistillationTrainConfig(TrainConfig, frozen=True):
    """The `train` section of a distillation run."""

    weights: DistillationLossWeights = field(default_factory=DistillationLossWeights)


class DistillationRunConfig(RunConfig, frozen=True, kw_only=True):
    """A run that distills and prunes the speech encoder of `--init`."""

    train: DistillationTrainConfig
    front_end: DistilledExtractorConfig

    @property
    def needs_text(self) -> bool:
        return False

    def __post_init__(self) -> None:
        self.require_crops("front_end")
