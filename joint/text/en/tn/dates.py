"""Normalisation rules for dates, decades and times of day."""

from joint.text.en.number_words import to_cardinal, to_digit_pair, to_ordinal, to_plural, to_year
from joint.text.en.sentence_end import get_final_period
from joint.text.en.spelling import flag_letters
from joint.text.rules import Match, Rule, get_previous_word

MONTHS = """january february march april may june july august september october november
    december""".split()  # noqa: SIM905
_MONTH_BY_PREFIX = {month[:3]: month for month in MONTHS}
_SHORT_MONTH = r"Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec"
_MONTH = rf"(?P<month>(?!ma[yr])(?i:{'|'.join(MONTHS)})\b|(?:{_SHORT_MONTH}|{_SHORT_MONTH.upper()})\b\.?)"
_MONTH_NAME = f"{'|'.join(MONTHS).title()}|{_SHORT_MONTH}"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAY = f"{'|'.join(_WEEKDAYS).title()}|Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun"
_DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])"
_MONTH_NUMBER = r"(?P<month>1[0-2]|0?[1-9])"
_YEAR = r"(?P<year>[12]\d{3})"
_TH = r"(?i:st|nd|rd|th)?"
_START, _END = r"(?<![\w.,:/$-])", r"\b(?![.,:/]?\d|%)"
_CLOCK = r"(?P<hour>2[0-4]|[01]?\d):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?"
_MERIDIEM = r" ?(?P<meridiem>[AaPp])(?:\. ?[Mm]\b\.?|[Mm]\b)"


def _verbalize_date(match: Match) -> str:
    parts = match.groupdict()
    name = parts["month"].lower()
    month = MONTHS[int(name) - 1] if name.isdigit() else _MONTH_BY_PREFIX[name[:3]]
    if not parts.get("day"):
        words = month
    elif match.start("day") < match.start("month"):
        words = f"{'' if get_previous_word(match).lower() == 'the' else 'the '}{to_ordinal(parts['day'])} of {month}"
    else:
        words = f"{month} {to_ordinal(parts['day'])}"
    if parts.get("end_day"):
        words += f" to {to_ordinal(parts['end_day'])}"
    return f" {words} {to_year(parts['year']) if parts.get('year') else ''}{get_final_period(match)} "


def _verbalize_time(match: Match) -> str:
    parts = match.groupdict()
    hour, minute, second = parts["hour"], parts.get("minute") or "00", parts.get("second") or "00"
    words = to_cardinal(hour)
    if minute != "00":
        words += f" {to_digit_pair(minute)}"
    elif not parts["meridiem"]:
        words += " o'clock" if 1 <= int(hour) <= 12 else " hundred"
    if second != "00":
        words += f" and {to_cardinal(second)} second{'' if second == '01' else 's'}"
    return f" {words}{flag_letters(parts['meridiem'] + 'm') if parts['meridiem'] else ''}{get_final_period(match)} "


def _expand_name(name: str) -> str:
    return next(full for full in (*_WEEKDAYS, *MONTHS) if full.startswith(name[:3].lower())).title()


# These need no digit in the text.
NAME_RULES: list[Rule] = [
    (
        rf"\b({_WEEKDAY}|{_MONTH_NAME})\.? ?- ?({_WEEKDAY}|{_MONTH_NAME})\b",
        lambda match: f"{_expand_name(match[1])} to {_expand_name(match[2])}",
    ),
    (
        rf"\b({_WEEKDAY})\b(?:\.(?=,| \d| (?:{_SHORT_MONTH}))"
        rf"|\.?(?=,? (?:{_MONTH_NAME})\.? \d|,? \d\d?(?:[:/-]\d| ?[ap]m| {_MONTH})))",
        lambda match: _expand_name(match[1]),
    ),
    (r"\b(?:Tues?|Thu(?:rs?)?|Fri)\b(?!\.)", lambda match: _expand_name(match[0])),
]
RULES: list[Rule] = [
    (r"(?<=-\d\d)T(\d\d:\d\d(?::\d\d)?)(?:\.\d{1,9})?(Z?)", lambda match: f" {match[1]}{match[2] and ' UTC'}"),
    (r"(?<=\d{4}-\d\d-\d\d) (?=\d\d:\d\d)", " at "),
    (rf"{_START}{_YEAR}([-/]){_MONTH_NUMBER}\2{_DAY}{_END}", _verbalize_date),
    (rf"{_START}{_MONTH_NUMBER}/{_DAY}/(?P<year>[12]\d{{3}}|\d\d){_END}", _verbalize_date),
    (rf"{_START}{_MONTH_NUMBER}-{_DAY}-{_YEAR}{_END}", _verbalize_date),
    (rf"{_START}{_DAY}([-/.]){_MONTH_NUMBER}\2{_YEAR}{_END}", _verbalize_date),
    (
        rf"(?:(?<=\b[Oo]n )|(?<=\b[Dd]ue )|(?<=\buntil )|(?<=\bsince )){_MONTH_NUMBER}/{_DAY}{_END}(?! of\b)",
        _verbalize_date,
    ),
    (rf"\b{_MONTH} {_DAY}{_TH}(?:-(?P<end_day>\d\d?){_TH})?(?:,? {_YEAR})?{_END}", _verbalize_date),
    (rf"{_START}{_DAY}{_TH}(?: of |[ -]){_MONTH}(?:(?:,? |-){_YEAR}{_END})?", _verbalize_date),
    (rf"\b{_MONTH} {_YEAR}{_END}", _verbalize_date),
    (r"(?<![\w.,])'?([12]\d\d0|[1-9]0)'?s\b", lambda match: f" {to_plural(to_year(match[1]))} "),
    (r"(?<![\w'])'(\d\d)\b(?!')", lambda match: f" {to_year(match[1])} "),
    (r"(?:(?<=\d[ap]m)|(?<=\d [AaPp][Mm])|(?<=[ap]\.m\.)|(?<=:\d\d)) ?- ?(?=\d)", " to "),
    (r"(?<=\d)-(?=\d\d?(?::\d\d| ?[AaPp]\.?[Mm]\b))", " to "),
    (rf"(?<![\d:.])(?P<hour>1[0-2]|0?[1-9])(?:[:.](?P<minute>[0-5]\d))?{_MERIDIEM}", _verbalize_time),
    (rf"(?<![\d:]){_CLOCK}(?!\d)(?:{_MERIDIEM})?(?: o'clock)?", _verbalize_time),
]
