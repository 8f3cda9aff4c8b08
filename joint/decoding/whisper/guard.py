"""Checks of a Whisper hypothesis against the CTC head, which cannot write text that the audio lacks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from joint.decoding.ctc import TimedWord
from joint.decoding.whisper.timing import spell_word

_MIN_CHARACTERS_PER_TOKEN, _MAX_EXTRA_TOKENS = 1.8, 8  # English has about 4 characters per token
_MAX_TOKENS_PER_SECOND = 24  # in scripts that take several tokens for a character
# Sentences reach the first; coughs, animals and music do not, and nor do most isolated words.
_CERTAIN_VAD_PROBABILITY, _MAX_NO_SPEECH_PROBABILITY = 0.997, 0.5
_MIN_LOG_PROB, _MIN_CONFIDENT_LOG_PROB = -2.0, -1.0
_MIN_AGREEMENT, _MIN_UNCERTAIN_AGREEMENT, _MIN_CTC_CHARACTERS = 0.45, 0.6, 3
_LIKELY_VAD_PROBABILITY = 0.97  # short sentences in loud noise reach it, and the CTC head misspells them
_MIN_SKIPPED_CHARACTERS = 14
_GAP_MARGIN_SECONDS = 0.1


class SpeechEvidence(NamedTuple):
    """What the models say about one segment."""

    is_english: bool  # so that the CTC head can read it
    vad_probability: float
    no_speech_probability: float  # Whisper's
    mean_log_prob: float  # of Whisper's tokens
    is_uncertain: bool = False  # see `Segment`


def compute_max_length(ctc_words: Sequence[TimedWord] | None, seconds: float) -> int:
    """Return the most tokens that `seconds` of audio can hold, given its `ctc_words` if it is English."""
    if ctc_words is None:
        return int(seconds * _MAX_TOKENS_PER_SECOND) + _MAX_EXTRA_TOKENS
    return int(sum(len(word.text) + 1 for word in ctc_words) / _MIN_CHARACTERS_PER_TOKEN) + _MAX_EXTRA_TOKENS


def compute_agreement(words: Sequence[TimedWord], ctc_words: Sequence[TimedWord]) -> float:
    """Return the ratio of the letters of `words` that `ctc_words` match, in an edit-distance alignment."""
    letters = "".join(spell_word(word.text) for word in words).replace(" ", "")
    blocks = Levenshtein.opcodes(letters, "".join(word.text for word in ctc_words)).as_matching_blocks()
    return sum(block.size for block in blocks) / max(len(letters), 1)


def is_hallucination(words: Sequence[TimedWord], ctc_words: Sequence[TimedWord], evidence: SpeechEvidence) -> bool:
    """Whether `words` were written for audio without speech. In any language, speech gives some `ctc_words`."""
    is_certain = evidence.vad_probability >= _CERTAIN_VAD_PROBABILITY
    is_doubted = evidence.no_speech_probability > _MAX_NO_SPEECH_PROBABILITY
    is_confident = evidence.mean_log_prob >= _MIN_CONFIDENT_LOG_PROB
    if is_certain and not is_doubted:
        return evidence.is_english and not ctc_words
    if evidence.mean_log_prob < _MIN_LOG_PROB or (is_doubted and not (is_certain and is_confident)):
        return True
    if evidence.is_uncertain:
        return not evidence.is_english or compute_agreement(words, ctc_words) < _MIN_UNCERTAIN_AGREEMENT
    if evidence.is_english:
        if compute_agreement(words, ctc_words) >= _MIN_AGREEMENT:
            return False
        if is_doubted or not is_confident or evidence.vad_probability < _LIKELY_VAD_PROBABILITY:
            return True
    character_count, ctc_character_count = (sum(len(word.text) for word in row) for row in (words, ctc_words))
    return ctc_character_count < max(_MIN_CTC_CHARACTERS, _MIN_AGREEMENT * character_count)


def find_skipped_spans(
    words: Sequence[TimedWord], ctc_words: Sequence[TimedWord], seconds: float
) -> Iterator[tuple[float, float]]:
    """Yield the start and end of each gap in `words`, within `seconds` of audio, that holds several `ctc_words`."""
    for start, end in zip([0.0, *(x.end for x in words)], [*(x.start for x in words), seconds], strict=True):
        if sum(len(x.text) for x in ctc_words if start <= x.start and x.end <= end) >= _MIN_SKIPPED_CHARACTERS:
            yield start and start + _GAP_MARGIN_SECONDS, end if end == seconds else end - _GAP_MARGIN_SECONDS
