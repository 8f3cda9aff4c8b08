"""Normalisation rules for phone numbers, versions, ranges, fractions, codes, years and cardinals."""

import re

from joint.text.en.number_words import NUMBER, spell_digits, to_cardinal, to_fraction, to_ordinal, to_plural, to_year
from joint.text.en.spelling import flag_letters
from joint.text.rules import Match, Rule, get_next_word, get_previous_word, parse_word_set

BEFORE_YEARS = ("in", "since", "year", "until", "during", "circa", "the", "copyright")
BEFORE_IDENTIFIERS = parse_word_set("""room suite apartment unit seat row gate flight route highway interstate exit
    platform boeing error http status figure table section grade class""")
_CODE_CONTEXT = re.compile(
    r"""(?ix) (?: \b (?:call|dial|pin|(?:pass|zip|post)?code|zip|extension|(?:tele)?phone|otp|id|ending\ (?:in|with))
    | \b (?:order|account|tracking|confirmation|reference|ticket|invoice|serial|phone|card) \ +number )
    (?:\ is|\ was|:)? [ (]* $"""
)
COUNTED_NOUN = r"(?!(?:was|has|its|his|this|thus|does)$)[a-z]{2,}s|people|men|women|children|feet|percent|hertz"
_BEFORE_SCORES = ("rated", "rating", "score", "scored", "passed", "step", "page", "part", "epoch")
_NON_FRACTIONS = ("24/7", "9/11", "50/50", "20/20")


def _has_code_context(match: Match) -> bool:
    return bool(_CODE_CONTEXT.search(match.string, max(match.start() - 30, 0), match.start()))


def _verbalize_groups(match: Match) -> str:
    plus = "plus " if match[0].startswith("+") else ""
    return f" {plus}{', '.join(map(spell_digits, re.findall('[0-9]+', match[0])))} "


def _verbalize_hexadecimal(match: Match) -> str:
    """Spell out a hash or a UUID."""
    names = ("," if symbol == "-" else spell_digits(symbol) or flag_letters(symbol) for symbol in match[0])
    return f" {' '.join(names)} "


def _verbalize_local_phone(match: Match) -> str:
    is_range = match[1].endswith("0") and match[2].endswith("0") and match[2][0] != "0"
    return match[0] if is_range and not _has_code_context(match) else _verbalize_groups(match)


def _verbalize_dotted(match: Match) -> str:
    parts = match[0].split(".")
    if len(parts) == 4:
        return f" {' dot '.join(map(spell_digits, parts))} "
    return f" {' point '.join(spell_digits(part) if part[0] == '0' else to_cardinal(part) for part in parts)} "


def _verbalize_fraction(match: Match) -> str:
    integer, numerator, denominator = match.groups()
    prefix = f"{to_cardinal(integer)} " if integer else ""
    if f"{numerator}/{denominator}" in _NON_FRACTIONS:
        return f" {prefix}{to_cardinal(numerator)} {to_cardinal(denominator)} "
    previous, following = get_previous_word(match).lower().strip(":"), get_next_word(match)
    is_score = previous in _BEFORE_SCORES or following in ("stars", "tests") or (denominator == "10" and not following)
    if numerator == denominator or (is_score and not integer and following != "of"):
        return f" {prefix}{numerator} out of {denominator} "
    is_common_denominator = int(denominator) <= 20 or denominator in ("32", "64", "100", "1000")
    if not (0 < int(numerator) < int(denominator) and is_common_denominator):
        return f" {prefix}{numerator} {'slash' if len(numerator) == 4 else 'over'} {denominator} "
    words = to_fraction(numerator, denominator)
    if integer and numerator == "1":
        words = ("an" if words.startswith("one e") else "a") + words.removeprefix("one")
    return f" {prefix}{'and ' if integer else ''}{words} "


def _verbalize_alphanumeric(match: Match) -> str:
    """Verbalise a token of letters and digits, as in MP3, B2B or A380."""
    parts = re.findall(r"\d+(?:\.\d+)?|[A-Za-z]+", match[0])
    if len(parts) == 1:
        return match[0]
    words = []
    for part in parts:
        if part.isalpha():
            words.append(flag_letters(part) if len(part) < 3 or (len(part) == 3 and part.isupper()) else part)
        elif "." not in part and (part[0] == "0" or len(part) > 4):
            words.append(spell_digits(part))
        else:
            words.append(to_cardinal(part) if "." in part or len(part) < 3 else to_year(part))
    return f" {' '.join(words)}"


