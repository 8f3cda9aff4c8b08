"""Synthesized audio with the times of its source words."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from joint.audio.waveform import Audio
from joint.decoding.ctc import Span


@dataclass(frozen=True, eq=False)
class Speech(Audio):
    """Audio and its `words`, as typed, with times in seconds from the start of the whole text's audio.

    A word that has nothing to pronounce has `start == end`.
    """

    words: list[Span] = field(default_factory=list)


def concatenate_speech(chunks: Iterable[Speech]) -> Speech:
    """Join the consecutive `chunks` of one text. There must be at least one."""
    parts = list(chunks)
    words = [word for part in parts for word in part.words]
    return Speech(np.concatenate([part.samples for part in parts]), parts[0].rate, words)
