"""Decide whether the period of an abbreviation also ends its sentence."""

import re

from joint.text.rules import Match, parse_word_set

_SENTENCE_STARTERS = parse_word_set("""The A An I It He She We They You This That There Then These Those But And So In
    On At If As For My Our His Her Their Your What When Where Who Why While How However Please Do Don Is Are Can No
    Not Now Yes After Some Most All Every Everyone Let See Call Come Bring Thank Thanks Use Press Add
    Take Turn Go Try Click Open Run Set Check Make Keep Here Also Its Did Does Was Would""")
_NEXT_WORD = re.compile(r"""["')\]]{0,3} {0,3}(?:$|["'(]?([A-Z][a-z]{0,9})\b(?!\.))""")


def get_final_period(match: Match) -> str:
    """Return "." if `match` ends in a period that also ends the sentence, and otherwise ""."""
    next_word = match[0].endswith(".") and _NEXT_WORD.match(match.string, match.end())
    return "." if next_word and (next_word[1] is None or next_word[1] in _SENTENCE_STARTERS) else ""
