"""The readings of SSML's `say-as` element, after the W3C note "SSML 1.0 say-as attribute values"."""

import re
import unicodedata
from functools import cache, partial

from joint.config import ENGLISH
from joint.errors import JointError
from joint.text.en.number_words import NUMBER, spell_digits, to_cardinal, to_fraction, to_ordinal, to_year
from joint.text.language import Language
from joint.text.script.phonetic import pronounce_respelling
from joint.text.symbols import Word

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DATE_FORMATS = ("mdy", "dmy", "ymd", "md", "dm", "ym", "my", "d", "m", "y")
_CHARACTER_NAMES = {".": "dot", "-": "dash", "_": "underscore", "/": "slash", "#": "hash", "*": "star"}
_ROMAN_NUMERAL = re.compile(r"(?=.)M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})")
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}


def pronounce_as(text: str, interpret_as: str, format: str, language: Language) -> tuple[Word, ...] | None:
    """Return the words of `text` read as the type `interpret_as`, or None if it is to be read as ordinary text.

    As the specification requires, that is so for an unknown type and for a `text` that is not of the type.
    """
    is_english = language.config.code == ENGLISH
    if interpret_as in ("expletive", "bleep"):
        raise JointError(f'interpret-as={interpret_as!r} is not supported: use <prosody volume="silent">')
    if interpret_as in ("characters", "spell-out", "verbatim", "letters"):
        names = (_name_character(character) if is_english else character for character in "".join(text.split()))
        pronounce_name = cache(partial(pronounce_respelling, language=language))
        return tuple(word for name in names for word in pronounce_name(name)) or None
    spoken = _verbalize(text.strip(), interpret_as, format) if is_english else None
    return tuple(language.pronounce(spoken)) if spoken else None


def _name_character(character: str) -> str:
    if character.isalnum():
        return character.upper()
    return _CHARACTER_NAMES.get(character) or unicodedata.name(character, "").lower()


def _verbalize(text: str, interpret_as: str, format: str) -> str | None:
    match interpret_as, format:
        case ("digits" | "number_digit", _) | ("number", "digits") if text.replace(" ", "").isdecimal():
            return spell_digits(text)
        case ("ordinal", _) | ("number", "ordinal"):
            number = re.fullmatch(r"(\d[\d,]*)(?:st|nd|rd|th|\.)?", _convert_roman_numeral(text))
            return to_ordinal(number[1]) if number else None
        case ("telephone", _) | ("number", "telephone") if re.fullmatch(r"\+?[\d\s().-]*\d", text):
            return "plus " * text.startswith("+") + ", ".join(map(spell_digits, re.findall(r"\d+", text)))
        case ("cardinal" | "number", _):
            text = text.translate(str.maketrans(",.", ".,")) if format == "," else text  # the decimal separator
            number = re.fullmatch(f"([-−+]?)({NUMBER})", _convert_roman_numeral(text))
            return {"": "", "+": "plus "}.get(number[1], "minus ") + to_cardinal(number[2]) if number else None
        case ("fraction", _) if fraction := re.fullmatch(r"(?:(\d+)[+ ])?(\d+)/(\d+)", text):
            return (f"{to_cardinal(fraction[1])} and " if fraction[1] else "") + to_fraction(fraction[2], fraction[3])
        case ("date", _):
            return _verbalize_date(text, format)
        case ("time", _) if time := re.fullmatch(r"(?i)(\d\d?)[.:]?([0-5]\d)(?:[.:]([0-5]\d))? ?([ap]\.?m?\.?)?", text):
            clock = ":".join(filter(None, time.groups()[:3]))
            return f"{clock} {time[4][0].upper()}M" if time[4] else clock
    return None


def _convert_roman_numeral(text: str) -> str:
    """Return `text` in digits if it is a Roman numeral, and otherwise unchanged."""
    if not _ROMAN_NUMERAL.fullmatch(text.upper()):
        return text
    values = [_ROMAN_VALUES[letter] for letter in text.upper()]
    return str(sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True)))


def _verbalize_date(text: str, format: str) -> str | None:
    """`format` is the order of the fields, such as "dmy" or "dd-mm-yyyy". By default, a year of four digits sets it."""
    if compact := re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        text = "-".join(compact.groups())
    fields = re.split(r"[-/. ]", text)
    default_order = "ymd" if len(fields[0]) == 4 else "my" if len(fields[-1]) == 4 and len(fields) < 3 else "mdy"
    order = "".join(dict.fromkeys(re.findall("[dmy]", format.lower()))) or default_order[: len(fields)]
    if order not in _DATE_FORMATS or len(order) != len(fields) or not all(re.fullmatch(r"\d{1,4}", f) for f in fields):
        return None
    date = dict(zip(order, fields, strict=True))
    if not (1 <= int(date.get("m", 1)) <= 12 and 1 <= int(date.get("d", 1)) <= 31):
        return None
    month = _MONTHS[int(date["m"]) - 1] if "m" in date else ""
    day = to_ordinal(date["d"]) if "d" in date else ""
    return f"{month} {day} {to_year(date['y'].zfill(2)) if 'y' in date else ''}"
