"""Word pronunciation: the lexicon, and for out-of-vocabulary words affix rules, compound splitting or neural G2P."""

import re
from collections.abc import Iterator
from functools import lru_cache

from joint.text.en.interjections import pronounce_interjection
from joint.text.en.lexicon import Phonemes, lookup_phonemes, pronounce_letters

_MAX_NEURAL_LETTERS = 16
_INFLECTIONS = {"s": ("Z", "S", {"S", "Z", "SH", "ZH", "CH", "JH"}), "d": ("D", "T", {"T", "D"})}
_VOICELESS = {"P", "T", "K", "F", "TH", "S", "SH", "CH"}
_CLITICS = {"'ll": "AH0 L", "'ve": "AH0 V", "'re": "ER0", "'st": "S T"}
_SUFFIXES = {
    "ing": "IH0 NG", "er": "ER0", "est": "AH0 S T", "eth": "AH0 TH", "ly": "L IY0", "ness": "N AH0 S",
    "less": "L AH0 S", "ful": "F AH0 L", "ment": "M AH0 N T", "ish": "IH0 SH", "able": "AH0 B AH0 L",
}  # fmt: skip
_PREFIXES = {
    "un": "AH0 N", "re": "R IY0", "dis": "D IH0 S", "mis": "M IH0 S", "non": "N AA2 N", "pre": "P R IY0",
    "sub": "S AH2 B", "out": "AW2 T", "over": "OW2 V ER0", "under": "AH2 N D ER0", "anti": "AE2 N T IY0",
    "multi": "M AH2 L T IY0",
}  # fmt: skip
_SI_PREFIXES = {
    "pico": "P IY1 K OW0", "nano": "N AE1 N OW0", "micro": "M AY1 K R OW0", "milli": "M IH1 L IH0",
    "centi": "S EH1 N T IH0", "deci": "D EH1 S IH0", "hecto": "HH EH1 K T OW0", "kilo": "K IH1 L AH0",
    "mega": "M EH1 G AH0", "giga": "G IH1 G AH0", "tera": "T EH1 R AH0", "peta": "P EH1 T AH0",
}  # fmt: skip


@lru_cache(maxsize=1 << 14)
def pronounce_word(word: str) -> Phonemes:
    """Return at least one phoneme for `word`: a to z with inner apostrophes, or a capital with an optional `'s`."""
    if word.isupper() and len(word) == 1:
        return pronounce_letters(word)
    if phonemes := pronounce_interjection(word) or lookup_phonemes(word):
        return phonemes
    if word.endswith(("'s", "'d")):
        return append_inflection(pronounce_word(word[:-2]), word[-1])
    if word[-3:] in _CLITICS:
        return (*pronounce_word(word[:-3]), *_CLITICS[word[-3:]].split())
    word = word.lower().replace("'", "")
    # Elongated spellings: "goood" is "good", but "sooo" is "so" and "niiice" is "nice".
    spellings = word, re.sub(r"([eo])\1{2,}(?=.)|(?<=^t)(o)o{2,}", r"\1\1\2\2", word), re.sub(r"(.)\1{2,}", r"\1", word)
    known = next(filter(None, map(_pronounce_affixed, dict.fromkeys(spellings))), ())
    return known or _pronounce_compound(word) or _predict_word(word)


def join_hyphenated_lines(text: str) -> str:
    """Rejoin the words of `text` that are hyphenated at a line break. A compound of two words keeps its hyphen."""
    return re.sub(r"(?<![A-Za-z])([A-Za-z]*+)(?<=\w)-\n *(?=([A-Za-z]*))", _join_hyphenated_word, text)


def _join_hyphenated_word(match: re.Match[str]) -> str:
    head, tail = match[1].lower(), match[2].lower()
    if not head or not tail or (match[2][0].isupper() and not match[1].isupper()):
        return f"{match[1]}-"
    is_compound = _pronounce_affixed(head) and _pronounce_affixed(tail) and not _pronounce_affixed(head + tail)
    return match[1] + ("-" if is_compound else "")


def append_inflection(stem: Phonemes, letter: str) -> Phonemes:
    """Append the allomorph of the suffix -s or -ed, selected by its last `letter`, that suits `stem`."""
    voiced, voiceless, similar_consonants = _INFLECTIONS[letter]
    if stem[-1] in similar_consonants:
        return (*stem, "IH0", voiced)
    return (*stem, voiceless if stem[-1] in _VOICELESS else voiced)


def _generate_stems(word: str, suffix: str) -> Iterator[str]:
    """Yield the possible spellings of `word` without `suffix`, most probable first."""
    stem = word.removesuffix(suffix)
    if stem == word or len(stem) < 3:
        return
    if stem.endswith("i"):
        yield stem[:-1] + "y"
    if suffix[0] in "aei" and re.search(r"(?:[aeiou][^aeiouwxy]|[^l]l|[cgv]|[^s]s)$", stem):
        yield stem + "e"
    yield stem
    if suffix[0] in "aei" and stem[-1] == stem[-2]:
        yield stem[:-1]
        yield stem + "e"


def _pronounce_affixed(word: str, depth: int = 2) -> Phonemes:
    """Return the phonemes of `word` as a lexicon entry with up to `depth` affixes, or ()."""
    if (phonemes := lookup_phonemes(word)) or depth == 0:
        return phonemes
    for suffix in ("s", "es", "ed", *_SUFFIXES):
        if suffix in ("s", "es") and word.endswith("ss"):
            continue
        for spelling in _generate_stems(word, suffix):
            if stem := _pronounce_affixed(spelling, depth - 1 if len(spelling) > 5 else 0):
                if suffix in _SUFFIXES:
                    ending = _SUFFIXES[suffix].split()
                    return (*stem, *ending[stem[-1] == ending[0] == "L" :])
                return append_inflection(stem, suffix[-1])
    for prefix, prefix_phonemes in _SI_PREFIXES.items():
        if word.startswith(prefix) and len(word) > len(prefix) + 2 and (stem := lookup_phonemes(word[len(prefix) :])):
            return (*prefix_phonemes.split(), *(phoneme.replace("1", "2") for phoneme in stem))
    for prefix, prefix_phonemes in _PREFIXES.items():
        rest = word.removeprefix(prefix)
        if rest != word and len(rest) > 4 and (stem := _pronounce_affixed(rest, depth - 1)):
            return (*prefix_phonemes.split(), *stem)
    return ()


def _pronounce_compound(word: str) -> Phonemes:
    """Split `word` as evenly as possible into two lexicon entries of at least four letters, and stress the first."""
    for split in sorted(range(4, len(word) - 3), key=lambda split: abs(2 * split - len(word))):
        if (first := lookup_phonemes(word[:split])) and (second := lookup_phonemes(word[split:])):
            return first + tuple(phoneme.replace("1", "2") for phoneme in second)
    return ()


def _predict_word(word: str) -> Phonemes:
    from joint.text.en.neural_g2p import predict_phonemes  # NumPy loads only for the first unknown word

    if len(word) > _MAX_NEURAL_LETTERS:
        return _predict_word(word[: len(word) // 2]) + _predict_word(word[len(word) // 2 :])
    phonemes = predict_phonemes(re.sub(r"(.)\1{2,}", r"\1\1", word))
    return phonemes if any(phoneme[-1].isdigit() for phoneme in phonemes) else pronounce_letters(word)
