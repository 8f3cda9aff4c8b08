import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from joint.decoding.ctc import TimedWord
from joint.tasks.subtitles import cues, to_srt, to_vtt


def make_words(text, speaker=None, start=0.0):
    """Return one word per 0.2 s; each "|" in `text` adds a gap of 0.4 s."""
    words = []
    for word in text.split():
        if word != "|":
            words.append(TimedWord(word, start, start + 0.15, 1.0, speaker))
        start += 0.4 if word == "|" else 0.2
    return words


def get_cue_texts(words):
    return [" ".join(word.text for word in cue) for cue in cues(words)]


def test_cues_end_at_sentences_pauses_and_speaker_changes():
    words = make_words("Ready? Go on | | now", "a") + make_words("no", "b", start=1.6)
    assert get_cue_texts(words) == ["Ready?", "Go on", "now", "no"]
    assert (cues([]), to_srt([]), to_vtt([])) == ([], "", "WEBVTT\n")


@pytest.mark.parametrize(
    "expected",
    [
        ["Mr. Lee met Dr. Okafor.", "Then J. R. Smith left."],
        ["She lives on Elm St.", "We sold No. 5, e.g. Paris."],
        ["So did I.", "Smith said no.", "Yes"],
        ['He said, "Go."', "“Why?” she asked.", "(Never!)", "Well... maybe."],
        ["你好。", "「好吗？」", "好！", "是"],
        ["„Geh!“", "Am 3. oder 4. nicht."],
        ["« Quoi ? »", "Rien !", "Bon"],
        ["كيف حالك؟", "नमस्ते।", "Hi"],
    ],
)
def test_cues_end_at_sentence_punctuation_but_not_at_abbreviations(expected):
    assert get_cue_texts(make_words(" ".join(expected))) == expected


def test_cue_lasts_a_second_unless_the_next_starts():
    words = [TimedWord("Yes.", 1.0, 1.1), TimedWord("No.", 5.0, 5.1), TimedWord("Maybe.", 5.6, 5.7)]
    assert to_srt(words).splitlines()[1::4] == [
        "00:00:01,000 --> 00:00:02,000",
        "00:00:05,000 --> 00:00:05,600",
        "00:00:05,600 --> 00:00:06,600",
    ]


def test_cues_of_words_without_duration_have_positive_duration():
    words = [TimedWord("Absent.", 1.0, 1.0), TimedWord("Present.", 1.0, 2.0)]
    assert to_vtt(words).splitlines()[2::3] == ["00:00:01.000 --> 00:00:01.001", "00:00:01.001 --> 00:00:02.300"]


def test_long_sentence_splits_at_a_comma():
    first, second = "When the rain had stopped at last,", "we walked along the river to the old stone bridge in town"
    assert get_cue_texts(make_words(f"{first} {second}")) == [first, second]


def test_unspaced_text_wraps_between_words():
    words = [
        TimedWord(text, index / 10, index / 10) for index, text in enumerate([*"好" * 10, "吗，", "OK", *"好" * 11])
    ]
    assert to_srt(words).splitlines()[2:] == ["好" * 10 + "吗，", "OK" + "好" * 11]


def test_long_sentence_splits_at_the_widest_gap_into_balanced_lines():
    first, second = ("when the rain had stopped at last", "we walked along the river to the old stone bridge in town")
    words = make_words(f"{first} | {second}")
    assert get_cue_texts(words) == [first, second]
    assert to_srt(words).endswith("\nwe walked along the river to\nthe old stone bridge in town\n")


def test_cues_include_speaker_names():
    words = make_words("Hello.", "Zoë") + make_words("Hi.", "Bo", start=1)
    assert to_srt(words).splitlines()[2::4] == ["Zoë: Hello.", "Bo: Hi."]
    assert to_vtt(words).splitlines()[3::3] == ["<v Zoë>Hello.", "<v Bo>Hi."]


def test_markup_in_speaker_names_is_escaped():
    words = make_words("a<b", "<i>R&D\n\n{\\an8} -->")
    assert to_srt(words).splitlines()[2:] == ["＜i＞R&D ｛＼an8｝ --＞: a＜b"]
    ((name, text),) = [re.fullmatch("<v ([^<>]*)>([^<>]*)", line).groups() for line in to_vtt(words).splitlines()[3:]]
    assert (html.unescape(name), html.unescape(text)) == ("<i>R&D {\\an8} -->", "a<b")


@given(
    st.lists(st.tuples(st.integers(1, 20), st.floats(0, 0.7)), min_size=30, max_size=90),
    st.none() | st.text("n ", max_size=80),
)
def test_cues_cover_all_words_within_limits_without_overlap(lengths_and_gaps, speaker):
    words, time_seconds = [], 0.0
    for length, gap in lengths_and_gaps:
        words.append(
            TimedWord("w" * length, time_seconds + gap, time_seconds := time_seconds + gap + 0.2, 1.0, speaker)
        )
    assert [word for cue in cues(words) for word in cue] == words
    assert all(cue[-1].end - cue[0].start <= 6 for cue in cues(words))
    blocks = [block.splitlines() for block in to_srt(words).split("\n\n")]
    assert all(1 <= len(lines) <= 2 and max(map(len, lines)) <= 42 for _, _, *lines in blocks)
    times = [time for block in blocks for time in block[1].split(" --> ")]
    assert times == sorted(times)
