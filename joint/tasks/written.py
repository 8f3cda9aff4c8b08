"""Inverse text normalization of timed words, with sentence breaks at pauses and speaker changes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from joint.decoding.ctc import TimedWord
from joint.text.sentences import split_between
from joint.text.written import is_bound_pair, to_written

_MIN_PAUSE_SECONDS, _MIN_BOUND_PAIR_PAUSE_SECONDS = 0.6, 2.0  # that end a sentence


def written(words: Sequence[TimedWord]) -> list[TimedWord]:
    """Convert `words` to written form. Merged words, as in "$25", keep their time span and minimum confidence."""
    written_words, remaining_words = [], iter(words)
    for sentence in split_between(words, _is_sentence_boundary):
        for text, word_count in to_written([word.text for word in sentence]):
            merged = list(islice(remaining_words, word_count))
            confidence = min(word.confidence for word in merged)
            written_words.append(replace(merged[0], text=text, end=merged[-1].end, confidence=confidence))
    return written_words


def _is_sentence_boundary(word: TimedWord, next_word: TimedWord) -> bool:
    min_pause = _MIN_BOUND_PAIR_PAUSE_SECONDS if is_bound_pair(word.text, next_word.text) else _MIN_PAUSE_SECONDS
    return word.speaker != next_word.speaker or next_word.start - word.end >= min_pause
