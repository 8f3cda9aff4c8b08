"""Words and their times, from Whisper's tokens: by the CTC head in its language, else by cross-attention."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from joint.config import FRAME_RATE
from joint.decoding.attention_search import find_emission_frames
from joint.decoding.ctc import TimedWord
from joint.nn.monotonic_alignment import search_monotonic_alignment
from joint.runtime.protocol import FloatArray
from joint.text.scripts import split_words
from joint.text.sentences import split_between

_PLAIN_WORD, _LETTERS = re.compile(r"""[A-Za-z'"(),.?!;: -]+"""), re.compile(r"[a-z]+(?:'[a-z]+)*")
_ATTENTION_MASS = 0.9  # of a word's cross-attention within its span; the rest is silence around it
_MAX_CHARACTER_FRAMES, _MAX_EXTRA_FRAMES = 5, 20
_ACTIVITY_RADIUS_FRAMES, _MIN_ACTIVITY = 4, 0.02
_MAX_LETTER_GAP_FRAMES, _MAX_STRAY_LETTERS = 20, 2


class TokenizedWord(NamedTuple):
    """A word with its punctuation. `tokens` are the indices of the tokens that hold its letters and digits."""

    text: str
    tokens: range


def group_tokens(texts: Sequence[str]) -> list[TokenizedWord]:
    """Return the words in `texts`, the text that each token adds. Punctuation stays with the word that it is beside."""
    text, token_ends = "".join(texts), [*accumulate(map(len, texts))]
    spans, position, prefix_start = list[list[int]](), 0, None
    for word in split_words(text):
        start = text.index(word, position)
        position = start + len(word)
        if letters := [index for index, character in enumerate(word, start) if character.isalnum()]:
            spans.append([start if prefix_start is None else prefix_start, position, letters[0], letters[-1]])
            prefix_start = None
        elif spans and prefix_start is None and unicodedata.category(word[0]) not in ("Ps", "Pi", "Sc"):
            spans[-1][1] = position
        elif prefix_start is None:
            prefix_start = start
    words = []
    for start, end, first_letter, last_letter in spans:
        first, last = np.searchsorted(token_ends, [first_letter, last_letter], "right").tolist()
        while first and not texts[first - 1]:  # the first bytes of the character
            first -= 1
        words.append(TokenizedWord(text[start:end], range(first, last + 1)))
    return words


def spell_word(word: str) -> str:
    """Return the written English `word` approximately as the CTC head spells it."""
    if _PLAIN_WORD.fullmatch(word):  # loading the normalizer takes longer than a short job
        return " ".join(_LETTERS.findall(word.lower()))
    from joint.text.transcript import transcript

    return transcript(word)


def align_with_ctc(
    words: Sequence[TimedWord], spellings: Sequence[str], log_probs: FloatArray, characters: Sequence[str]
) -> list[TimedWord]:
    """Return `words` at the emissions of their `spellings` in `log_probs` [frames, characters].

    Words for which there are too few frames are dropped.
    """
    ids = {character: index for index, character in enumerate(characters)}
    spelled = [[ids[x] for x in spelling if x in ids] or [0] for spelling in spellings]
    ends = [end for end in accumulate(map(len, spelled)) if end <= len(log_probs)]
    tokens = [token for word in spelled[: len(ends)] for token in word]
    frames = find_emission_frames(log_probs, tokens) if ends else []
    emissions = [*zip(frames, np.exp(log_probs[frames, tokens]).tolist(), strict=True)]
    spans = (_find_word_span(emissions[start:end]) for start, end in pairwise([0, *ends]))
    return [replace(word, start=start, end=end) for word, (start, end) in zip(words, spans, strict=False)]


def _find_word_span(emissions: Sequence[tuple[int, float]]) -> tuple[float, float]:
    """Return the start and end in seconds of a word's (frame, probability) `emissions`.

    A stray letter can match a neighboring word or noise, so letters that a pause separates from the rest are ignored.
    """
    groups = split_between(emissions, lambda first, second: second[0] - first[0] > _MAX_LETTER_GAP_FRAMES)
    kept = [group for group in groups if len(group) > _MAX_STRAY_LETTERS]
    kept = kept or [max(groups, key=lambda group: sum(probability for _, probability in group))]
    return kept[0][0][0] / FRAME_RATE, (kept[-1][-1][0] + 1) / FRAME_RATE


def align_with_attention(words: Sequence[TimedWord], weights: FloatArray, blank_probs: FloatArray) -> list[TimedWord]:
    """Return `words` on the best monotonic path through their cross-attention `weights` [words, frames].

    Silence attracts attention too, so frames count less the higher the CTC `blank_probs` [frames] around them are.
    """
    padded = np.pad(1 - blank_probs, _ACTIVITY_RADIUS_FRAMES)
    activity = np.lib.stride_tricks.sliding_window_view(padded, 2 * _ACTIVITY_RADIUS_FRAMES + 1).max(1)
    weights = weights[: weights.shape[1]] * activity.clip(_MIN_ACTIVITY) + 1e-9
    scores = np.log(weights / weights.sum(1, keepdims=True)).T
    durations = search_monotonic_alignment(scores)
    timed_words = []
    for word, row, end, duration in zip(words, weights, durations.cumsum().tolist(), durations.tolist(), strict=False):
        # The path assigns silence and skipped speech to some word, so each keeps only its best window.
        max_frames = min(duration, _MAX_EXTRA_FRAMES + _MAX_CHARACTER_FRAMES * len(word.text))
        start = end - duration + np.convolve(row[end - duration : end], np.ones(max_frames), "valid").argmax()
        mass = row[start : start + max_frames].cumsum()
        first, last = start + np.searchsorted(mass / mass[-1], [1 - _ATTENTION_MASS, _ATTENTION_MASS])
        timed_words.append(replace(word, start=int(first) / FRAME_RATE, end=int(last + 1) / FRAME_RATE))
    return timed_words
