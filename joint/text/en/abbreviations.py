"""Normalisation rules for abbreviations and initials."""

import re

from joint.text.en.sentence_end import get_final_period
from joint.text.en.spelling import flag_letters
from joint.text.en.tn.roman_numerals import ROMAN_NUMERAL_RULE
from joint.text.rules import Match, Rule, get_next_word, get_previous_word

# Titles precede a name, so their period never ends a sentence.
TITLES = {
    "mr": "mister", "mrs": "missus", "ms": "miz", "messrs": "messieurs", "prof": "professor",
    "rev": "reverend", "hon": "honorable", "gen": "general", "col": "colonel", "capt": "captain",
    "lt": "lieutenant", "sgt": "sergeant", "maj": "major", "adm": "admiral", "gov": "governor",
    "sen": "senator", "rep": "representative", "pres": "president", "fr": "father", "mt": "mount",
    "ft": "fort",
}  # fmt: skip
_BEFORE_NUMBERS = {
    "no": "number", "nos": "numbers", "p": "page", "pp": "pages", "pg": "page", "vol": "volume",
    "ch": "chapter", "fig": "figure", "eq": "equation", "sec": "section", "art": "article",
    "apt": "apartment", "ste": "suite", "rm": "room", "ext": "extension", "tel": "telephone",
    "ver": "version", "ca": "circa", "c": "circa", "est": "established", "min": "minimum", "max": "maximum",
}  # fmt: skip
_PERIOD_OPTIONAL = {
    "etc": "et cetera", "vs": "versus", "jr": "junior", "sr": "senior", "inc": "incorporated",
    "ltd": "limited", "corp": "corporation", "dept": "department", "approx": "approximately",
    "blvd": "boulevard", "rd": "road", "hwy": "highway", "govt": "government", "misc": "miscellaneous",
}  # fmt: skip
_PERIOD_REQUIRED = {
    "ave": "avenue", "ln": "lane", "co": "company", "bros": "brothers", "univ": "university",
    "assn": "association", "esq": "esquire", "cf": "compare", "viz": "namely", "incl": "including",
    "avg": "average", "tue": "tuesday", "tues": "tuesday", "thu": "thursday", "thur": "thursday",
    "thurs": "thursday", "fri": "friday", "mon": "monday", "feb": "february", "apr": "april",
    "aug": "august", "sep": "september", "sept": "september", "oct": "october", "nov": "november",
    "dec": "december",
}  # fmt: skip
# Case-sensitive, and without a period.
_SHORTHAND = {
    "Ctrl": "control", "CTRL": "control", "Cmd": "command", "Esc": "escape", "b/c": "because", "Utd": "United",
    "YoY": "year over year", "y/y": "year over year", "QoQ": "quarter over quarter", "pls": "please",
    "plz": "please", "thx": "thanks", "btw": "by the way", "Qty": "quantity", "qty": "quantity",
    "TL;DR": flag_letters("TLDR"), "tl;dr": flag_letters("TLDR"), "IoT": flag_letters("IOT"),
    "pH": flag_letters("PH"),
}  # fmt: skip
_DOTTED_WORD = re.compile(r"[^\w\s]{0,3}(\w[\w.]{0,20})\.(?= )")
_NOT_NAMES = "The|A|In|On|At|To|Of|For|From|And|But|Ask|Call|See|Visit|Meet|Dear|Hi|Hello|Is|Was|When|Then"


def is_abbreviation_inside_sentence(word: str, next_word: str) -> bool:
    """Whether `word` is an abbreviation or initial whose period does not end the sentence before `next_word`."""
    match = _DOTTED_WORD.match(f"{word} {next_word}")
    if not match or match[0] == "I.":
        return False
    key = match[1].lower()
    if key in ("mr", "mrs", "ms", "vs", "e.g", "i.e") or (key in TITLES and match[1].istitle()):
        return True
    if key in _BEFORE_NUMBERS and next_word[:1].isdigit():
        return True
    is_initials = all(len(part) == 1 and part.lower() != part.upper() for part in key.split("."))
    is_listed = key in ("dr", "st", "ph.d") or key in _PERIOD_OPTIONAL or key in _PERIOD_REQUIRED
    return (is_initials or is_listed) and not get_final_period(match)


