"""Pronunciation, homographs, phrase breaks and sentence splitting."""

import subprocess
import sys

import pytest

from joint.text.en.homographs import load_homographs
from joint.text.en.lexicon import lookup_phonemes
from joint.text.phonemes import PHONEMES, Word, pronounce
from joint.text.sentences import sentences


def get_phonemes(text: str, word: str) -> str:
    return next(" ".join(entry.phonemes) for entry in pronounce(text) if entry.text == word)


def split_sentences(text: str, max_phonemes: int = 200) -> list[str]:
    return [" ".join(word.text for word in sentence) for sentence in sentences(pronounce(text), max_phonemes)]


def test_phoneme_table() -> None:
    assert len(PHONEMES) == 69
    assert list(PHONEMES) == sorted(set(PHONEMES))
    assert all({*first, *second} <= set(PHONEMES) for first, second in load_homographs().values())


def test_words_keep_following_punctuation() -> None:
    assert pronounce("Hi, a!") == [Word("hi", ("HH", "AY1"), ","), Word("a", ("EY1",), "!")]
    assert pronounce("a cat")[0].phonemes == ("AH0",)


@pytest.mark.parametrize("text", ["...", "", "你好", "🎉"])
def test_nothing_to_speak(text: str) -> None:
    assert pronounce(text) == []


def test_lookup_finds_first_and_last_lexicon_entries() -> None:
    assert lookup_phonemes("'bout")
    assert lookup_phonemes("zywicki")
    assert lookup_phonemes("") == lookup_phonemes("zzzzz") == ()


def test_letters_and_words_in_corpus_transcripts() -> None:
    assert [word.text for word in pronounce("ERASE A I M SIX")] == ["erase", "A", "I", "M", "six"]
    assert get_phonemes("A M Y", "A") == "EY1"
    text = "AM I A COW THAT CHEWS THE CUD FOR US"
    assert [word.text for word in pronounce(text)] == text.lower().split()


@pytest.mark.parametrize(
    ("word", "phonemes"),
    [
        ("zorbling", "Z AO1 R B AH0 L IH0 NG"),
        ("quilter's", "K W IH1 L T ER0 Z"),
        ("giraffed", "JH ER0 AE1 F T"),
        ("unzippable", "AH0 N Z IH1 P AH0 B AH0 L"),
        ("moonbridge", "M UW1 N B R IH2 JH"),
    ],
)
def test_out_of_vocabulary_words(word: str, phonemes: str) -> None:
    assert not lookup_phonemes(word)
    assert get_phonemes(word, word) == phonemes


@pytest.mark.parametrize(
    ("word", "text", "phonemes"),
    [
        ("wind", "Wind the clock; the wind is cold.", "W AY1 N D"),
        ("wind", "The wind is cold.", "W IH1 N D"),
        ("read", "I will read it.", "R IY1 D"),
        ("read", "She has never read it.", "R EH1 D"),
        ("read", "I read it yesterday.", "R EH1 D"),
        ("live", "We live here.", "L IH1 V"),
        ("live", "They play live music.", "L AY1 V"),
        ("lives", "Dr. Lee lives on Elm St.", "L IH1 V Z"),
        ("lives", "It saved many lives in town.", "L AY1 V Z"),
        ("lead", "They lead the way.", "L IY1 D"),
        ("lead", "A lead pipe.", "L EH1 D"),
        ("close", "Close the door.", "K L OW1 Z"),
        ("close", "It is close to home.", "K L OW1 S"),
        ("use", "Use a pen.", "Y UW1 Z"),
        ("use", "It is no use.", "Y UW1 S"),
        ("used", "I used to run.", "Y UW1 S T"),
        ("used", "It is used to cut.", "Y UW1 Z D"),
        ("record", "Please record this.", "R IH0 K AO1 R D"),
        ("record", "A world record.", "R EH1 K ER0 D"),
        ("object", "I object.", "AH0 B JH EH1 K T"),
        ("object", "An object.", "AA1 B JH EH0 K T"),
        ("mouth", "Her mouth.", "M AW1 TH"),
    ],
)
def test_homographs(word: str, text: str, phonemes: str) -> None:
    assert get_phonemes(text, word) == phonemes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Psst, pssst", ["P S T", "P S T"]),
        ("Mmm, MMMM", ["M", "M"]),
        ("Tsk tsk", ["T IH1 S K", "T IH1 S K"]),
        ("Shhh, brrr, pfft, hmmm", ["SH", "B ER1", "P F T", "HH M"]),
        ("sooo goood", ["S OW1", "G UH1 D"]),
        ("hectopascals", ["HH EH1 K T OW0 P AE0 S K AE2 L Z"]),
    ],
)
def test_interjections_elongations_and_unit_prefixes(text, expected):
    assert [" ".join(word.phonemes) for word in pronounce(text)] == expected


def test_homograph_is_disambiguated_per_occurrence() -> None:
    words = pronounce("Wind the clock; the wind is cold.")
    assert [word.phonemes[1] for word in words if word.text == "wind"] == ["AY1", "IH1"]


def test_sentences_end_at_marks_but_not_at_abbreviations() -> None:
    assert split_sentences("Dr. Lee lives on Elm St. Is he in? Yes, now") == [
        "doctor lee lives on elm street",
        "is he in",
        "yes now",
    ]


def test_long_sentences_split_at_commas_then_evenly() -> None:
    assert split_sentences("go go, go, go go go", 8) == ["go go go", "go go go"]
    assert split_sentences("go " * 6, 10) == ["go go go", "go go go"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("He walked down to the old harbour but the ferry had already left for the island.", ["harbour"]),
        ("He walked to the harbour but the ferry had already left.", []),
        ("Tea and toast were set out on the long table by the window or not.", []),
    ],
)
def test_phrase_break_requires_long_clause_and_distance_from_its_ends(text: str, expected: list[str]) -> None:
    assert [word.text for word in pronounce(text) if word.mark == ","] == expected


def test_long_text_keeps_every_sentence() -> None:
    assert split_sentences("The old man walked down to the harbour at dawn. " * 500) == (
        ["the old man walked down to the harbour at dawn"] * 500
    )


def test_heavy_packages_are_not_imported() -> None:
    code = (
        "import sys; from joint.text.phonemes import pronounce; pronounce('Zorbling');"
        "assert not {'torch', 'g2p_en', 'nltk'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
