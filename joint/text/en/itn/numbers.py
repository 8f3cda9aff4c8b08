"""ITN rules for numbers, amounts, dates and times. In these patterns a space follows every word."""

import re
from collections.abc import Iterable

from joint.text.en.number_words import ONES, SCALES, TENS, to_ordinal, to_plural
from joint.text.en.tn.dates import MONTHS
from joint.text.en.tn.measures import CURRENCIES
from joint.text.en.tn.numbers import BEFORE_YEARS, COUNTED_NOUN
from joint.text.rules import InverseRule, Match, get_next_word, get_previous_word, parse_word_set


def match_any(words: Iterable[str]) -> str:
    """Return a pattern that matches one of `words` and the space after it."""
    return f"(?:(?:{'|'.join(words)}) )"


_SMALL_VALUES = {word: value for value, word in enumerate(ONES)} | {word: 20 + 10 * n for n, word in enumerate(TENS)}
_SCALE_VALUES = {word: 1000**power for power, word in enumerate(SCALES[:4], 1)}
_WORD_VALUES = _SMALL_VALUES | {"hundred": 100} | _SCALE_VALUES
_ORDINALS = {to_ordinal(str(value)).split()[-1]: word for word, value in _WORD_VALUES.items()}
_DECADES = {to_plural(word): word for word in (*TENS, "hundred")}
_SIGNS = {unit: sign for sign, (unit, _) in CURRENCIES.items() if unit != "won"}
DIGIT_WORDS = frozenset([*ONES[:10], "oh"])
NUMBER_WORDS = frozenset(_WORD_VALUES)

_BEFORE_TIMES = parse_word_set("at by until till from around before after")
BEFORE_DATES = _BEFORE_TIMES - {"at"} | parse_word_set("on in of since during early late last next")
_MONEY_CONTEXT = re.compile(r"\b(?:costs?|pa(?:ys?|id)|prices?|worth|spen[dt]|owes?|earn|fee|dollars|euros)\b")

_DIGIT, _ONE, _TENS = match_any(sorted(DIGIT_WORDS)), match_any(ONES[1:10]), match_any(TENS)
_TWO_DIGITS = f"(?:{_TENS}{_ONE}?|{match_any(ONES[10:])})"
_PAIR = f"(?:(?:oh|o) {_ONE}|{_TWO_DIGITS})"
_BELOW_100 = f"(?:{_TWO_DIGITS}|{_ONE})"
_GROUP = f"(?:(?:{_BELOW_100}|a )hundred (?:(?:and )?{_BELOW_100})?|{_BELOW_100})"
_NO_SCALE = f"(?!{match_any(['hundred', *_SCALE_VALUES])})"
_THOUSANDS = "".join(f"(?:(?:{_GROUP}|a ){scale} )?" for scale in reversed(_SCALE_VALUES))
_WHOLE = f"(?:zero |(?!and ){_THOUSANDS}(?:(?:and )?{_GROUP})?){_NO_SCALE}"
_FIRSTS = match_any(to_ordinal(str(n)) for n in range(1, 10))
_NTH = f"(?:{_TENS}?{_FIRSTS}|{match_any(word for word in _ORDINALS if _SMALL_VALUES.get(_ORDINALS[word], 0) > 9)})"
_CENTURY = match_any([*ONES[10:], "twenty"])
_YEAR = (
    f"(?P<year>{_CENTURY}(?:{_PAIR}|hundred (?:(?:and )?{_BELOW_100})?)"
    f"|two thousand (?:(?:and )?{_BELOW_100})?){_NO_SCALE}(?!{_FIRSTS}|point )"
)
_MONTH = f"(?P<month>{match_any(MONTHS)})"
_CLOCK = f"(?P<hour>{match_any(ONES[1:13])})(?P<minute>(?!{match_any(TENS[4:])}){_PAIR})?"
_UNIT = f"(?P<unit>per ?cent |(?:{'|'.join(_SIGNS)})s? )"
_AMOUNT = (
    f"(?P<minus>minus |negative )?(?P<whole>{_WHOLE})"
    f"(?:(?P<decimals>(?:point (?:{_DIGIT}{{1,64}}|{_TWO_DIGITS})){{1,4}})(?P<scale>{match_any(_SCALE_VALUES)})?)?"
    f"(?:{_UNIT}(?:(?<!cent )(?:and )?(?P<cents>{_BELOW_100})(?:cents? |penny |pence ))?)?"
)
_AMOUNT_PATTERN = re.compile(_AMOUNT)
_UNNAMED_AMOUNT = re.sub(r"\(\?P<\w+>", "(?:", _AMOUNT)
# The atomic group keeps "one hundred and five thousand" a single amount.
_RANGE = (
    f"(?P<low>(?>{_UNNAMED_AMOUNT}))(?P<connective>(?:(?:or|to|and|through) (?:even |maybe |perhaps )?)?)"
    f"(?P<high>{_UNNAMED_AMOUNT})"
)
_DIGIT_GROUP = f"(?:{_TWO_DIGITS}|{_DIGIT}|o )"
# A number is an identifier, written without separators, after one of these words or before a street name.
_IDENTIFIER_LABELS = """room suite apartment unit office cabin building flight gate bus train platform track route
    highway interstate exit channel page line number extension box code form model section rule chapter article psalm
    boeing airbus"""
