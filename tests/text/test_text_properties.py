"""Invariants of normalisation and pronunciation for arbitrary strings."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from joint.text.normalize import normalize
from joint.text.phonemes import PHONEMES, pronounce
from joint.text.sentences import sentences
from joint.text.transcript import transcript

FRAGMENTS = [
    *"0123456789 .,:/-'$£%°#&@^(`\nAIaxse½",
    *("12", "1998", ",000", "Dr.", "St", "pm", "May ", "km", "th", "'s", "FBI", "II", "www.", ".com", "read"),
    *("3h", "5m", ":30", "\\frac", "{", "}", "$$", "Ω", "Я", "北", "Bend, OR ", "<!--", "[", "](", "k", "K", '"'),
]
TEXTS = st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join)
WORD = r"(?:[a-z]+|[A-Z])(?:'[a-z]+)*[,.?!]?"
property_settings = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@property_settings
@given(TEXTS)
def test_spoken_form_has_only_words_and_marks(text: str) -> None:
    assert re.fullmatch(rf"(?:{WORD}(?: {WORD})*)?", normalize(text))
    assert re.fullmatch(r"(?:[a-z][a-z']*(?: [a-z][a-z']*)*)?", transcript(text))


@property_settings
@given(TEXTS, st.integers(1, 50))
@example("He walked down to the old harbour but the ferry had already left for the island.", 50)
def test_pronounce_and_sentences_preserve_every_word(text: str, max_phonemes: int) -> None:
    words = pronounce(text)
    clauses = [clause.split() for clause in re.findall(r"[^,.?!]+[,.?!]?", normalize(text))]
    expected_words = [(token, len(clause) > 12) for clause in clauses for token in clause]
    for word, (expected, in_long_clause) in zip(words, expected_words, strict=True):
        is_phrase_break = in_long_clause and (word.text, word.mark) == (expected, ",")
        assert word.text + word.mark == expected or is_phrase_break
    assert all(word.phonemes and set(word.phonemes) <= set(PHONEMES) for word in words)
    chunks = sentences(words, max_phonemes)
    assert [word for chunk in chunks for word in chunk] == words
    assert all(len(chunk) == 1 or 0 < sum(len(word.phonemes) for word in chunk) <= max_phonemes for chunk in chunks)


@pytest.mark.parametrize("text", ["9" * 5000, "$" + "9" * 5000, "w" * 500, "zorb" * 100, "a'" * 2000 + "s"])
def test_very_long_tokens_are_split_below_the_phoneme_limit(text: str) -> None:
    assert 0 < max(len(word.phonemes) for word in pronounce(text)) <= 200
