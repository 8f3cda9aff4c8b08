"""A pretrained Whisper checkpoint, and the adapter that maps its features into a model's shared space."""

from typing import Annotated

from msgspec import Meta

from joint.config.base import BaseConfig, PositiveInt
from joint.config.model import ConformerConfig

MAX_WHISPER_SECONDS = 30  # Whisper has no position embeddings for longer input


class WhisperConfig(BaseConfig, frozen=True, kw_only=True):
    checkpoint: str  # a hub name or a directory
    revision: str | None = None
    channels: PositiveInt  # the checkpoint's width
    layers: Annotated[tuple[PositiveInt, ...], Meta(min_length=1)]  # whose outputs are concatenated as the features
    padding_stride: PositiveInt = 16  # one of this many padding frames is kept; 1 is stock Whisper
    sink_positions: tuple[PositiveInt, ...] = ()  # padding frames that are also kept; they allow a larger stride

    def __post_init__(self) -> None:
        if list(self.layers) != sorted(set(self.layers)):
            raise ValueError("`layers` must be strictly ascending")

    @property
    def width(self) -> int:
        """The number of feature channels."""
        return self.channels * len(self.layers)


class AdapterConfig(BaseConfig, frozen=True):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]*\Z")]  # the value of `--encoder`, and the directory name
    whisper: WhisperConfig
    encoder: ConformerConfig  # runs at half the frame rate
