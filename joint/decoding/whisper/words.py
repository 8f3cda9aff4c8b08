"""The timed words of a Whisper hypothesis, in written or spoken form."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from joint.config import MANDARIN
from joint.decoding.ctc import TimedWord
from joint.decoding.whisper.search import Hypothesis
from joint.decoding.whisper.timing import align_with_attention, align_with_ctc, group_tokens, spell_word
from joint.decoding.whisper.vocabulary import WhisperVocabulary
from joint.runtime.protocol import FloatArray
from joint.text.scripts import HAN, join_words

_FULL_WIDTH_OFFSET = 0xFEE0


def build_words(
    hypothesis: Hypothesis,
    vocabulary: WhisperVocabulary,
    log_probs: FloatArray,
    ctc_characters: Sequence[str] | None,
) -> list[TimedWord]:
    """Return the written words of `hypothesis`, with times in seconds from the start of its segment.

    The times come from the CTC `log_probs` [frames, characters], or without `ctc_characters` from cross-attention.
    """
    groups = group_tokens(vocabulary.decode_each(hypothesis.tokens))
    words = [
        TimedWord(text, 0.0, 0.0, round(float(np.exp(min(hypothesis.log_probs[index] for index in tokens))), 3))
        for text, tokens in groups
    ]
    if not words:
        return []
    if ctc_characters:
        return align_with_ctc(words, [spell_word(word.text) for word in words], log_probs, ctc_characters)
    attention = np.array([row[: len(log_probs)] for row in hypothesis.attention])
    weights = np.array([attention[tokens].mean(0) for _, tokens in groups])
    return align_with_attention(words, weights, np.exp(log_probs[:, 0]))


def simplify_characters(words: Sequence[TimedWord], language: str) -> list[TimedWord]:
    """If `language` is Mandarin, return `words` in simplified characters with full-width punctuation."""
    if language != MANDARIN:
        return list(words)
    text = _load_converter().convert("".join(word.text for word in words))  # one character for each, by context
    text = re.sub(f"(?<=[{HAN}])[,?!;:]", lambda match: chr(ord(match[0]) + _FULL_WIDTH_OFFSET), text)
    ends = np.cumsum([len(word.text) for word in words]).tolist()
    return [replace(word, text=text[end - len(word.text) : end]) for word, end in zip(words, ends, strict=True)]


def convert_to_spoken(words: Sequence[TimedWord], is_english: bool) -> list[TimedWord]:
    """Return `words` in lower case without punctuation. English numbers and abbreviations are also spelled out."""
    if not is_english:
        return [replace(word, text=_strip_punctuation(word.text.lower())) for word in words]
    from joint.text.transcript import transcript

    # A word's expansion depends on its neighbors, as in "$5 million", but only the separate expansions have times.
    separate = []
    for word in words:
        parts = spell_word(word.text).split()
        times = np.linspace(word.start, word.end, len(parts) + 1).round(3).tolist()
        separate += [replace(word, text=x, start=a, end=b) for x, a, b in zip(parts, times, times[1:], strict=False)]
    spoken, result = transcript(join_words(word.text for word in words)).split(), list[TimedWord]()
    for block in Levenshtein.opcodes([word.text for word in separate], spoken):
        for offset, text in enumerate(spoken[block.dest_start : block.dest_end]):
            if block.tag != "insert":
                result.append(replace(separate[block.src_start + offset], text=text))
            elif separate:
                neighbor = separate[max(block.src_start - 1, 0)]
                time = neighbor.end if block.src_start else neighbor.start
                result.append(replace(neighbor, text=text, start=time, end=time))
    return result


def _strip_punctuation(text: str) -> str:
    return text.strip("".join(x for x in text if unicodedata.category(x)[0] in "PZ"))


@cache
def _load_converter() -> Any:
    import opencc

    return opencc.OpenCC("t2s")
