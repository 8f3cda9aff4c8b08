"""Sentence boundaries in punctuated words, and sentences that are short enough to synthesise in one pass."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import pairwise

from joint.text.en.abbreviations import is_abbreviation_inside_sentence
from joint.text.symbols import Word

# Latin, CJK, Arabic, Urdu, Devanagari, Armenian, Ethiopic, Greek, Myanmar and Khmer
_SENTENCE_MARKS = ".?!…‼⁇⁈⁉。．｡？！؟۔।॥։።፧\u037e။។"
_CLAUSE_MARKS = ",;:，、；：،؛"
_QUOTES_AND_BRACKETS = "\"'“”‘’«»‹›)]}）］｝」』】》〉*_"  # which quote closes depends on the language
_ORDINAL_OR_ELLIPSIS = re.compile(r"(?:\d|\.\.)\.$|…$")


def sentences(words: list[Word], max_phonemes: int = 200) -> list[list[Word]]:
    """Split `words` at sentence ends, then at commas and between words to stay within `max_phonemes`.

    Only a single word can exceed `max_phonemes`, and no word from `pronounce` exceeds the default.
    """
    chunks: list[list[Word]] = []
    for sentence in split_between(words, lambda word, _: word.mark in (".", "?", "!")):
        capacity = -1
        for clause in split_between(sentence, lambda word, _: word.mark == ","):
            for part in _split_evenly(clause, max_phonemes):
                if _count_phonemes(part) > capacity:
                    chunks.append([])
                    capacity = max_phonemes
                chunks[-1] += part
                capacity -= _count_phonemes(part)
    return chunks


def is_sentence_end(word: str, next_word: str) -> bool:
    """Whether the punctuation of `word`, in any language, ends a sentence before `next_word`."""
    stem = word.rstrip(_QUOTES_AND_BRACKETS)
    if is_closing_punctuation(next_word):
        return False
    if not stem:  # French separates a closing quote from the mark before it
        return word == "»" and next_word[:1].isupper()
    if stem[-1] not in _SENTENCE_MARKS:
        return False
    if next_word[:1].islower() and (stem != word or _ORDINAL_OR_ELLIPSIS.search(stem)):
        return False  # as in: "Why?" she asked
    return not is_abbreviation_inside_sentence(word, next_word)


def is_closing_punctuation(text: str) -> bool:
    """Whether `text` has only marks, closing quotes and closing brackets, which belong to the word before them."""
    return all(mark in _SENTENCE_MARKS + _CLAUSE_MARKS or unicodedata.category(mark) in ("Pe", "Pf") for mark in text)


def ends_clause(word: str) -> bool:
    """Whether `word` ends in a comma, colon or semicolon of any script."""
    return word.rstrip(_QUOTES_AND_BRACKETS).endswith(tuple(_CLAUSE_MARKS))


def split_between[T](words: Sequence[T], is_boundary: Callable[[T, T], bool]) -> list[list[T]]:
    """Split `words` into non-empty groups, between each adjacent pair for which `is_boundary` is true."""
    boundaries = [index for index, pair in enumerate(pairwise(words), 1) if is_boundary(*pair)]
    return [list(words[start:end]) for start, end in pairwise([0, *boundaries, len(words)]) if start < end]


def _count_phonemes(words: list[Word]) -> int:
    return sum(len(word.phonemes) for word in words)


def _split_evenly(clause: list[Word], max_phonemes: int) -> list[list[Word]]:
    """Split `clause` into parts of similar phoneme count, so that the last part is not a single leftover word."""
    total_size = _count_phonemes(clause)
    if total_size <= max_phonemes:
        return [clause]
    target_size = total_size / -(-total_size // max(max_phonemes, 1))
    parts: list[list[Word]] = []
    part_size = 0
    for word in clause:
        if not parts or part_size >= target_size or part_size + len(word.phonemes) > max_phonemes:
            parts.append([])
            part_size = 0
        parts[-1].append(word)
        part_size += len(word.phonemes)
    return parts
