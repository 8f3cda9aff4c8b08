"""Normalisation rules for durations, such as 3h 15m and 00:05:30."""

import re
from collections.abc import Iterable

from joint.text.en.number_words import to_cardinal
from joint.text.rules import Match, Rule, get_next_word, get_previous_word, parse_word_set

_UNIT_PATTERNS = {
    "year": "y|yrs?", "month": "mos?", "week": "w|wks?", "day": "d|days?", "hour": "h|hrs?", "minute": "m|mins?",
    "second": "s|secs?", "millisecond": "ms",
}  # fmt: skip
_COMPOUND = r"(?<![\w.])(?=\d{1,4} ?[a-z]{1,4},? ?\d)" + "".join(
    rf"(?:(?:(?<=[a-z]),? ?)?(?P<{unit}>\d{{1,4}}(?:\.\d{{1,3}})?) ?(?:{pattern})(?![A-Za-z/^]))?"
    for unit, pattern in _UNIT_PATTERNS.items()
)
_BEFORE_DURATIONS = parse_word_set("""took takes take taking wait waited waiting lasted lasts timeout eta duration
    elapsed remaining uptime runtime interval delay timer sleep""")
_AFTER_DURATIONS = parse_word_set("ago left remaining later late earlier elapsed timer timeout delay")
_PREPOSITIONS = ("in", "for", "after", "within", "every", "last", "past", "next")
_DECADE_CONTEXT = re.compile(
    r"(?i)\b(?:the|my|your|his|her|our|their|early|mid|late|low|upper|high|over|under)[ -](?:\d0s\W+(?:\w+ )?)*$"
)


def _verbalize_amounts(amounts: Iterable[tuple[str, str]]) -> str:
    """Verbalise the (unit, digits) pairs of `amounts`, omitting zeros unless all are zero."""
    amounts = list(amounts)
    spoken = [(unit, digits) for unit, digits in amounts if float(digits)] or amounts[-1:]
    return "".join(f" {to_cardinal(digits)} {unit}{'' if float(digits) == 1 else 's'} " for unit, digits in spoken)


def _has_duration_context(match: Match) -> bool:
    previous = get_previous_word(match).lower().strip(":(")
    return previous in _BEFORE_DURATIONS or get_next_word(match).lower() in _AFTER_DURATIONS


def _verbalize_compound(match: Match) -> str:
    amounts = [(unit, digits) for unit, digits in match.groupdict().items() if digits]
    is_race_result = re.match(r"\d+00 ?m,", match[0])  # 100m, 9.58s
    return _verbalize_amounts(amounts) if len(amounts) > 1 and not is_race_result else match[0]


def _verbalize_timer(match: Match) -> str:
    """Verbalise H:MM:SS or M:SS as a duration, unless it can be a time of day and has no duration context."""
    fields, previous = match[0].split(":"), get_previous_word(match).lower()
    if len(fields) == 2:
        is_duration = _has_duration_context(match) and previous not in ("at", "the")
    else:
        is_duration = _has_duration_context(match) or not 0 < int(fields[0]) < 24 or previous in ("in", "of", "for")
    units = ("hour", "minute", "second")[-len(fields) :]
    return _verbalize_amounts(zip(units, fields, strict=True)) if is_duration else match[0]


def _verbalize_single(match: Match) -> str:
    """Verbalise 5m, 2d, 3w or 30s as a duration where it is not a length, a code or a decade."""
    digits, unit = match[1], {"s": "second", "m": "minute", "d": "day", "w": "week"}[match[2]]
    previous, following = get_previous_word(match).lower(), get_next_word(match)
    if unit == "second":
        if _DECADE_CONTEXT.search(match.string, max(match.start() - 40, 0), match.start()):
            return match[0]
        is_probable = previous in _PREPOSITIONS or (digits in ("10", "20", "30") and following != "and")
    else:
        is_probable = previous in _PREPOSITIONS and int(digits) <= 45 and following != "of" and match[0] != "3d"
    return _verbalize_amounts([(unit, digits)]) if is_probable or _has_duration_context(match) else match[0]


RULES: list[Rule] = [
    (r"(?<![\w.,])(?<!the )(10{1,3}|1,000)'?s(?= of\b)", lambda match: to_cardinal(match[1]).split()[-1] + "s"),
    (r"(?<![\w.])(\d{1,2}h)([0-5]\d)\b(?![.,]\d| ?m)", r"\1 \2m"),
    (r"\b\d{1,3}H ?\d\d?M(?: ?\d\d?S)?\b", lambda match: match[0].lower()),
    (_COMPOUND, _verbalize_compound),
    (r"(?<![\w:.-])(?<!\d\d )\d{1,3}(?::[0-5]\d){1,2}(?:\.\d{1,3})?\b(?!:\d| ?[AaPp]\.?[Mm]\b)", _verbalize_timer),
    (r"(?<![\w.,'$£€/-])(\d{1,3})([smdw])\b(?![/^'])", _verbalize_single),
]
