"""Mandarin number normalisation."""

import re

from joint.text.rules import Match, Rule, apply_rules

_DIGITS = "零一二三四五六七八九"
_POWERS_OF_TEN = (("亿", 10**8), ("万", 10**4), ("千", 1000), ("百", 100), ("十", 10))
_MAX_CARDINAL_DIGITS = 8  # a longer run without commas is a code or a telephone number
_MEASURE_WORDS = "个只条张位次本件种台辆家名岁天周年块米斤倍份句首遍点千万亿"
_NUMBER = r"(?<![0-9])[0-9]{1,16}(?:\.[0-9]{1,16})?"


def _verbalize_integer(match: Match) -> str:
    is_code = len(match[0]) > _MAX_CARDINAL_DIGITS or match[0].startswith("0")
    return _spell_digits(match[0]) if is_code else _to_cardinal(int(match[0]))


def _to_cardinal(number: int) -> str:
    return re.sub("^二(?=[千万亿])", "两", re.sub("^一十", "十", _verbalize_powers(number)))


def _verbalize_powers(number: int) -> str:
    for name, power in _POWERS_OF_TEN:
        if number >= power:
            rest = number % power
            tail = "零" * (rest < power // 10) + _verbalize_powers(rest) if rest else ""
            return _verbalize_powers(number // power) + name + tail
    return _DIGITS[number]


def _spell_digits(digits: str) -> str:
    return "".join(_DIGITS[int(digit)] for digit in digits if digit != "-")


def _verbalize_grouped(match: Match) -> str:
    digits = match[0].replace(",", "")
    return digits if len(digits) <= _MAX_CARDINAL_DIGITS else _to_cardinal(int(digits))


def _expand_date(match: Match) -> str:
    return f"{match[1]}年{int(match[2])}月{int(match[3])}日"


def _expand_time(match: Match) -> str:
    return f"{int(match[1])}点" + (f"{match[2]}分" if int(match[2]) else "")


_RULES: list[Rule] = [
    (r"(?<![0-9])([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?![0-9])日?", _expand_date),
    (r"(?<![0-9])[0-9]{4}(?=年)", lambda match: _spell_digits(match[0])),
    (r"(?<![0-9:])([0-9]{1,2}):([0-5][0-9])(?![0-9:])", _expand_time),
    (r"(?<![0-9])[0-9]{3,4}(?:-[0-9]{4,8}){1,2}", lambda match: _spell_digits(match[0])),
    (r"(?<![0-9,])[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}(?![0-9])", _verbalize_grouped),
    (r"(?<![0-9a-z%])[-−](?=[0-9])", "负"),
    (r"(?<=[0-9%])[-~–](?=[0-9])", "到"),
    (f"({_NUMBER}) ?%", r"百分之\1"),
    (f"¥ ?({_NUMBER})", r"\1元"),
    (f"({_NUMBER})/({_NUMBER})", r"\2分之\1"),
    (f"(?<![0-9.第之])2(?= ?[{_MEASURE_WORDS}])", "两"),
    (r"(?<=[0-9零一二三四五六七八九十百千万亿])\.([0-9]+)", lambda match: "点" + _spell_digits(match[1])),
    ("°c", "摄氏度"),
    ("[0-9]+", _verbalize_integer),
]


def verbalize_numbers(text: str) -> str:
    """Replace the numbers, dates and times in the lower-case `text` with Han characters.

    >>> verbalize_numbers("2024年3月5日7:05,涨了12.5%到-3")
    '二零二四年三月五日七点零五分,涨了百分之十二点五到负三'
    """
    return apply_rules(text, _RULES)
