"""Kokoro's input phonemes, from the lexicons of misaki, the front end that it was trained with.

misaki's code needs Python 3.12 and a spaCy tagger, so only the lexicons are read from its wheel.
A homograph takes the reading that the student's front end chose. There is no espeak fallback.
"""

import json
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from egs.base.teacher.agreement import is_same_pronunciation
from joint.text.symbols import Word

_VOWELS = "AIOQWYaiuæɑɒɔəɛɜɪʊʌᵻɐ"
# Function words: the form before a consonant, and the form before a vowel.
_WEAK_FORMS = {
    "a": ("ɐ", "ɐ"),
    "am": ("ɐm", "ɐm"),
    "an": ("ɐn", "ɐn"),
    "i": ("ˌI", "ˌI"),
    "in": ("ɪn", "ɪn"),
    "the": ("ðə", "ði"),
    "to": ("tə", "tʊ"),
}

Entry = str | dict[str, str | None]  # a homograph maps part-of-speech tags to readings


class PronunciationError(ValueError):
    """The teacher cannot pronounce `word` as the student does. `reason` is a key of the plan's report."""

    def __init__(self, reason: str, word: str) -> None:
        super().__init__(f"{reason}: {word}")
        self.reason, self.word = reason, word


class TeacherLexicon:
    def __init__(self, entries: dict[str, Entry], british: bool) -> None:
        self.entries, self.british = entries, british

    @classmethod
    def from_wheel(cls, misaki_wheel: Path, british: bool) -> "TeacherLexicon":
        entries: dict[str, Entry] = {}
        with zipfile.ZipFile(misaki_wheel) as wheel:
            for grade in ("silver", "gold"):
                entries |= json.loads(wheel.read(f"misaki/data/{'gb' if british else 'us'}_{grade}.json"))
        return cls(entries, british)

    def phonemize_words(self, words: Sequence[Word]) -> str:
        """Return the teacher's input for `words`, punctuation included, or raise `PronunciationError`."""
        tokens: list[str] = []
        for index, word in reversed(list(enumerate(words))):
            following = tokens[-1] if tokens and not word.mark else ""
            phonemes = self._select_reading(word, following)
            is_sentence_start = index == 0 or words[index - 1].mark in (".", "?", "!")
            if is_sentence_start and word.text not in _WEAK_FORMS and not re.search("[ˈˌ]", phonemes):
                phonemes = re.sub(f"(?=[{_VOWELS}])", "ˌ", phonemes, count=1)  # as for a capitalised word
            tokens.append(phonemes + word.mark)
        return " ".join(reversed(tokens)).replace("ɾ", "T").replace("ʔ", "t")  # Kokoro 1.0's symbols

    def _select_reading(self, word: Word, following: str) -> str:
        """`following` is the next word's phonemes, or "" at the end of a phrase."""
        readings = self._get_readings(word.text, is_phrase_final=not following)
        if following and word.text in _WEAK_FORMS:
            readings = [_WEAK_FORMS[word.text][following.lstrip("ˈˌ")[0] in _VOWELS]]
        if not readings:
            raise PronunciationError("out_of_vocabulary", word.text)
        for reading in readings:
            if is_same_pronunciation(word.phonemes, reading, self.british):
                return reading
        raise PronunciationError("pronunciation_mismatch", word.text)

    def _get_readings(self, text: str, is_phrase_final: bool) -> list[str]:
        return self._get_listed_readings(text, is_phrase_final) or self._get_inflected_readings(text)

    def _get_listed_readings(self, text: str, is_phrase_final: bool = False) -> list[str]:
        readings: list[str | None] = []
        for spelling in (text, text.capitalize()):
            entry = self.entries.get(spelling)
            if isinstance(entry, dict):  # the tag "None" marks the phrase-final form
                readings += [entry.get("None") if is_phrase_final else None, entry["DEFAULT"]]
                readings += entry.values()
            else:
                readings.append(entry)
        return [reading for reading in readings if reading]

    def _get_inflected_readings(self, text: str) -> list[str]:
        """Readings of a regular -s, -ed or -ing form whose stem is listed."""
        match = re.fullmatch(r"(.+?)('s|e?s|ed|ing)", text)
        if not match:
            return []
        base, suffix = match.groups()
        stems = (base + "e", base, re.sub("i$", "y", base), re.sub(r"(.)\1$", r"\1", base))
        return [self._add_suffix(reading, suffix) for stem in stems for reading in self._get_listed_readings(stem)]

    def _add_suffix(self, stem: str, suffix: str) -> str:
        vowel = "ɪ" if self.british else "ᵻ"
        if suffix.endswith("s"):
            return stem + (vowel + "z" if stem[-1] in "szʃʒʧʤ" else "s" if stem[-1] in "ptkfθ" else "z")
        if suffix == "ed" and stem[-1] not in "td":
            return stem + ("t" if stem[-1] in "pkfθʃsʧ" else "d")
        if not self.british:
            stem = re.sub(f"(?<=[{_VOWELS}ɹ])t$", "ɾ", stem)  # flapping
        return stem + ("ɪŋ" if suffix == "ing" else vowel + "d")
