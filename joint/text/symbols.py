"""The vocabularies of a new English model, and the conversion of words to text encoder tokens."""

import string
from collections.abc import Sequence
from dataclasses import dataclass

from joint.errors import JointError
from joint.text.en.lexicon import PHONEMES

BLANK = "<blank>"
CHARACTERS = (BLANK, " ", "'", *string.ascii_lowercase)

SENTENCE_BOUNDARY, WORD_BOUNDARY, PAUSE = "<edge>", "<gap>", "<pause>"
PAUSE_FRAMES = 7  # minimum duration of a word boundary that is labelled `PAUSE`
SPECIAL_TOKENS = (SENTENCE_BOUNDARY, WORD_BOUNDARY, PAUSE)
TOKENS = (*SPECIAL_TOKENS, *PHONEMES)

_MARKS = (",", ".", "?", "!")
UNKNOWN_MARK_ID, MARK_ID_COUNT = 0, 1 + 2 * len(_MARKS)


@dataclass(frozen=True)
class Word:
    """A spoken word. `mark` is the punctuation after it: "", ",", ".", "?" or "!"."""

    text: str
    phonemes: tuple[str, ...]
    mark: str


def words_to_tokens(words: Sequence[Word], pauses: bool) -> list[str]:
    """Return the phonemes of `words`, with a boundary token between words and one at each end.

    With `pauses`, punctuation gives `PAUSE` instead of `WORD_BOUNDARY`. Training does not use that: most
    transcripts have no punctuation, so it labels pauses from the alignment.
    """
    tokens = [SENTENCE_BOUNDARY]
    for word in words:
        tokens += [*word.phonemes, PAUSE if pauses and word.mark else WORD_BOUNDARY]
    return [*tokens[:-1], SENTENCE_BOUNDARY]


def words_to_mark_ids(words: Sequence[Word]) -> list[int]:
    """Return an id for each token of `words_to_tokens`: the mark that ends its phrase, and if its word is the last.

    A transcript without a final mark counts as unpunctuated, and has only `UNKNOWN_MARK_ID`.
    """
    reversed_ids, phrase_id = [], UNKNOWN_MARK_ID
    for word in reversed(words):
        is_phrase_final = bool(word.mark and words[-1].mark)
        phrase_id = 1 + 2 * _MARKS.index(word.mark) if is_phrase_final else phrase_id
        reversed_ids += [phrase_id + is_phrase_final] * (len(word.phonemes) + 1)
    return [phrase_id, *reversed(reversed_ids)]


def symbols_to_ids(symbols: Sequence[str], table: Sequence[str]) -> list[int]:
    """Return the index of each of `symbols` in the vocabulary `table`. An unknown symbol raises `JointError`."""
    ids = {symbol: index for index, symbol in enumerate(table)}
    if unknown := [symbol for symbol in symbols if symbol not in ids]:
        raise JointError(f"the symbol {unknown[0]!r} is not in this model's vocabulary: its training texts lack it")
    return [ids[symbol] for symbol in symbols]
