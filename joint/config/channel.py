"""The `data` settings of the training tasks that simulate recording channels: adapters and the speaker head."""

from typing import Self

from msgspec import structs

from joint.config.base import Ratio
from joint.config.training import DataConfig


class ChannelDataConfig(DataConfig, frozen=True):
    rooms: Ratio = 0.0  # probability of reverberation
    rooms_from: str | None = None  # a directory of impulse responses; `rooms` needs it
    telephone: Ratio = 0.0  # probability of a telephone band with µ-law
    codec: Ratio = 0.0  # probability of Opus, MP3 or AAC at a low bit rate

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.rooms) != bool(self.rooms_from):
            raise ValueError("`rooms` and `rooms_from` must be given together")

    def without_augmentation(self) -> Self:
        """Return these settings with no speed perturbation, noise, room, telephone band or codec."""
        return structs.replace(super().without_augmentation(), rooms=0.0, rooms_from=None, telephone=0.0, codec=0.0)