_AFTER_LABEL = re.compile(rf"\b{match_any(_IDENTIFIER_LABELS.split())}(?:number is |[b-z] (?:[a-z] )?)?$")
_NOT_STREET_NAMES = "on in at to by of off near from and or the a this that up down along across we i you they"
_STREET = re.compile(
    f"(?:(?!{match_any(_NOT_STREET_NAMES.split())})[a-z']+ ){{1,3}}"
    "(?:street|avenue|road|boulevard|lane|drive|court|place|terrace|parkway|highway) |broadway "
)
_COUNTED_UNIT = "(?:(?:cent|second|minute|hour|day|week|month|year|time|mile)s? |people )"
_MEASURE = re.compile(f"{_UNIT}|{_COUNTED_UNIT}|[ap] ?m |o'clock |point ")


def _parse_number(words: str) -> int:
    total = group = 0
    for word in words.split():
        word = _ORDINALS.get(word, word)
        if word in _SCALE_VALUES:
            total, group = total + (group or 1) * _SCALE_VALUES[word], 0
        else:
            group = (group or 1) * 100 if word == "hundred" else group + _SMALL_VALUES.get(word, 0)
    return total + group


def _parse_digits(words: str) -> str:
    return "".join(str(_parse_number(word)) for word in words.split())


def _parse_year(words: str) -> int:
    century, rest = words.split(maxsplit=1)
    is_cardinal = rest.startswith(("hundred", "thousand"))
    return _parse_number(words) if is_cardinal else 100 * _parse_number(century) + _parse_number(rest)


def _abbreviate_ordinal(words: str) -> str:
    return f"{_parse_number(words):,}{words.rstrip()[-2:]}"


def _precedes_counted_noun(match: Match) -> bool:
    return bool(re.fullmatch(COUNTED_NOUN, get_next_word(match)) or re.match(_UNIT, f"{get_next_word(match)} "))


def _format_digit_string(match: Match) -> str | None:
    digits = _parse_digits(match[0])
    if set(match[0].split()) == {"oh"} or (match[0].startswith("oh") and len(digits) < 4):
        return None
    phone = re.fullmatch(r"(?:(1)?(\d{3}))?([1-9]\d\d)(\d{4})", digits)
    return "-".join(filter(None, phone.groups())) if phone else digits


def _format_time(match: Match) -> str | None:
    clock = f"{_parse_number(match['hour'])}" + (f":{_parse_number(match['minute']):02}" if match["minute"] else "")
    if match["suffix"]:
        return f"{clock} {match['suffix'].replace(' ', '')}"
    is_time = match["minute"] and get_previous_word(match) in _BEFORE_TIMES and not _precedes_counted_noun(match)
    return clock if is_time else None


