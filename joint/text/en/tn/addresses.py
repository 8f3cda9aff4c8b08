"""Normalisation rules for URLs, e-mail addresses, paths and command-line options."""

import re

from joint.text.en.lexicon import lookup_phonemes
from joint.text.en.number_words import spell_digits, to_cardinal
from joint.text.en.spelling import flag_letters
from joint.text.rules import Match, Rule

_SYMBOL_NAMES = {
    ".": "dot", "/": "slash", "@": "at", "-": "dash", "_": "underscore", ":": "colon", "?": "question mark",
    "=": "equals", "&": "and", "#": "hash", "%": "percent", "+": "plus", "~": "tilde", "\\": "backslash",
}  # fmt: skip
_SUFFIXES = """com org net edu gov io ai co dev app info uk us de fr ca au eu txt pdf doc docx csv json yaml
    toml html xml md py js sh exe zip png jpg gif wav flac mp3 mp4 yml ts tsx jsx rs cpp css svg cfg ini log srt"""
_SUFFIX = "|".join(_SUFFIXES.split())
_SPELLED = ("www", "edu", "io", "ai", "uk", "us", "de", "ca", "au", "eu", "py", "sh", "api", "url", "id", "etc", "usr")
_NAME = r"(?<![\w.+%-])[\w+%-][\w.+%-]{0,99}"
_PATH = r"[^\s<>\"()\[\]|]*[\w/]"


def _verbalize_address(match: Match) -> str:
    address = re.sub(r"^https?://", "", match[0].lower()).rstrip("/")
    return f" {' '.join(map(_verbalize_part, re.findall(r'[a-z]+|[0-9]+|.', address)))} "


def _verbalize_part(part: str) -> str:
    if part.isdigit():
        return to_cardinal(part) if len(part) < 3 and part[0] != "0" else spell_digits(part)
    if not part.isalpha():
        return _SYMBOL_NAMES.get(part, "")
    is_spelled = len(part) == 1 or part in _SPELLED or (len(part) < 4 and not lookup_phonemes(part))
    return flag_letters(part) if is_spelled else part


RULES: list[Rule] = [
    (rf"(?i:\b(?:(?:https?|ftp)://|www\.))(?=\w){_PATH}", _verbalize_address),
    (rf"{_NAME}@[\w-]{{1,63}}(?:\.[\w-]{{1,63}}){{1,8}}", _verbalize_address),
    (r"(?<![^\s(\"'=])(?:~|\.{1,2})?/(?=\.?[A-Za-z]{2})[\w./-]{0,200}\w", _verbalize_address),
    (r"\b[A-Z]:\\[\w.\\-]{0,200}\w", _verbalize_address),
    (rf"(?<![\w./-])(?:[\w.-]{{1,60}}/){{1,10}}[\w-]{{1,60}}\.(?:{_SUFFIX})\b", _verbalize_address),
    (r"(?<![^\s(])\.(?=[a-z]{2}|NET\b)", " dot "),
    (r"(?<![^\s(\[])(?:--(?=[a-z]{2})|-(?=[A-Za-z]\b(?![-'])))", lambda match: " dash " * len(match[0])),
    (rf"{_NAME}\.(?:{_SUFFIX}|COM|ORG|NET)\b(?:/(?=\w){_PATH})?", _verbalize_address),
]
