"""Constants, constrained types and structs that every schema uses."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

SAMPLE_RATE = 16_000
HOP_LENGTH = 320
FRAME_RATE = SAMPLE_RATE // HOP_LENGTH
ENGLISH, MANDARIN = "en", "zh"

PositiveInt = Annotated[int, Meta(gt=0)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
PositiveFloat = Annotated[float, Meta(gt=0)]
NonNegativeFloat = Annotated[float, Meta(ge=0)]
Ratio = Annotated[float, Meta(ge=0, le=1)]
Task = Literal["asr", "speaker", "tts"]
DecoderName = Literal["attention", "ctc", "joint"]
MAX_BEAM = 64


class BaseConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable config section that refuses unknown keys."""


class MelConfig(BaseConfig, frozen=True):
    """A log-mel spectrogram. `hop` and `window` are in samples; `rate`, `fmin` and `fmax` in Hz."""

    rate: Literal[16_000] = 16_000
    hop: PositiveInt = HOP_LENGTH
    window: PositiveInt = 1280
    bins: PositiveInt = 80
    fmin: NonNegativeFloat = 0.0
    fmax: PositiveFloat = 8000.0


def find_first_difference(first: MelConfig, second: MelConfig) -> tuple[str, object, object] | None:
    """Return the key and both values of the first setting in which `first` and `second` differ."""
    settings = ((key, getattr(first, key), getattr(second, key)) for key in MelConfig.__struct_fields__)
    return next(((key, a, b) for key, a, b in settings if a != b), None)
