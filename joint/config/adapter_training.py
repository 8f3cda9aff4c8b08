"""Schema for training a Whisper encoder's adapter into the shared space of `--init`."""

from msgspec import field

from joint.config.adapter import AdapterConfig
from joint.config.base import BaseConfig, NonNegativeFloat
from joint.config.channel import ChannelDataConfig
from joint.config.training import RunConfig, TrainConfig


class AdapterDataConfig(ChannelDataConfig, frozen=True):
    """Each utterance is augmented once, because its features are cached."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop_seconds or self.speeds != (1.0,):
            raise ValueError("an adapter trains on whole utterances: `crop_seconds` and `speeds` must be unset")


class AdapterLossWeights(BaseConfig, frozen=True):
    ctc: NonNegativeFloat = 1.0
    match: NonNegativeFloat = 1.0  # L1 distance to the text embedding; needs the task `tts`


class AdapterTrainConfig(TrainConfig, frozen=True):
    """The `train` section of an adapter's run."""

    weights: AdapterLossWeights = field(default_factory=AdapterLossWeights)
    spec_augment: bool = True


class AdapterRunConfig(RunConfig, frozen=True, kw_only=True):
    """A run that adds the encoder `adapter.name` to the model `--init`, or trains that adapter further."""

    train: AdapterTrainConfig
    data: AdapterDataConfig = field(default_factory=AdapterDataConfig)
    adapter: AdapterConfig
