"""The final punctuation of a sentence changes its pitch."""

from itertools import product

import numpy as np
import pytest

from joint.audio.pitch import track_pitch
from joint.tasks.synthesis.intonation import is_yes_no_question

BEGINNINGS = ("You lost", "Did they find", "She really wants", "Can we move", "Is this")
ENDINGS = ("your card", "it", "the tickets", "a bicycle", "the last box", "my umbrella")


def measure_final_pitch(model, text, voice=None):
    f0 = track_pitch(model.speak(text, voice, sample_rate=16_000).samples)
    return np.median(f0[f0 > 0][-5:])


def count_rising_questions(model, texts, voice):
    pitches = [[measure_final_pitch(model, text + mark, voice) for mark in "?."] for text in texts]
    return sum(question > statement * 2 ** (2 / 12) for question, statement in pitches)


def test_each_final_mark_has_its_own_pitch(model):
    contours = [track_pitch(model.speak(f"You lost your card{mark}", sample_rate=16_000).samples) for mark in ".!?"]
    statement, exclamation, question = (f0[f0 > 0] for f0 in contours)
    assert np.log(exclamation).mean() > np.log(1.05 * statement).mean()
    assert np.median(question[-5:]) > 1.1 * max(np.median(statement[-5:]), np.median(exclamation[-5:]))


@pytest.mark.parametrize("text", ["We need a plan", "It was Tuesday", "We need more time"])
def test_question_rises_where_the_statement_ends_in_creak(model, text):
    assert count_rising_questions(model, [text], "af_heart") == 1


@pytest.mark.slow
@pytest.mark.parametrize("voice", ["af_heart", "am_michael", "slt"])
def test_yes_no_questions_end_two_semitones_above_statements(model, voice):
    assert count_rising_questions(model, map(" ".join, product(BEGINNINGS, ENDINGS)), voice) >= 27


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Do you know where it is?", True),
        ("What?", True),
        ("It is ready.", False),
        ("Where's the station?", False),
        ("And in which year?", False),
        ("If it rains, what do we do?", False),
        ("How are you, Anna?", False),
        ("Anna, are you there?", True),
    ],
)
def test_question_type(model, text, expected):
    assert is_yes_no_question(model.language.pronounce(text)) is expected
