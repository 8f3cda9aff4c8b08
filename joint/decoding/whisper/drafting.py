"""Draft tokens for speculative decoding, from the CTC head's words."""

import re
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from joint.decoding.ctc import TimedWord
from joint.decoding.whisper.vocabulary import WhisperVocabulary

# A word is drafted while its probability of acceptance exceeds a token's cost relative to a pass per row.
_PASS_OVERHEAD_TOKENS = 5  # the cost of reading the weights, which the rows of a batch share
_MIN_ACCEPTANCE = 0.25
_RARE_WORD_PROBABILITY = 0.2  # a word of several tokens is usually misspelled
_NO_PUNCTUATION_PROBABILITY = 0.88  # between two words
_MAX_DRAFT_TOKENS = 10
_NON_LETTERS = re.compile(r"[^a-z' ]")


class CtcDrafter:
    """Follows a growing hypothesis through the CTC `words` by edit distance, and proposes what comes next.

    The larger `batch_size`, the shorter the drafts.
    """

    def __init__(self, words: Sequence[TimedWord], vocabulary: WhisperVocabulary, batch_size: int = 1) -> None:
        self._min_acceptance = max(_MIN_ACCEPTANCE, batch_size / (batch_size + _PASS_OVERHEAD_TOKENS))
        self._words, self._vocabulary = words, vocabulary
        is_common = (len(vocabulary.encode(" " + word.text.partition("'")[0])) == 1 for word in words)
        self._probabilities = [
            word.confidence * _NO_PUNCTUATION_PROBABILITY * (1 if common else _RARE_WORD_PROBABILITY)
            for word, common in zip(words, is_common, strict=True)
        ]
        self._text = "".join(f" {word.text}" for word in words)
        self._codes, self._offsets = np.array([*map(ord, self._text)], int), np.arange(len(self._text) + 1)
        self._word_ends = [*accumulate(len(word.text) + 1 for word in words)]
        self._distances = self._offsets  # from the hypothesis to each prefix of `_text`
        self._token_count, self._starts_sentence = 0, True

    def __call__(self, tokens: Sequence[int]) -> list[int]:
        """Return a probable continuation of `tokens`, which must extend those of the previous call."""
        self._advance(self._vocabulary.decode(tokens[self._token_count :]))
        self._token_count = len(tokens)
        position = len(self._text) - int(self._distances[::-1].argmin())
        draft, acceptance = "", 1.0
        for word, end, probability in zip(self._words, self._word_ends, self._probabilities, strict=True):
            if end > position:
                acceptance *= probability
                if acceptance < self._min_acceptance:
                    break
                text = self._text[max(position, end - len(word.text) - 1) : end]
                is_capitalized = (self._starts_sentence and not draft) or word.text.partition("'")[0] == "i"
                draft += text[:2].upper() + text[2:] if is_capitalized and text[0] == " " else text
        return self._vocabulary.encode(draft)[:_MAX_DRAFT_TOKENS]

    def _advance(self, text: str) -> None:
        if text.strip():
            self._starts_sentence = text.endswith((".", "?", "!"))
        for character in _NON_LETTERS.sub("", text.lower().replace("-", " ")):
            distances = self._distances + 1
            np.minimum(distances[1:], self._distances[:-1] + (self._codes != ord(character)), out=distances[1:])
            self._distances = np.minimum.accumulate(distances - self._offsets) + self._offsets
