"""Pauses and phrase boundaries between timed words, for subtitles and speaker turns."""

from joint.decoding.ctc import Span
from joint.text.sentences import is_closing_punctuation, is_sentence_end

_MIN_PAUSE_SECONDS = 0.6


def is_pause(word: Span, next_word: Span) -> bool:
    """Whether a pause separates `word` from `next_word`. Closing punctuation belongs to the word before it."""
    return next_word.start - word.end >= _MIN_PAUSE_SECONDS and not is_closing_punctuation(next_word.text)


def is_phrase_boundary(word: Span, next_word: Span) -> bool:
    """Whether a pause or a sentence end separates `word` from `next_word`."""
    return is_pause(word, next_word) or is_sentence_end(word.text, next_word.text)