def _format_date(match: Match) -> str | None:
    month, day, year = match["month"].strip().title(), match["day"], match["year"]
    if (day and _parse_number(day) > 31) or not (day or year) or (year and _precedes_counted_noun(match)):
        return None
    if not day:
        return f"{month} {_parse_year(year)}"
    ending = f", {_parse_year(year)}" if year else ""
    if match.start("day") < match.start("month"):
        return f"{_abbreviate_ordinal(day)} of {month}{ending}"
    may_be_verb = month in ("May", "March") and _parse_number(day) < 3 and get_next_word(match)
    if may_be_verb and not year and get_previous_word(match) not in BEFORE_DATES:
        return None
    return f"{month} {_abbreviate_ordinal(day)}{ending}"


def _format_year(match: Match) -> str | None:
    year = _parse_year(match[0])
    has_date_context = get_previous_word(match) in BEFORE_YEARS and get_previous_word(match) != "the"
    is_year = has_date_context or (year > 1300 and year % 100 and not _precedes_counted_noun(match))
    return str(year) if is_year and not re.match(_UNIT, f"{get_next_word(match)} ") else None


def _format_decade(match: Match) -> str:
    return f"{_parse_year(f'{match[1]}{_DECADES[match[2].strip()]}')}s"


def _format_ordinal(match: Match) -> str | None:
    """Reject fractions and durations, such as "a tenth" and "a thirty second wait"."""
    *leading_words, last = match[0].split()
    is_fraction = get_previous_word(match) in ("a", "one") and (not leading_words or last == "second")
    return None if _parse_number(match[0]) < 10 or is_fraction else _abbreviate_ordinal(match[0])


def _keep_words(match: Match) -> str:
    return match[0].strip()


def _format_identifier(match: Match) -> str | None:
    """Join the digit groups of a room, flight or house number, as in "room one forty two"."""
    has_label = _AFTER_LABEL.search(match.string[max(match.start() - 40, 0) : match.start()])
    if _MEASURE.match(match.string, match.end()) or not (has_label or _STREET.match(match.string, match.end())):
        return None
    if not match["groups"]:
        return str(_parse_number(match[0]))
    groups = re.findall(_DIGIT_GROUP, match[0])
    digits = "".join(str(_parse_number(group)) for group in groups)
    return digits if len(digits) > len(groups) > 1 else None


def _format_range(match: Match) -> str | None:
    """Format two amounts of which only the second states the unit or scale, as in "five or six thousand dollars"."""
    low, high = (_AMOUNT_PATTERN.match(match.string, match.start(name)) for name in ("low", "high"))
    if not (low and high and low["whole"] and high["whole"]) or low["unit"]:
        return None
    before, connective, unit = get_previous_word(match), match["connective"], (high["unit"] or "").replace(" ", "")
    low_value, high_text = _parse_number(low["whole"]), _format_amount(high)
    if _may_share_scale(low_value, high):
        is_scale_written = connective and high_text and high_text[0].isdigit() and high_text[-1].isalpha()
        if not is_scale_written or "hundred" in high["whole"]:
            return _keep_words(match)  # digits would decide between 5 and 5,000
    elif not (unit and connective) or (connective == "and " and before != "between"):
        return None
    if not high_text or (low[0] == "one " and before in ("this", "that", "the", "each")):
        return None
    sign = high_text[0] if high_text[0] in _SIGNS.values() else ""
    return f"{'-' if low['minus'] else ''}{sign}{_format_number(low)} {connective}{high_text}"


