"""Normalisation rules for US postal addresses (states, ZIP codes and street types) and compass points."""

import re

from joint.text.en.number_words import spell_digits
from joint.text.en.sentence_end import get_final_period
from joint.text.rules import Match, Rule, get_next_word, get_previous_word, parse_word_set

_STATES = {
    "AL": "Alabama", "AK": "Alaska", "AZ": "Arizona", "AR": "Arkansas", "CA": "California", "CO": "Colorado",
    "CT": "Connecticut", "DE": "Delaware", "FL": "Florida", "GA": "Georgia", "HI": "Hawaii", "ID": "Idaho",
    "IL": "Illinois", "IN": "Indiana", "IA": "Iowa", "KS": "Kansas", "KY": "Kentucky", "LA": "Louisiana",
    "ME": "Maine", "MD": "Maryland", "MA": "Massachusetts", "MI": "Michigan", "MN": "Minnesota",
    "MS": "Mississippi", "MO": "Missouri", "MT": "Montana", "NE": "Nebraska", "NV": "Nevada",
    "NH": "New Hampshire", "NJ": "New Jersey", "NM": "New Mexico", "NY": "New York", "NC": "North Carolina",
    "ND": "North Dakota", "OH": "Ohio", "OK": "Oklahoma", "OR": "Oregon", "PA": "Pennsylvania",
    "RI": "Rhode Island", "SC": "South Carolina", "SD": "South Dakota", "TN": "Tennessee", "TX": "Texas",
    "UT": "Utah", "VT": "Vermont", "VA": "Virginia", "WA": "Washington", "WV": "West Virginia",
    "WI": "Wisconsin", "WY": "Wyoming", "PR": "Puerto Rico", "DC": "DC",
}  # fmt: skip
_CODE_BY_NEWS_ABBREVIATION = {
    "Ala": "AL", "Ariz": "AZ", "Ark": "AR", "Calif": "CA", "Colo": "CO", "Conn": "CT", "Del": "DE", "Fla": "FL",
    "Ga": "GA", "Ill": "IL", "Ind": "IN", "Kan": "KS", "Ky": "KY", "La": "LA", "Md": "MD", "Mass": "MA",
    "Mich": "MI", "Minn": "MN", "Miss": "MS", "Mo": "MO", "Mont": "MT", "Neb": "NE", "Nev": "NV", "N.H": "NH",
    "N.J": "NJ", "N.M": "NM", "N.Y": "NY", "N.C": "NC", "N.D": "ND", "Okla": "OK", "Ore": "OR", "Pa": "PA",
    "R.I": "RI", "S.C": "SC", "S.D": "SD", "Tenn": "TN", "Vt": "VT", "Va": "VA", "Wash": "WA", "W.Va": "WV",
    "Wis": "WI", "Wyo": "WY", "D.C": "DC",
}  # fmt: skip
# These are also words, degrees or initialisms ("Ann Lee, MD"), so they need a ZIP code or other evidence of a city.
_AMBIGUOUS_ABBREVIATIONS = parse_word_set("""AL AR CO CT HI ID IN LA MA MD ME MS OH OK OR PA PR SD
    Del Ill Mass Miss Mo Pa Wash""")
_CITIES = parse_word_set("""
    Birmingham Mobile Huntsville Rock Denver Boulder Springs Aurora Hartford Haven Stamford Honolulu Boise Indianapolis
    Bloomington Orleans Rouge Boston Cambridge Worcester Springfield Baltimore Annapolis Bethesda Portland Bangor
    Biloxi Columbus Cleveland Cincinnati Dayton Toledo Akron Tulsa City Salem Eugene Bend Philadelphia Pittsburgh
    Harrisburg Falls Seattle Chicago County""")
