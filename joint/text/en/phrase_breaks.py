"""Phrase break prediction for long clauses without punctuation."""

from collections.abc import Sequence

# Clause-initial words, by decreasing probability of following a pause in read speech.
_CONNECTIVES = (
    *("but", "nor", "and", "while", "whose", "who", "when", "because", "though", "although", "where"),
    *("which", "or", "if", "until", "unless", "whom", "without", "after", "so", "as"),
)
_RANK = {word: rank for rank, word in enumerate(_CONNECTIVES)}
_MAX_PHRASE_WORDS, _MIN_PHRASE_WORDS = 12, 5


def find_phrase_breaks(clause: Sequence[str]) -> set[int]:
    """Return the indices of the words in `clause` that a pause follows."""
    breaks, start = set(), 0
    while len(clause) - start > _MAX_PHRASE_WORDS:
        window = range(start + _MIN_PHRASE_WORDS, min(start + _MAX_PHRASE_WORDS, len(clause) - _MIN_PHRASE_WORDS) + 1)
        if candidates := [index for index in window if clause[index] in _RANK]:
            start = min(candidates, key=lambda index: (_RANK[clause[index]], -index))
            breaks.add(start - 1)
        else:
            start += 1
    return breaks
