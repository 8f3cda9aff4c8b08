"""The normalisation rule for Roman numerals after a name or a numbered noun."""

import re

from joint.text.en.number_words import to_cardinal, to_ordinal
from joint.text.rules import Match, Rule

_LETTER_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_ROMAN = r"(?=[IVXLC])C{0,3}(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})(?<=[IVXLC])\b(?!'[a-rt-z])"
_NUMBERED_NOUNS = "Chapter|Part|Book|Volume|Act|Scene|Section|Article|Phase|Stage|Type|Title|War|Bowl|Episode"
_MONARCHS = """Henry|Edward|George|Richard|Charles|James|William|Elizabeth|Mary|Louis|Philip|Napoleon|Paul|
    Pius|Leo|Benedict|Gregory|Peter|Alexander|Nicholas|Frederick|Catherine|Ivan|John"""


def _parse_roman(numeral: str) -> str:
    """Return the decimal digits of `numeral`, which is below 400."""
    values = [_LETTER_VALUES[letter] for letter in numeral]
    pairs = zip(values, [*values[1:], 0], strict=True)
    return str(sum(-value if value < following else value for value, following in pairs))


def _verbalize_roman_numeral(match: Match) -> str:
    name, numeral = match.groups()
    if re.fullmatch(_MONARCHS, name, re.VERBOSE) and set(numeral) <= set("IVX"):
        following = match.string[match.end() : match.end() + 3]
        if len(numeral) > 1 or not re.match(r"\. [A-Z]| (?!of)|'", following):
            return f"{name} the {to_ordinal(_parse_roman(numeral))}"
    is_numbered = re.fullmatch(_NUMBERED_NOUNS, name.title() if len(numeral) > 1 else name)
    is_sequel = name.istitle() and numeral in ("II", "III", "VII", "VIII")
    if is_sequel or (is_numbered and numeral not in ("C", "L")):
        return f"{name} {to_cardinal(_parse_roman(numeral))}"
    return match[0]


ROMAN_NUMERAL_RULE: Rule = (rf"\b([A-Za-z]{{3,12}}) ({_ROMAN})", _verbalize_roman_numeral)
