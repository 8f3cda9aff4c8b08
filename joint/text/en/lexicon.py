"""The pronunciation lexicon: the first CMUdict pronunciation of each word, and the letter names."""

import zlib
from functools import cache, lru_cache
from pathlib import Path

Phonemes = tuple[str, ...]

_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
PHONEMES: Phonemes = tuple(
    sorted([vowel + stress for vowel in _VOWELS.split() for stress in "012"] + _CONSONANTS.split())
)

_DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@cache
def _load_overrides() -> dict[str, str]:
    """Return the phonemes of words that CMUdict lacks, or whose first pronunciation there is not the usual one."""
    return dict(line.split(" ", 1) for line in (_DATA_DIRECTORY / "overrides.txt").read_text("ascii").splitlines())


@cache
def _load_cmudict() -> bytes:
    """Return sorted `word PHONEMES` lines. Binary search in these bytes is much faster than building a dict."""
    compressed = (_DATA_DIRECTORY / "cmudict.txt.gz").read_bytes()
    return zlib.decompress(compressed, wbits=31)


@lru_cache(maxsize=1 << 15)
def lookup_phonemes(word: str) -> Phonemes:
    """Return the phonemes of the lower-case `word`, or () if it is not in the lexicon."""
    if override := _load_overrides().get(word):
        return tuple(override.split())
    entries, key = _load_cmudict(), word.encode()
    low, high = 0, len(entries)
    while low < high:
        start = entries.rfind(b"\n", 0, (low + high) // 2) + 1
        end = entries.index(b"\n", start)
        entry_word, _, phonemes = entries[start:end].partition(b" ")
        if entry_word == key:
            return tuple(phonemes.decode().split())
        low, high = (end + 1, high) if entry_word < key else (low, start)
    return ()


def pronounce_letters(letters: str) -> Phonemes:
    """Return the phonemes of `letters` when they are pronounced one by one."""
    names = (("EY1",) if letter == "a" else lookup_phonemes(letter) for letter in letters.lower())
    return tuple(phoneme for name in names for phoneme in name)


def find_g2p_en_file(name: str) -> Path:
    """Return the path of the shipped copy of g2p_en's data file `name`."""
    return Path(__file__).parents[1] / "data" / f"g2p_en_{name}"
