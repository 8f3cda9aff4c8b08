"""Schema for training a vocoder."""

from typing import Annotated, Literal

from msgspec import Meta, field

from joint.config.base import BaseConfig, NonNegativeFloat, Ratio
from joint.config.training import DataConfig, GanTrainConfig, RunConfig
from joint.config.vocoder import VocoderConfig


class VocoderDataConfig(DataConfig, frozen=True):
    """The `data` section of a vocoder run."""

    mels_from: str | None = None  # the vocoder also trains on the mels that this model predicts
    predicted_probability: Ratio = field(default=0.5, name="predicted_share")  # per crop, with `mels_from`


class VocoderLossWeights(BaseConfig, frozen=True):
    """The weights of the generator's losses."""

    adversarial: NonNegativeFloat = 2.5
    feature_match: NonNegativeFloat = 0.0
    mel: NonNegativeFloat = 1.0
    stft: NonNegativeFloat = 1.0


class VocoderTrainConfig(GanTrainConfig, frozen=True):
    """The `train` section of a vocoder run."""

    weights: VocoderLossWeights = field(default_factory=VocoderLossWeights)
    discriminators: Literal["waveform", "spectrogram", "periods"] = "waveform"
    # The ratio of a batch's crops that bypass a correcting MelGAN.
    uncorrected_ratio: Annotated[float, Meta(ge=0, lt=1)] = field(default=0.0, name="draft_share")


class VocoderRunConfig(RunConfig, frozen=True, kw_only=True):
    """A run that trains a vocoder."""

    train: VocoderTrainConfig
    data: VocoderDataConfig = field(default_factory=VocoderDataConfig)
    vocoder: VocoderConfig

    @property
    def needs_text(self) -> bool:
        return False

    def __post_init__(self) -> None:
        self.require_crops("vocoder")
        needs_cache = self.data.mels_from or self.vocoder.sample_rate != self.vocoder.mel.rate
        if needs_cache and (self.data.has_augmentation or self.data.augment):
            key = "data.mels_from" if self.data.mels_from else "vocoder.sample_rate"
            raise ValueError(f"`{key}` needs audio that is not augmented by `data.speeds`, `noise` or `augment`")
