"""Spoken language identification over the segments of one recording.

Whisper often takes accented English for the speaker's first language, so where English is plausible, it is decoded
first. From another language, that gives a translation or a transliteration, which fits the CTC head's words less well.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from joint.config import ENGLISH
from joint.decoding.ctc import TimedWord
from joint.decoding.whisper.guard import compute_agreement
from joint.runtime.protocol import FloatArray

# A language's prior is the seconds heard in it so far plus this many, so a short segment follows the earlier ones.
_PRIOR_SECONDS, _MAX_HEARD_SECONDS = 0.2, 20.0
_MIN_ENGLISH_LOG_ODDS = math.log(0.005)
_CLEAR_ENGLISH_FIT, _LOG_PROB_WEIGHT = 0.55, 0.3  # the fit is the agreement plus the weighted mean log-probability
_AGREEMENT_WEIGHT, _NEUTRAL_AGREEMENT, _LOG_ODDS_WEIGHT = 0.5, 0.5, 0.1
_MIN_OTHER_LOG_PROB = -0.8  # at even odds. Speech in loud noise is improbable in any language, and stays English


class DetectedLanguage(NamedTuple):
    """The most probable language's `code`, and the log-odds of English against it."""

    code: str
    english_log_odds: float = -math.inf

    @property
    def may_be_english(self) -> bool:
        """Whether English is worth decoding first."""
        return self.english_log_odds >= _MIN_ENGLISH_LOG_ODDS


class LanguageIdentifier:
    """Tracks which of `languages` a recording has. It may switch between segments."""

    def __init__(self, languages: Sequence[str]) -> None:
        self._languages, self._seconds = languages, np.zeros(len(languages))

    def detect_language(self, log_probs: FloatArray, seconds: float) -> DetectedLanguage:
        """Return the language of the next segment, which lasts `seconds`, from Whisper's `log_probs` [languages]."""
        scores = log_probs + np.log(self._seconds + _PRIOR_SECONDS)
        scores -= scores.max()
        self._seconds = self._seconds + seconds * np.exp(scores) / np.exp(scores).sum()
        self._seconds *= min(1.0, _MAX_HEARD_SECONDS / self._seconds.sum())
        return DetectedLanguage(self._languages[int(scores.argmax())], float(scores[self._languages.index(ENGLISH)]))


def compute_min_other_log_prob(
    words: Sequence[TimedWord], mean_log_prob: float, ctc_words: Sequence[TimedWord], detected: DetectedLanguage
) -> float | None:
    """Return the mean log-probability above which a hypothesis in `detected` replaces the English `words`.

    None means that they fit `ctc_words` so well that the other language need not be decoded.
    """
    agreement = min(compute_agreement(words, ctc_words), compute_agreement(ctc_words, words))
    if agreement + _LOG_PROB_WEIGHT * mean_log_prob >= _CLEAR_ENGLISH_FIT:
        return None
    english_score = max(mean_log_prob + _AGREEMENT_WEIGHT * (agreement - _NEUTRAL_AGREEMENT), _MIN_OTHER_LOG_PROB)
    return english_score + _LOG_ODDS_WEIGHT * detected.english_log_odds if words else -math.inf
