"""Greedy CTC decoding and word timestamps. `log_probs` is [frames, vocabulary], and token 0 is the blank."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from joint.config import FRAME_RATE
from joint.runtime.protocol import FloatArray
from joint.text.scripts import is_single_character_word, join_words

_PEAK_WINDOW_FRAMES = 4  # a token's first emission often precedes its peak probability


@dataclass(frozen=True)
class Span:
    """Text with its `start` and `end` in seconds."""

    text: str
    start: float
    end: float


@dataclass(frozen=True)
class TimedWord(Span):
    """A recognized word. `confidence` is the minimum of its tokens' peak probabilities."""

    confidence: float = 1.0
    speaker: str | None = None


def find_greedy_path(log_probs: FloatArray) -> list[tuple[int, int]]:
    """Return the (frame, token) emissions of the best path through `log_probs`, without repeats and blanks."""
    tokens = log_probs.argmax(1)
    frames = np.flatnonzero((tokens != 0) & (np.diff(tokens, prepend=0) != 0)).tolist()
    return [(frame, int(tokens[frame])) for frame in frames]


def decode_greedy_units(log_probs: FloatArray, vocabulary: Sequence[str]) -> list[str]:
    """Return the units of `vocabulary` (characters or syllables) on the best path through `log_probs`."""
    return [vocabulary[token] for _, token in find_greedy_path(log_probs)]


def decode_greedy_words(log_probs: FloatArray, vocabulary: Sequence[str], start_frame: int = 0) -> list[TimedWord]:
    """Return the words on the best path through `log_probs`, with times offset by `start_frame`."""
    return build_timed_words(find_greedy_path(log_probs), log_probs, vocabulary, start_frame)


def decode_greedy_text(log_probs: FloatArray, vocabulary: Sequence[str]) -> str:
    """Return the text on the best path through `log_probs`."""
    return join_words(word.text for word in decode_greedy_words(log_probs, vocabulary))


def build_timed_words(
    emissions: Iterable[tuple[int, int]], log_probs: FloatArray, vocabulary: Sequence[str], start_frame: int
) -> list[TimedWord]:
    """Group (frame, token) `emissions` into words, with times offset by `start_frame`."""
    words = []

    def get_group_key(indexed_emission: tuple[int, tuple[int, int]]) -> int | str:
        index, (_, token) = indexed_emission
        return index if is_single_character_word(unit := vocabulary[token]) else "space" if unit == " " else "letter"

    for key, group in groupby(enumerate(emissions), get_group_key):
        if key != "space":
            path = [emission for _, emission in group]
            start, end = ((start_frame + frame) / FRAME_RATE for frame in (path[0][0], path[-1][0] + 1))
            min_peak = min(log_probs[frame : frame + _PEAK_WINDOW_FRAMES, token].max() for frame, token in path)
            text = "".join(vocabulary[token] for _, token in path)
            words.append(TimedWord(text, start, end, round(float(np.exp(min_peak)), 3)))
    return words
