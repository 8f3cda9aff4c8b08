"""Pinyin-to-character conversion by beam search with a lexicon and a character n-gram."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import replace

from joint.decoding.ctc import TimedWord
from joint.decoding.language_model import LanguageModel, LanguageModelState

_BEAM_SIZE = 16


def convert_pinyin_to_characters(
    words: Sequence[TimedWord], lexicon: Mapping[str, str], lm: LanguageModel
) -> list[TimedWord]:
    """Replace each syllable in `words` by its character in the sequence that `lm` scores highest.

    `lexicon` maps a syllable to its homophones, and ties select the first. Words that it lacks are unchanged.
    """
    beam: list[tuple[float, LanguageModelState, tuple[str, ...]]] = [(0.0, lm.get_initial_state(), ())]
    for word in words:
        default, *alternatives = [*lexicon.get(word.text, "")] or [word.text]
        candidates = [default, *(character for character in alternatives if character in lm.vocabulary)]
        next_beam = [
            (score + word_score, next_state, (*texts, candidate))
            for score, state, texts in beam
            for candidate in candidates
            for next_state, word_score in [lm.score_word(state, candidate)]
        ]
        beam = heapq.nlargest(_BEAM_SIZE, next_beam, key=lambda hypothesis: hypothesis[0])
    texts = max(beam, key=lambda hypothesis: hypothesis[0] + lm.score_end(hypothesis[1]))[2]
    return [replace(word, text=text) for word, text in zip(words, texts, strict=True)]
