"""English question and exclamation contours, by rule: the voices' training speech rarely rises in a question."""

import re
from collections.abc import Sequence

import numpy as np

from joint.audio.pitch import F0_MAX_HZ, F0_MIN_HZ
from joint.config import FRAME_RATE
from joint.runtime.protocol import BoolArray, FloatArray, IntArray
from joint.text.sentences import split_between
from joint.text.symbols import Word

_QUESTION_WORDS = {"what", "when", "where", "which", "who", "whom", "whose", "why", "how"}
_LEADING_WORDS = {"and", "but", "so", "then", "well", "now", "to", "for", "from", "in", "on", "at", "with", "by"}
_SONORANT = re.compile(r"[A-Z]+\d|[LMNR]|NG")  # a vowel has a stress digit
_RISE_SEMITONES = (-1.0, 7.0)  # at the start and the end of a rise, relative to the sentence's median
_MIN_RISE_FRAMES, _TRANSITION_FRAMES = FRAME_RATE // 5, FRAME_RATE // 8
_FADE_FRAMES = FRAME_RATE // 10  # the last voiced frames are too weak to carry the peak
_RAISED_SEMITONES = {"?": 1.0, "!": 2.0}  # of a whole sentence that keeps its final fall


def apply_intonation(
    f0: FloatArray, voiced: BoolArray, words: Sequence[Word], word_frames: IntArray, frame_tokens: Sequence[str]
) -> tuple[FloatArray, BoolArray]:
    """Adapt a statement's `f0` in Hz and `voiced` to the last mark of `words`, which are at `word_frames` [words, 2].

    `f0`, `voiced` and `frame_tokens` are [frames].
    """
    (start, end), last_word = word_frames[-1], words[-1]
    if not (is_yes_no_question(words) and voiced[:end].any()):
        return (f0 * np.float32(2 ** (_RAISED_SEMITONES.get(last_word.mark, 0) / 12))).clip(max=F0_MAX_HZ), voiced
    # A statement often ends in creak, which is predicted as unvoiced and cannot carry a rise.
    voiced = voiced.copy()
    voiced[start:end] |= np.array([_SONORANT.fullmatch(token) for token in frame_tokens[start:end]], bool)
    # The rise runs from the last word's stressed vowel to shortly before the last voiced frame.
    stress_index = max((index for index, name in enumerate(last_word.phonemes) if name.endswith("1")), default=0)
    rise_end = np.flatnonzero(voiced[:end])[-1] - _FADE_FRAMES
    rise_start = min(start + (end - start) * stress_index / len(last_word.phonemes), rise_end - _MIN_RISE_FRAMES)
    frames = np.arange(len(f0))
    rise = np.median(f0[voiced]) * 2 ** (np.interp(frames, [rise_start, rise_end], _RISE_SEMITONES) / 12)
    weights = np.interp(frames, [rise_start - _TRANSITION_FRAMES, rise_start], [0, 1])
    return (f0 * (rise / f0) ** weights).clip(F0_MIN_HZ, F0_MAX_HZ).astype(np.float32), voiced


def is_yes_no_question(words: Sequence[Word]) -> bool:
    """Whether `words` end in a question mark, and neither their first nor last clause starts with a question word."""
    clauses = split_between(words, lambda word, _: word.mark == ",")
    stems = ([word.text.lower().partition("'")[0] for word in clause] for clause in (clauses[0], clauses[-1]))
    first_stems = {next((stem for stem in clause if stem not in _LEADING_WORDS), "") for clause in stems}
    return words[-1].mark == "?" and (len(words) == 1 or not first_stems & _QUESTION_WORDS)
