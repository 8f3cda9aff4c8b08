"""Architecture of a vocoder."""

import math
from typing import Annotated

from msgspec import Meta, field

from joint.config.base import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE, BaseConfig, MelConfig, PositiveInt


class SourceFilterConfig(BaseConfig, frozen=True):
    """The ConvNeXt network that predicts the source-filter vocoder's envelopes."""

    channels: PositiveInt = 256
    blocks: PositiveInt = 4


class MelGANConfig(BaseConfig, frozen=True):
    """The generator of Multi-Band MelGAN."""

    channels: PositiveInt = 384
    upsampling: tuple[Annotated[int, Meta(gt=1)], ...] = (5, 4, 4)  # from mel frames to each of 4 sub-bands
    layers: PositiveInt = 4  # residual layers in each stage

    def __post_init__(self) -> None:
        if self.channels < (min_channels := 2 ** len(self.upsampling)):
            raise ValueError(f"`channels` must be at least {min_channels}: each stage of `upsampling` halves it")


class VocoderConfig(BaseConfig, frozen=True):
    """With both parts, MelGAN corrects the source-filter vocoder's output."""

    source_filter: SourceFilterConfig | None = None
    melgan: MelGANConfig | None = None
    mel: MelConfig = field(default_factory=MelConfig)  # the input, which is independent of `sample_rate`
    # Of the output, in Hz. At multiples of 2000, the source-filter STFT's sizes are whole numbers of samples.
    sample_rate: Annotated[int, Meta(ge=SAMPLE_RATE, le=48_000, multiple_of=2000)] = SAMPLE_RATE

    def __post_init__(self) -> None:
        if not (self.source_filter or self.melgan):
            raise ValueError("give `source_filter`, `melgan` or both")
        if self.mel.hop != HOP_LENGTH:
            raise ValueError(f"`mel.hop` must be {HOP_LENGTH}, the hop length of the pitch track")
        if self.melgan and 4 * math.prod(self.melgan.upsampling) != self.hop_length:
            raise ValueError(
                f"`melgan.upsampling` must multiply to {self.hop_length // 4} at `sample_rate`={self.sample_rate}"
            )

    @property
    def hop_length(self) -> int:
        """Output samples per mel frame."""
        return self.sample_rate // FRAME_RATE