def _match_keys(table: dict[str, str]) -> str:
    return rf"(?<![\w'.])((?i:{'|'.join(table)}))\b"


def _expand_st_or_dr(match: Match) -> str:
    title, road = ("saint", "street") if match[1].lower() == "st" else ("doctor", "drive")
    previous = get_previous_word(match).lstrip("\"'(")
    is_name = previous.isalpha() and previous[0].isupper() and not re.fullmatch(_NOT_NAMES, previous.title())
    after_name = is_name or (previous.isalnum() and not previous.isalpha())
    is_road = after_name and (get_final_period(match) or re.fullmatch("[NS]?[EW]?", get_next_word(match)))
    if get_next_word(match)[:1].isupper() and not is_road:
        return f" {title} "
    return f" {road if after_name or road == 'street' else title}{get_final_period(match)} "


def _expand_title(match: Match) -> str:
    key = match[1].lower()
    before_name = get_next_word(match)[:1].isupper() and match[1][0].isupper()
    if key in ("mr", "mrs") or (before_name and (match[2] or match[1] in ("Ms", "Prof", "Mt", "Sgt"))):
        return f" {TITLES[key].title()} "
    return match[0]


def _expand_abbreviation(match: Match) -> str:
    key = match[1].lower()
    if match[1].isupper() and len(key) == 2 and not match[0].endswith(".") and key != "vs":
        return match[0]
    ends_sentence = key == "etc" and match[0].endswith(".") and get_next_word(match).istitle()
    period = "." if ends_sentence else "" if key == "vs" else get_final_period(match)
    return f"{_PERIOD_OPTIONAL.get(key) or _PERIOD_REQUIRED[key]}{period}"


def _spell_initials(match: Match) -> str:
    is_pronoun = match[0] == "I." and get_previous_word(match).islower()
    return match[0] if is_pronoun else flag_letters(match[0].replace(".", "")) + get_final_period(match)


RULES: list[Rule] = [
    (r"\b[Ee]\.g\b\.?", " for example "),
    (r"\b[Ii]\.e\b\.?", " that is "),
    (r"\bet al\.", lambda match: "et al" + get_final_period(match)),
    (r"\bPh\.? ?D(?:\b\.?|(?=s\b))", lambda match: flag_letters("PHD") + get_final_period(match)),
    (r"\b(?:OK|[Oo]k)\b", "okay"),
    (r"(?<!\S)w/(o\b|(?= ))", lambda match: "without" if match[1] else "with"),
    (r"(?<=[ -])'n'?(?=[ -])", "and"),
    (r"(?<= )v\.(?= [A-Z])", "versus"),
    ROMAN_NUMERAL_RULE,
    (r"(?<![\w'])(St|Dr|(?:ST|DR|st|dr)(?=\.))\b\.?", _expand_st_or_dr),
    (_match_keys(TITLES) + r"(\.?)", _expand_title),
    (
        rf"(?<!\d )(?!Max){_match_keys(_BEFORE_NUMBERS)}\. ?(?=\d)",
        lambda match: f"{_BEFORE_NUMBERS[match[1].lower()]} ",
    ),
    (r"(?<=\d )[Ee]xt\.? ?(?=\d)", ", extension "),
    (_match_keys(_PERIOD_OPTIONAL) + r"\.?", _expand_abbreviation),
    (_match_keys(_PERIOD_REQUIRED) + r"\.", _expand_abbreviation),
    (rf"\b(?:{'|'.join(_SHORTHAND)})\b", lambda match: _SHORTHAND[match[0]]),
    (r"(?<!said )\b[Nn]o\.(?= of\b)", "number"),
]
# These run after the rules for times, which consume "a.m." and "p.m.".
INITIAL_RULES: list[Rule] = [
    (r"(?<![\w.'`])[A-Za-z](?:\.[A-Za-z]\b){1,20}\.?", _spell_initials),
    (r"(?<![\w.'`])[A-Z]\.(?= ?[A-Z])", _spell_initials),
]
