"""The options that label a transcript's words with speakers."""

from numbers import Integral
from typing import TypedDict

from joint.errors import JointError

MAX_SPEAKER_COUNT = 100


class SpeakerOptions(TypedDict):
    """The keywords of `Model.transcribe` that select how words are labelled."""

    speakers: bool
    num_speakers: int | None
    split_channels: bool | None


def check_speaker_options(num_speakers: object, split_channels: object) -> None:
    """Raise `JointError` if `num_speakers` or `split_channels` has an invalid type or value."""
    is_integer = isinstance(num_speakers, Integral) and not isinstance(num_speakers, bool)
    if num_speakers is not None and not (is_integer and num_speakers in range(1, MAX_SPEAKER_COUNT + 1)):
        raise JointError(f"num_speakers must be an integer from 1 to {MAX_SPEAKER_COUNT}, not {num_speakers!r:.60}")
    if split_channels not in (None, False, True):
        raise JointError(f"split_channels must be True, False or None, not {split_channels!r:.60}")
