"""Contextual biasing: select the hotwords that a first hypothesis may have missed, boost them, and merge them in."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from rapidfuzz import fuzz, process
from rapidfuzz.distance import Levenshtein

from joint.decoding.ctc import TimedWord
from joint.decoding.whisper.vocabulary import WhisperVocabulary

_MIN_SIMILARITY = 66  # percent, between the phonetic keys of a hotword and of some consecutive words
_MAX_CANDIDATES, _MAX_EXTRA_WORDS = 6, 2
_CERTAIN_CONFIDENCE = 0.8  # lower-case words of this confidence are not replaced
_PUNCTUATION = ',.?!;:"()'
_START_BONUS, _CONTINUATION_BONUS = 2.0, 5.0  # added to log-probabilities
_SPELLING_RULES = [("ph", "f"), ("c(?=[eiy])|z", "s"), ("ck|[cq]", "k"), ("x", "ks"), ("y", "i"), (r"(.)\1+", r"\1")]


def select_hotwords(hotwords: Sequence[str], text: str, ctc_text: str) -> list[str]:
    """Return those of `hotwords` that `text` lacks, and that sound like a part of it or of `ctc_text`."""
    missing = [word for word in hotwords if not _contains_hotword(text, word)]
    if not missing:
        return []
    max_length = max(len(word.split()) for word in missing) + _MAX_EXTRA_WORDS
    phrases = {
        _compute_phonetic_key("".join(words[start : start + length]))
        for words in (text.split(), ctc_text.split())
        for start in range(len(words))
        for length in range(1, max_length + 1)
    }
    if not phrases:
        return []
    similarities = process.cdist([*map(_compute_phonetic_key, missing)], [*phrases], scorer=fuzz.ratio).max(1)
    best_indices = (-similarities).argsort(kind="stable")[:_MAX_CANDIDATES]
    return [missing[index] for index in best_indices if similarities[index] >= _MIN_SIMILARITY]


def merge_hotwords(
    words: Sequence[TimedWord], biased_words: Sequence[TimedWord], hotwords: Sequence[str]
) -> list[TimedWord]:
    """Return `words` with those differences from `biased_words` that add one of `hotwords`, and no others."""
    texts, biased_texts = ([word.text.strip(_PUNCTUATION) for word in row] for row in (words, biased_words))
    # The words of a hotword are not anchors, so that it is never replaced in part.
    hotword_parts = {part for hotword in hotwords for part in hotword.split()}
    keys = [None if text in hotword_parts else text for text in biased_texts]
    merged = list[TimedWord]()
    for _, (first, *others) in groupby(Levenshtein.opcodes(texts, keys), lambda block: block.tag == "equal"):
        last = others[-1] if others else first
        old, new = words[first.src_start : last.src_end], biased_words[first.dest_start : last.dest_end]
        new_text = " ".join(word.text for word in new)
        is_certain = all(word.text.islower() and word.confidence >= _CERTAIN_CONFIDENCE for word in old)
        is_respelling = _compute_phonetic_key("".join(x.text for x in old)) == _compute_phonetic_key(new_text)
        if any(_contains_hotword(new_text, x) for x in hotwords) and old and (is_respelling or not is_certain):
            punctuation = old[-1].text[len(old[-1].text.rstrip(_PUNCTUATION)) :]
            old = [*new[:-1], replace(new[-1], text=new[-1].text.rstrip(_PUNCTUATION) + punctuation)]
        merged += old
    return merged


class HotwordBooster:
    """Shallow fusion with a prefix tree of the tokens of `hotwords`."""

    def __init__(self, hotwords: Sequence[str], vocabulary: WhisperVocabulary) -> None:
        self._sequences = [vocabulary.encode(f" {hotword}") for hotword in hotwords]

    def __call__(self, tokens: list[int]) -> dict[int, float]:
        """Return the bonus of each token that starts a hotword, or continues one that `tokens` end in."""
        bonuses = {sequence[0]: _START_BONUS for sequence in self._sequences}
        return bonuses | {
            sequence[length]: _CONTINUATION_BONUS
            for sequence in self._sequences
            for length in range(1, len(sequence))
            if tokens[-length:] == sequence[:length]
        }


def _contains_hotword(text: str, hotword: str) -> bool:
    return hotword in text and bool(re.search(rf"(?<!\w){re.escape(hotword)}(?!\w)", text))


def _compute_phonetic_key(text: str) -> str:
    key = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))
    for pattern, replacement in _SPELLING_RULES:
        key = re.sub(pattern, replacement, key)
    return key
