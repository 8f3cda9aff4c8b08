"""Inverse text normalisation."""

from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joint.decoding.ctc import TimedWord
from joint.tasks.written import written
from joint.text.en.itn.numbers import NUMBER_WORDS
from joint.text.en.number_words import to_ordinal
from joint.text.transcript import transcript

WRITTEN = {
    # Numbers
    "we sold one thousand two hundred four units": "We sold 1,204 units.",
    "a hundred and five or twelve hundred men": "105 or 1,200 men.",
    "between two thousand and three thousand people": "Between 2,000 and 3,000 people.",
    "two hundred and three hundred": "200 and 300.",
    "three million people and one point five billion": "3 million people and 1.5 billion.",
    "up twelve point five percent to minus three": "Up 12.5% to -3.",
    "five to ten per cent or point five percent": "5 to 10% or 0.5%.",
    "twenty minus twelve": "20 minus 12.",
    "the twenty first and one hundred and twelfth": "The 21st and 112th.",
    "call five five five oh one four two": "Call 555-0142.",
    "the code is four oh seven one": "The code is 4071.",
    # Money
    "it costs twenty five dollars": "It costs $25.",
    "it costs four dollars and fifty cents or three pounds": "It costs $4.50 or £3.",
    "a five dollar bill and a million euros": "A $5 bill and €1 million.",
    "she lost twenty pounds": "She lost 20 pounds.",
    "ninety nine cents": "99 cents.",
    # Ranges
    "five or six dollars": "$5 or $6.",
    "between twenty and twenty five euros": "Between €20 and €25.",
    "five or six percent": "5 or 6%.",
    "one point five to two million people": "1.5 to 2 million people.",
    "five or six pounds of flour": "5 or 6 pounds of flour.",
    "from fifty to two thousand dollars": "From $50 to $2,000.",
    "five thousand or six thousand dollars": "$5,000 or $6,000.",
    "one hundred and five thousand dollars": "$105,000.",
    "it fell from twenty to ten dollars": "It fell from $20 to $10.",
    "i had twelve and twenty dollars": "I had 12 and $20.",
    # Identifiers
    "room one forty two": "Room 142.",
    "flight twelve fifteen leaves from gate b twenty two": "Flight 1215 leaves from gate B 22.",
    "flight k l nine oh five or flight b a two eighty three": "Flight KL 905 or flight BA 283.",
    "take route one twenty eight to room eleven oh four": "Take route 128 to room 1104.",
    "suite twelve hundred": "Suite 1200.",
    "she lives at one forty two main street": "She lives at 142 main street.",
    "sixteen hundred pennsylvania avenue": "1600 pennsylvania avenue.",
    "at one forty two on main street": "At 1:42 on main street.",
    "the train seven thirty p m": "The train 7:30 pm.",
    "number one twenty years ago": "Number one 20 years ago.",
    "two twenty dollar bills": "Two $20 bills.",
    # Dates and times
    "meet at seven oh five p m on march third nineteen ninety eight": "Meet at 7:05 pm on March 3rd, 1998.",
    "at seven thirty or nine o'clock on monday": "At 7:30 or 9 o'clock on Monday.",
    "the fourth of july seventeen seventy six": "The 4th of July, 1776.",
    "in may two thousand and five and in twenty twenty one": "In May 2005 and in 2021.",
    "in ten sixty six and the nineteen eighties": "In 1066 and the 1980s.",
    "wait fifteen twenty minutes": "Wait 15 20 minutes.",
    "a thirty second wait": "A 30 second wait.",
    # Capitals
    "i think i'm with the f b i": "I think I'm with the FBI.",
    "a d n a test for the b b c's plan b": "A DNA test for the BBC's plan B.",
    "in the u s i saw a tv": "In the US I saw a TV.",
    "mister and missus smith met doctor lee": "Mr. and Mrs. Smith met Dr. Lee.",
    "where is my english book": "Where is my English book?",
    "am i a fool": "Am I a fool?",
}
UNCHANGED = [
    "one of them waited a second",
    "no one came first",
    "two or three of the nine",
    "a thousand times and half a million dollars",
    "several hundred and fifty",
    "a tenth of a second",
    "two thirds and one tenth",
    "at one point two men left",
    "you may first march home",
    "the doctor said that a good captain knows",
    "oh oh oh",
    "five or six thousand dollars",
    "twenty to thirty thousand people",
    "between two and three hundred",
    "two hundred to three hundred thousand euros",
    "two or three hundred million",
    "five six thousand",
    "ten to twelve million dollars",
    "two or two point five billion dollars",
    "two or three hundred percent",
    "it was four ninety nine",
    "a dollar for us",
    "你好",
]


