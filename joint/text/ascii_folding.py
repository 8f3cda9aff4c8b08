"""Fold Unicode text to ASCII and the few non-ASCII symbols that have a spoken form."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

from joint.text.en.lexicon import lookup_phonemes
from joint.text.scripts import HAN

_SPOKEN_SYMBOLS = "£€¥₹₩₽¢°μΩ×÷±≠≤≥≈§"
_CHARACTERS_BY_REPLACEMENT = {
    "'": "‘’‚‛ʼʻ′´",
    '"': "“”„‟«»″",
    "-": "‐‑‒–−",
    " -- ": "—―→⇒",
    "\n": "\r\v\f\x85\u2028",
    "\n\n": "\u2029",
    "* ": "•◦▪‣●",
    ". ": "。",
    ", ": "、",
    "": "`\xad\u200c\u200d\u2060\ufeff",
    " number ": "№",
    " copyright ": "©",
    "°": "º˚",
    "/": "⁄∕",
    "°C": "℃",
    "°F": "℉",
    "×": "⋅∙",
    " square root of ": "√",
    " infinity ": "∞",
    " the sum of ": "∑",
    " the integral of ": "∫",
    " delta ": "∆",
    " in ": "∈",
    " per mille ": "‰",
}
_REPLACEMENTS = {character: text for text, group in _CHARACTERS_BY_REPLACEMENT.items() for character in group}
_GREEK = "\u0370-\u03ff\u1f00-\u1fff"
_GREEK_SYMBOL = rf"(?<![{_GREEK}])(?<![{_GREEK}]{{2}} )[Α-Ψα-λν-ω](?![{_GREEK}]| [{_GREEK}]{{2}})"  # not in Greek text
# Letters and marks of scripts other than Latin and Han.
_FOREIGN_LETTER = (
    "\u0370-\u1cff\u1f00-\u1fff\u2c00-\u2dff\u3041-\u31ff\ua000-\ud7ff\ufb13-\ufdff\ufe70-\ufefc\uff66-\uffdc"
)
_IMPLICIT_VOWEL_SCRIPTS = ("\u0590", "\u0dff")  # from Hebrew and Arabic to the Indic scripts


def fold_to_ascii(text: str) -> str:
    """Remove accents and emoji from `text`, and backticks, which `flag_letters` reserves.

    Other scripts are transliterated if `text` also has Latin letters or digits, and are otherwise removed.
    """
    text = decode_escapes(text.replace("\r\n", "\n"))
    if text.isascii():
        return _fold_characters(text)
    text = text.replace("\xad\n", "")
    text = re.sub(r"[\u3380-\u33df]", _expand_unit_character, text)
    text = re.sub(r"(?<=\d)[\u2009\u202f](?=\d{3}\b)", ",", text)
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub(r"(?<=\d)(?=[⁻⁰¹²³⁴-⁹])|(?<=[a-z])(?=[²³])", "^", text)
    text = re.sub(r"(?<=\w) − (?=\w)", " minus ", text)
    text = re.sub(r"(?<=, )(?:([✅✓✔])|[❌✗✘])\ufe0f?(?=,| \.|$)", lambda match: "yes" if match[1] else "no", text)
    text = re.sub(r"(?<=\d) ?[Å\u212b]\b", " angstroms", text)
    text = re.sub(_GREEK_SYMBOL, _name_greek_letter, text)
    return _fold_characters(_transliterate(text) if _has_latin_text(text) else re.sub(f"[{_GREEK}]{{2,}}", " ", text))


def _has_latin_text(text: str) -> bool:
    """Whether `text` has a Latin letter or a digit."""
    return bool(re.search(r"[A-Za-z\d]", unicodedata.normalize("NFKD", text)))


def transliterate_parts(parts: Iterable[str]) -> Iterator[str]:
    """Yield the `parts` of one text, and romanise those without Latin text unless all of them lack it.

    `fold_to_ascii` then keeps the same words of the separate parts as of the whole text.
    """
    iterator, leading_parts = iter(parts), list[str]()
    for part in iterator:
        leading_parts.append(part)
        if _has_latin_text(part):
            for text in chain(leading_parts, iterator):
                yield text if _has_latin_text(text) else _transliterate(text)
            return
    yield from leading_parts


def _transliterate(text: str) -> str:
    """Romanise the words of `text` that are in other scripts than Latin. The unit symbols μ and Ω are kept."""
    if text.isascii():
        return text
    return re.sub(rf"(?!(?:μ|μ?Ω)(?![{_GREEK}]))(?:([{HAN}]+)|((?:(?!\d)[{_FOREIGN_LETTER}])+))", _romanize, text)


def _romanize(match: re.Match[str]) -> str:
    from anyascii import anyascii

    if match[1]:
        from pypinyin import lazy_pinyin

        syllables = [anyascii(syllable.replace("v", "u")) for syllable in lazy_pinyin(match[1])]
        name = "".join(syllables)  # such as "beijing"; a shorter one may be an unrelated English word
        return f" {name if len(name) > 5 and lookup_phonemes(name) else ' '.join(syllables)} "
    word, follows_consonant = "", False
    for character in unicodedata.normalize("NFKC", match[2]):
        letters = re.sub("[`']", "", anyascii(character).lower())
        is_letter = character.isalpha() and _IMPLICIT_VOWEL_SCRIPTS[0] <= character <= _IMPLICIT_VOWEL_SCRIPTS[1]
        is_consonant = is_letter and bool(re.fullmatch("[^aeiouy]+", letters))
        word += "a" * (follows_consonant and is_consonant) + letters
        follows_consonant = is_consonant
    return f" {word} "


def _fold_characters(text: str) -> str:
    return re.sub(r"[^\n -_a-~]", lambda match: _fold_character(match[0]), text)


def decode_escapes(text: str) -> str:
    """Decode the HTML entities in `text`, and remove its ANSI escape sequences."""
    text = re.sub(r"&#?\w{2,8};", lambda match: html.unescape(match[0]), text)
    return re.sub(r"\x1b\[[\d;?]{0,40}[A-Za-z]", "", text)


def _expand_unit_character(match: re.Match[str]) -> str:
    """Expand a single-character unit, such as ㎏ or ㎡."""
    return re.sub(r"(?=\d)", "^", unicodedata.normalize("NFKC", match[0]))


def _name_greek_letter(match: re.Match[str]) -> str:
    return f" {unicodedata.name(match[0]).split()[-1].lower().replace('lamda', 'lambda')} "


@lru_cache(maxsize=4096)
def _fold_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if character in _SPOKEN_SYMBOLS or " " <= character <= "~":
        return character
    category = unicodedata.category(character)
    if category == "Mn":
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(character))
    parts = unicodedata.normalize("NFKD", character)
    if parts == character and category in ("Ll", "Lu") and character < "\u0370":  # such as ß, ø and ł
        from anyascii import anyascii

        return anyascii(character)
    if category == "So" or parts == character:
        return " "
    return "".join(map(_fold_character, parts))