def _verbalize_number(match: Match) -> str:
    number, before, after = match[0], get_previous_word(match).lower().strip(":("), get_next_word(match)
    if not number.isdigit():
        return f" {to_cardinal(number)}"
    is_count = bool(re.fullmatch(COUNTED_NOUN, after))
    is_code = len(number) > 2 and not is_count and _has_code_context(match)
    if is_code or number[0] == "0" or (len(number) > 7 and not number.endswith("000")):
        return f" {spell_digits(number)}"
    if len(number) in (3, 4) and before in BEFORE_IDENTIFIERS and not is_count:
        return f" {to_year(number)}"
    if len(number) == 4 and "1000" < number < "2100":
        has_date_context = before in BEFORE_YEARS or after in ("AD", "BC", "BCE", "CE")
        if (before == "the" and number > "1900") or (not is_count and (has_date_context or number > "1100")):
            return f" {to_year(number)}"
    return f" {to_cardinal(number)}"


# These run first, so that no part of a phone number or a hash matches a date or an amount.
PHONE_RULES: list[Rule] = [
    (r"(?i)\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b", _verbalize_hexadecimal),
    (r"\b(?=(?:[\da-f]{0,20}?\d[a-f]){2})[\da-f]{7,64}\b", _verbalize_hexadecimal),
    (r"(?<![\d.,])(?<!\d )[1-9]\d{0,2}(?: \d{3}){0,3} 000\b(?! \d)", lambda match: match[0].replace(" ", ",")),
    (r"(?<![\w.-])1-8\d\d-(?=[A-Z]{2})", _verbalize_groups),
    (r"(?<![\w.-])(?:\+?\d{1,3}[ .-])?(?:\(\d{3}\) ?\d{3}[ .-]|\d{3}([ .-])\d{3}\1)\d{4}\b(?!-\d)", _verbalize_groups),
    (r"(?<![\w+])\+\d{1,3}(?:[ -]\(?\d{1,5}\)?){2,5}(?!\d)|(?<![\w+])\+\d{10,15}\b", _verbalize_groups),
    (r"(?<![\w.,])(?:\d{4}(?: \d{4}){3}|0\d{2,4} \d{3,6}(?: \d{3,4})?)\b", _verbalize_groups),
]
RULES: list[Rule] = [
    (r"(?<![\d.,-])\d++(?:-\d++){2,}|(?<![\d.,-])\d{5}-\d{4}\b", _verbalize_groups),
    (r"(?<![\w.,-])(\d{3})-(\d{4})\b(?![.,]\d)", _verbalize_local_phone),
    (r"\^[23]\b", lambda match: " squared " if match[0] == "^2" else " cubed "),
    (r"\b[vV](?=\d{1,4}\.\d)|\bv(?=\d{1,2}\b)", "version "),
    (r"(?<![\d.])(\d{1,3}(?:\.\d{1,3}){3}):(\d{2,5})\b", lambda match: f"{match[1]} port {spell_digits(match[2])}"),
    (r"(?<![\d.])\d++(?:\.\d++){2,}|(?:(?<=[Vv]ersion )|(?<=[Pp]ython ))\d++\.\d\d\b", _verbalize_dotted),
    (r"(?<=\d\.\d)/(?=(?:5|10|100)\b)", " out of "),
    (r"(?<=\d/\d)-(?=\d/\d)", " to "),
    (r"(?<=\d) / (?=\d)", " over "),
    (r"(?<![\d.,/])(?:(\d{1,3})(?: {1,2}|-))?(\d{1,4})/(\d{1,4})(?:th|rd)?s?\b(?![.,/]\d)", _verbalize_fraction),
    (r"(?<=\d) ?- ?(?=[\d.]{1,20} ?=)", " minus "),
    (r"\b(49|76)ers\b", lambda match: to_cardinal(match[1]).replace("nine", "nin") + "ers"),
    (r"\b50-50\b", "50 50"),
    (r"(?:(?<=\d)|(?<=\d(?:st|nd|rd|th)))(?:-| - |:)(?=\d)", " to "),
    (r"(?<=\d)(?: ?\* ?| ?x ?(?=[\d.]{1,20} ?=))(?=\d)", " times "),
    (r"(?<=\d)(?<!\b0) ?x ?(?=\d)", " by "),
    (r"(?<=\d)x\b", " times "),
    (rf"({NUMBER})(?i:st|nd|rd|th)(s?)\b", lambda match: f" {to_ordinal(match[1])}{match[2]}"),
    (r"(?<![\w.,])(\d{1,4})'?s\b", lambda match: f" {to_plural(to_cardinal(match[1]))} "),
    (rf"({NUMBER})(M|bn)\b", lambda match: f"{match[1]} {'million' if match[2] == 'M' else 'billion'}"),
    (r"(?<![A-Za-z\d`])(?<!\d[.,])(?=[A-Za-z]*+\d)(?:[A-Za-z]++|\d++(?:\.\d++)?)++", _verbalize_alphanumeric),
    (NUMBER, lambda match: _verbalize_number(match) + ("" if match.string.startswith("'s", match.end()) else " ")),
]