def build_timed_words(text):
    return [TimedWord(word, n / 4, n / 4 + 0.2, 1.0) for n, word in enumerate(text.split())]


def to_written_text(text):
    return " ".join(word.text for word in written(build_timed_words(text)))


@pytest.mark.parametrize(("spoken", "expected"), WRITTEN.items())
def test_written_form(spoken, expected):
    assert to_written_text(spoken) == expected


@pytest.mark.parametrize("spoken", UNCHANGED)
def test_non_numeric_uses_of_number_words_are_unchanged(spoken):
    assert to_written_text(spoken) == f"{spoken.capitalize()}."


def test_merged_words_keep_their_span_speaker_and_lowest_confidence():
    rows = [("pay", 0, 0.3, 0.9), ("twenty", 0.4, 0.7, 0.8), ("five", 0.8, 1, 0.4), ("dollars", 1.1, 1.5, 1)]
    assert written([TimedWord(*row, "ada") for row in rows]) == [
        TimedWord("Pay", 0, 0.3, 0.9, "ada"),
        TimedWord("$25.", 0.4, 1.5, 0.4, "ada"),
    ]
    assert written([]) == []


@pytest.mark.parametrize(
    ("first", "second", "pause", "speaker", "expected"),
    [
        ("take twenty", "five are left", 0.1, "a", "Take 25 are left."),
        ("take twenty", "five are left", 1.0, "a", "Take 20. Five are left."),
        ("take twenty", "five are left", 0.1, "b", "Take 20. Five are left."),
        ("open the", "door", 1.0, "a", "Open the door."),
        ("open the", "door", 3.0, "a", "Open the. Door."),
        ("five five five", "oh one four two", 1.0, "a", "555-0142."),
    ],
)
def test_sentences_end_at_pauses_and_changes_of_speaker(first, second, pause, speaker, expected):
    words = [TimedWord(word, 0, 0, 1, "a") for word in first.split()]
    words += [TimedWord(word, pause, pause, 1, speaker) for word in second.split()]
    assert " ".join(word.text for word in written(words)) == expected


def format_long_date(day):
    return f"on {day:%B} {day.day}{to_ordinal(str(day.day))[-2:]}, {day.year}"


COUNTS = st.integers(10, 999_999) | st.integers(10**6, 10**15 - 1).filter(lambda n: n % 10**6)
WRITTEN_EXPRESSIONS = st.one_of(
    COUNTS.map("{:,} units".format),
    COUNTS.map("-{:,} units".format),
    st.builds("{}{:,}".format, st.sampled_from("$€¥₹"), COUNTS),
    st.builds("{}{:,}.{:02}".format, st.sampled_from("$€£"), st.integers(1, 99_999), st.integers(1, 99)),
    st.builds("${}.{} billion".format, st.integers(1, 999), st.integers(1, 9)),
    st.builds("{}.{:03}%".format, st.integers(0, 999), st.integers(0, 999)),
    st.integers(10, 9999).filter(lambda n: n % 100).map(lambda n: f"the {n:,}{to_ordinal(str(n))[-2:]} time"),
    st.integers(1010, 2099).map("in {}".format),
    st.dates(date(1100, 1, 1), date(2099, 12, 31)).map(format_long_date),
    st.builds("{}:{:02} {}m".format, st.integers(1, 12), st.integers(1, 59), st.sampled_from("ap")),
    st.from_regex(r"(?:[2-9][0-9]{2}-)?[2-9][0-9]{2}-[0-9]{3}[1-9]", fullmatch=True),
    st.from_regex(r"the [BCDFGHKLMNPQVWX]{3,5}", fullmatch=True).filter(lambda text: "MM" not in text),
)


@settings(max_examples=300)
@given(WRITTEN_EXPRESSIONS)
def test_normalization_round_trips_through_written_form(expression):
    assert to_written_text(transcript(f"It was {expression} today.")) == f"It was {expression} today."


NON_NUMBER_WORDS = "a i m p s and oh point minus of may first second tenth dollars cents pounds percent doctor mister '"


@settings(max_examples=300)
@given(st.lists(st.sampled_from(sorted(NUMBER_WORDS)) | st.sampled_from(NON_NUMBER_WORDS.split()), min_size=1))
def test_spans_cover_every_word_once_in_order(spoken):
    words = build_timed_words(" ".join(spoken))
    result = written(words)
    covered = [word for span in result for word in words if span.start <= word.start < span.end]
    assert covered == words and all(span.text for span in result)