def _may_share_scale(low_value: int, high: Match) -> bool:
    """Whether `low_value` is below the multiplier of a scale word in the amount `high`, as five is in "six hundred"."""
    if high["scale"]:
        return low_value <= _parse_number(high["whole"])
    words = high["whole"].split()
    scale_indices = [index for index, word in enumerate(words) if _WORD_VALUES.get(word, 0) >= 100]
    if not scale_indices:
        return False
    index = max(scale_indices, key=lambda index: _WORD_VALUES[words[index]])
    return 0 < low_value < _parse_number(" ".join(words[:index]))


def _format_amount(match: Match) -> str | None:
    whole, before, unit = match["whole"], get_previous_word(match), (match["unit"] or "").replace(" ", "")
    if not whole and not (match["decimals"] and unit):
        return None
    if (match["minus"] and before in NUMBER_WORDS) or (before == "at" and match[0].startswith("one point ")):
        return None
    if whole.startswith("a ") and (before in ("half", "of") or not (unit or len(whole.split()) > 2)):
        return match[0].strip() if len(match[0].split()) > 2 else None
    digits, minus = _format_number(match), "-" if match["minus"] else ""
    if unit == "percent":
        return f"{minus}{digits}%"
    if unit:
        return _format_money(match, minus, digits)
    next_number = re.compile(f"(?:to |or )?{_TWO_DIGITS}").match(match.string, match.end())
    return None if len(digits) == 1 and not minus and not next_number else minus + digits


def _format_number(match: Match) -> str:
    value, words = _parse_number(match["whole"]), match["whole"].split()
    if match["decimals"]:
        parts = match["decimals"].split("point ")[1:]
        decimals = [str(_parse_number(part)) if re.match(_TWO_DIGITS, part) else _parse_digits(part) for part in parts]
        return f"{value:,}.{'.'.join(decimals)} {match['scale'] or ''}".strip()
    scale = _SCALE_VALUES.get(words[-1], 0)
    return f"{value // scale} {words[-1]}" if scale > 1000 and value < 1000 * scale else f"{value:,}"


def _format_money(match: Match, minus: str, digits: str) -> str | None:
    sign, cents = _SIGNS[match["unit"].strip().removesuffix("s")], match["cents"]
    if cents and not digits.replace(",", "").isdigit():
        return None
    context = match.string[max(match.start() - 60, 0) : match.end() + 30]
    if sign == "£" and not cents and not _MONEY_CONTEXT.search(context):
        return f"{minus}{digits} {match['unit'].strip()}"  # perhaps a weight
    return f"{minus}{sign}{digits}" + (f".{_parse_number(cents):02}" if cents else "")


RULES: list[InverseRule] = [
    (f"hundred and {_BELOW_100}", _keep_words),  # as in "several hundred and fifty"
    (
        f"(?P<groups>(?>{_DIGIT_GROUP}{{2,8}})){_NO_SCALE}|(?={_BELOW_100}(?:hundred|thousand) ){_WHOLE}",
        _format_identifier,
    ),
    (f"{_CLOCK}(?P<suffix>[ap] m |pm |am (?!i )|o'clock )?", _format_time),
    (f"{_DIGIT}{{3,64}}{_NO_SCALE}", _format_digit_string),
    (f"{_MONTH}(?P<day>{_NTH})?(?:{_YEAR})?", _format_date),
    (f"(?P<day>{_NTH})of {_MONTH}(?:{_YEAR})?", _format_date),
    (f"({_CENTURY})({match_any(_DECADES)})", _format_decade),
    (_YEAR, _format_year),
    (f"{_THOUSANDS}(?:{_ONE}hundred )?(?:(?<=hundred )and |(?<=thousand )and )?{_NTH}", _format_ordinal),
    (_RANGE, _format_range),
    # A count before a measure, as in "two twenty dollar bills".
    (f"{_ONE}(?={_TWO_DIGITS}(?:{match_any(_SIGNS)}|{_COUNTED_UNIT}))", _keep_words),
    # Without context, "four ninety nine" may be a price, a time or an identifier.
    (f"{_ONE}(?>{_TWO_DIGITS}){_NO_SCALE}", _keep_words),
    (_AMOUNT, _format_amount),
]
