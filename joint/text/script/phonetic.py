"""Convert a respelling, or a phonetic transcription in IPA or ARPAbet, to a model's phonemes."""

import re
import unicodedata

from joint.config import ENGLISH
from joint.errors import JointError
from joint.text.en.lexicon import PHONEMES, Phonemes
from joint.text.language import Language
from joint.text.symbols import Word

ALPHABETS = ("ipa", "x-arpabet", "arpabet", "cmu-arpabet")
_MAX_PHONEMES = 100  # synthesis splits a sentence only between words
# Sounds that English lacks map to the nearest phoneme. A vowel with a digit is reduced, unless marked as stressed.
_IPA_BY_ARPABET = {
    "AA": "ɑ ɒ a", "AE": "æ", "AH": "ʌ", "AH0": "ə ɐ ᵊ", "AO": "ɔ", "AW": "aʊ ɑʊ æʊ au", "AY": "aɪ ɑɪ ʌɪ ai",
    "EH": "ɛ e", "ER": "ɝ ɜ ɜr ɜːr ɝr ɜ˞ ø œ", "ER0": "ɚ ər ə˞ ɚr", "EY": "eɪ ɛɪ ei eː", "IH": "ɪ ɨ ᵻ", "IY": "i",
    "OW": "oʊ əʊ ou o", "OY": "ɔɪ oɪ ɔi", "UH": "ʊ ʏ", "UW": "u ʉ y ɯ",
    "B": "b", "CH": "tʃ ʧ tɕ", "D": "d ɾ", "DH": "ð", "F": "f", "G": "ɡ g ɣ", "HH": "h ɦ", "JH": "dʒ ʤ dʑ",
    "K": "k x χ c q", "L": "l ɫ ɬ", "M": "m ɱ", "N": "n", "NG": "ŋ", "P": "p", "R": "r", "S": "s", "SH": "ʃ ʂ ɕ",
    "T": "t ʔ", "TH": "θ", "V": "v ʋ β", "W": "w ʍ ɥ", "Y": "j", "Z": "z", "ZH": "ʒ ʐ", "N Y": "ɲ", "L Y": "ʎ",
}  # fmt: skip
_ARPABET_BY_IPA = {symbol: phonemes for phonemes, symbols in _IPA_BY_ARPABET.items() for symbol in symbols.split()}
_STRESS_BY_MARK = {"ˈ": "1", "'": "1", "ˌ": "2"}
_IGNORED_SYMBOLS = " .-‿ːˑʰʲʷ˞()"
_VARIANT_SYMBOLS = str.maketrans("ɹɻʁʀ:", "rrrrː")


def parse_phonemes(transcription: str, language: Language, alphabet: str | None = None) -> Phonemes:
    """Return the phonemes of `transcription` in `alphabet`, one of `ALPHABETS`. By default, upper case is ARPAbet.

    For another language than English, `transcription` lists the model's own tokens.
    """
    if alphabet not in (None, *ALPHABETS):
        raise JointError(f"alphabet={alphabet!r} must be one of {', '.join(ALPHABETS)}")
    symbols = transcription.strip("/[] ")
    if language.config.code != ENGLISH:
        phonemes = tuple(symbols.split())
    elif alphabet == "ipa" or not (alphabet or (symbols.isascii() and symbols.isupper())):
        phonemes = _assign_stress(_convert_ipa(symbols))
    else:
        phonemes = _assign_stress(symbols.upper().split())
        if unknown := [phoneme for phoneme in phonemes if phoneme not in PHONEMES]:
            raise JointError(f"{unknown[0]!r} in {transcription!r} is not an ARPAbet phoneme")
    if not 0 < len(phonemes) <= _MAX_PHONEMES:
        raise JointError(f"a pronunciation must have 1 to {_MAX_PHONEMES} phonemes, not {len(phonemes)}")
    return phonemes


def pronounce_respelling(respelling: str, language: Language) -> tuple[Word, ...]:
    """Return the words of `respelling`: ordinary text, in which a word may be written as in "shi-VAWN"."""
    _, text = language.transliterate_parts(["a", respelling])  # as if it followed Latin text, so that none is dropped
    parts = text.split() if language.config.code == ENGLISH else []
    syllabic_words = [_pronounce_syllables(part, language) for part in parts]
    if not any(syllabic_words):
        return tuple(language.pronounce(text))
    word_lists = (words or language.pronounce(part) for part, words in zip(parts, syllabic_words, strict=True))
    return tuple(word for words in word_lists for word in words)


def _pronounce_syllables(text: str, language: Language) -> list[Word]:
    """Return one word for hyphenated syllables with the stressed one in capitals, as in "shi-VAWN", or else []."""
    syllables = text.split("-")
    is_stressed = [syllable.isupper() and len(syllable) > 1 for syllable in syllables]
    if not (any(is_stressed) and any(map(str.islower, syllables)) and all(map(str.isalpha, syllables))):
        return []
    phonemes = [
        phoneme if has_stress else re.sub("[12]", "0", phoneme)
        for syllable, has_stress in zip(syllables, is_stressed, strict=True)
        for word in language.pronounce(syllable.lower())
        for phoneme in word.phonemes
    ]
    return [Word(text, parse_phonemes(" ".join(phonemes), language, "arpabet"), "")]


def _convert_ipa(transcription: str) -> list[str]:
    """Return ARPAbet phonemes. A vowel has a stress digit only if `transcription` marks it, or it is reduced."""
    symbols = unicodedata.normalize("NFD", transcription.replace("ç", "h")).translate(_VARIANT_SYMBOLS)
    symbols = re.sub(r"[\u0300-\u036f]", "", re.sub(r"(.)[\u0329\u030d]", r"ə\1", symbols))  # syllabic consonants
    phonemes, stress = list[str](), ""
    for symbol in re.findall("|".join([*sorted(_ARPABET_BY_IPA, key=len, reverse=True), "."]), symbols):
        if symbol in _STRESS_BY_MARK:
            stress = _STRESS_BY_MARK[symbol]
        elif symbol in _ARPABET_BY_IPA:
            phonemes += _ARPABET_BY_IPA[symbol].split()
            if stress and _is_vowel(phonemes[-1]):
                phonemes[-1], stress = phonemes[-1][:2] + stress, ""
        elif symbol not in _IGNORED_SYMBOLS:
            raise JointError(f"{symbol!r} in {transcription!r} is not a supported IPA symbol")
    return phonemes


def _assign_stress(phonemes: list[str]) -> Phonemes:
    """Give each vowel without a stress digit a 0, except the first if no vowel has primary stress."""
    unmarked = [index for index, phoneme in enumerate(phonemes) if _is_vowel(phoneme) and phoneme.isalpha()]
    has_primary_stress = any(phoneme.endswith("1") for phoneme in phonemes)
    digits = dict.fromkeys(unmarked, "0") | dict.fromkeys(() if has_primary_stress else unmarked[:1], "1")
    return tuple(phoneme + digits.get(index, "") for index, phoneme in enumerate(phonemes))


def _is_vowel(phoneme: str) -> bool:
    return f"{phoneme[:2]}0" in PHONEMES
