"""English grapheme-to-phoneme conversion of whole texts."""

import re

from joint.text.en.homographs import disambiguate_homograph
from joint.text.en.lexicon import PHONEMES
from joint.text.en.oov import pronounce_word
from joint.text.en.phrase_breaks import find_phrase_breaks
from joint.text.normalize import normalize
from joint.text.symbols import Word

__all__ = ["PHONEMES", "Word", "pronounce"]


def pronounce(text: str) -> list[Word]:
    """Return the normalised words of `text` with their phonemes, or [] if it has nothing to speak."""
    words = []
    for spoken, mark in re.findall(r"([^,.?!]+)([,.?!]?)", normalize(text)):
        clause = spoken.split()
        marks = dict.fromkeys(find_phrase_breaks(clause), ",") | {len(clause) - 1: mark}
        for index, word in enumerate(clause):
            # An isolated "a" takes its strong form, since its weak vowel alone is unintelligible.
            phonemes = disambiguate_homograph(clause, index) or pronounce_word("A" if clause == ["a"] else word)
            words.append(Word(word, phonemes, marks.get(index, "")))
    return words