_LOCATIVE_CONTEXT = re.compile(r"\b(?:[Ii]n|[Nn]ear|[Ff]rom|of|St\.?,|Street,|Ave\.?,)(?: [A-Z][a-z.]+){1,3}$")
_STREET_TYPES = {
    "Ave": "Avenue", "Av": "Avenue", "Ct": "Court", "Ln": "Lane", "Pl": "Place", "Pkwy": "Parkway",
    "Cir": "Circle", "Sq": "Square", "Ter": "Terrace", "Trl": "Trail", "Expy": "Expressway", "Fwy": "Freeway",
}  # fmt: skip
_SUBUNITS = {"Apt": "apartment", "Ste": "suite", "Bldg": "building"}
COMPASS_POINTS = {"N": "North", "E": "East", "S": "South", "W": "West"}
_STREET_TYPE = "|".join([*_STREET_TYPES, *_STREET_TYPES.values(), "St|Street|Rd|Road|Blvd|Boulevard|Dr|Drive|Way"])
_STATE_CODE, _ZIP_CODE = "|".join(_STATES), r"(?P<zip>\d{5}(?:-\d{4})?)\b(?![.,]\d)"
_NEWS_ABBREVIATION = "|".join(map(re.escape, _CODE_BY_NEWS_ABBREVIATION))


def _get_state_name(abbreviation: str) -> str:
    return _STATES[_CODE_BY_NEWS_ABBREVIATION.get(abbreviation, abbreviation)]


def _verbalize_zip_code(match: Match) -> str:
    state, previous = match["state"].rstrip("."), get_previous_word(match)
    if state in ("ID", "IN", "MS", "OK", "OR", "PR") and not previous.endswith(",") and previous not in _CITIES:
        return match[0]
    name = state if state in _STATES.values() else _get_state_name(state)
    return f"{name} {', '.join(map(spell_digits, match['zip'].split('-')))}"


def _verbalize_state(match: Match) -> str:
    abbreviation, following = match["state"].rstrip("."), get_next_word(match)
    has_context = _LOCATIVE_CONTEXT.search(match.string, max(match.start() - 40, 0), match.end("city"))
    if abbreviation in _AMBIGUOUS_ABBREVIATIONS and not (has_context or match["city"] in _CITIES):
        return match[0]
    if abbreviation in ("OR", "IN") and following.istitle():  # "Boston, OR Denver"
        return match[0]
    return f"{match['city']}, {_get_state_name(abbreviation)}{get_final_period(match)}"


def _verbalize_party(match: Match) -> str:
    party = {"D": "Democrat", "R": "Republican", "I": "independent"}[match[1]]
    return f"{party} of {_get_state_name(match[2].rstrip('.'))}"


RULES: list[Rule] = [
    (
        rf"\b(?P<state>{_STATE_CODE}|{'|'.join(_STATES.values())}|(?:{_NEWS_ABBREVIATION})\.),? {_ZIP_CODE}",
        _verbalize_zip_code,
    ),
    (
        rf"\b(?P<city>[A-Z][a-z]{{2,20}}), (?P<state>(?:{_STATE_CODE})\b(?![-'/])|(?:{_NEWS_ABBREVIATION})\.)",
        _verbalize_state,
    ),
    (rf"(?:(?<=\()|(?<=, ))([DRI])-((?:{_STATE_CODE})\b|(?:{_NEWS_ABBREVIATION})\.)", _verbalize_party),
    (
        rf"(?<=\d )([NS]?[EW]|[NS])\.?(?=(?: [A-Z\d]\w{{1,20}}){{1,3}} (?:{_STREET_TYPE})\b)",
        lambda match: "".join(COMPASS_POINTS[letter] for letter in match[1]).title(),
    ),
    (
        rf"\b([A-Z][a-z]{{1,20}}|\d{{1,3}}(?:st|nd|rd|th)) ({'|'.join(_STREET_TYPES)})\b(?! Maria)\.?",
        lambda match: f"{match[1]} {_STREET_TYPES[match[2]]}{get_final_period(match)}",
    ),
    (
        r"\b(?:(?<=[Ww]ind )|(?<=[Ww]inds )|(?<=[Ww]ind: )|(?<=mph )|(?<=km/h ))([NSEW]?[NS][EW]|[NSEW])\b",
        lambda match: " ".join(COMPASS_POINTS[letter] for letter in match[1]),
    ),
    (r"\b(?:Apt|Ste|Bldg)\b\.?(?= #?(?:\d|[A-Z]\b))", lambda match: _SUBUNITS[match[0].rstrip(".")]),
]
