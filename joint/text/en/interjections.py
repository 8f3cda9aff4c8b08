"""The pronunciation of interjections, whose letters may be repeated any number of times."""

import re

from joint.text.en.lexicon import Phonemes

_PHONEMES_BY_PATTERN = {
    "ps{2,}t+": "P S T", "ps+h+": "P SH", "pf+t+|pf{2,}": "P F T", "ts+k+": "T IH1 S K", "m{3,}": "M",
    "h+m+": "HH M", "h+m+p+[fh]+": "HH AH1 M F", "m+h+m+": "M HH M", "s+h{2,}|sh": "SH", "s{4,}": "S",
    "z{3,}": "Z", "br{2,}": "B ER1", "gr{2,}": "G ER1", "aw+": "AO1", "e+w+": "IY1 UW0", "a+h+": "AA1",
    "o{2,}h+": "UW1", "oh+": "OW1", "u+h+": "AH1", "u+h*m+": "AH1 M", "u+g+h+": "AH1 G", "a+r+g+h+": "AA1 R G",
}  # fmt: skip
_INTERJECTION = re.compile("|".join(f"({pattern})" for pattern in _PHONEMES_BY_PATTERN))


def pronounce_interjection(word: str) -> Phonemes:
    """Return the phonemes of the lower-case `word` if it is an interjection such as "psst" or "hmmm", or ()."""
    match = _INTERJECTION.fullmatch(word)
    return tuple(list(_PHONEMES_BY_PATTERN.values())[match.lastindex - 1].split()) if match and match.lastindex else ()
