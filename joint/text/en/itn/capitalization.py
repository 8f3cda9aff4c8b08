"""ITN rules for initialisms, titles and proper nouns. In these patterns a space follows every word."""

from joint.text.en.abbreviations import TITLES
from joint.text.en.itn.numbers import BEFORE_DATES, NUMBER_WORDS, match_any
from joint.text.en.spelling import is_initialism, is_pronounced_as_letters
from joint.text.en.tn.dates import MONTHS
from joint.text.rules import InverseRule, Match, get_next_word, get_previous_word, parse_word_set

ABBREVIATED_TITLES = {TITLES[key]: f"{key.title()}." for key in ("mr", "mrs", "ms")}
_FULL_TITLES = parse_word_set("professor captain colonel lieutenant sergeant senator governor president saint")
_OTHER_TITLES = {"doctor": "Dr."} | {title: title.title() for title in _FULL_TITLES}
_PROPER_NOUNS = set(MONTHS) | parse_word_set("""monday tuesday wednesday thursday friday saturday sunday christmas
    easter africa african america american americans asia asian australia australian brazil britain british canada
    canadian chinese dutch egypt england english europe european france french german germany greece greek india
    indian ireland irish italian italy japan japanese korea korean latin london mexican mexico paris roman rome russia
    russian scotland scottish spain spanish""")
_DETERMINERS = parse_word_set("a an the my your our their its every")
NON_FINAL_WORDS = _DETERMINERS | parse_word_set("and or but of to from with into than because if very")
SUBJECTS = "i you he she it we they there"
AUXILIARIES = """am is are was were do does did can could will would shall should may has isn't aren't wasn't
    don't doesn't didn't can't couldn't won't wouldn't shouldn't haven't"""
_NOT_NAMES = NON_FINAL_WORDS | parse_word_set(f"""{SUBJECTS} {AUXILIARIES} me him her his us them this that these
    those who whom whose which what when where why how in on at by for as about after before not no yes so then now
    here please have had must might said says told came went gave took made knew thought just also never today
    tomorrow yesterday again""")


def _format_letters(match: Match) -> str | None:
    letters = match[0].replace(" ", "")
    stem = letters.removesuffix("'s")
    if letters in ("a", "ia") or (stem[0] in "ai" and not is_initialism(stem) and is_initialism(stem[1:])):
        return None  # the article, or the pronoun
    if set(stem) <= set("aio") and stem not in ("i", "o", "ai"):
        return None
    if stem[-1] in "ai" and get_next_word(match) and not is_initialism(stem) and is_initialism(stem[:-1]):
        return f"{stem[:-1].upper()} {letters[len(stem) - 1 :].replace('i', 'I')}"
    return stem.upper() + letters[len(stem) :]


def _is_name(word: str) -> bool:
    return word.split("'")[0] not in _NOT_NAMES and word not in NUMBER_WORDS


def _format_title(match: Match) -> str | None:
    title, name = match[1].strip(), match[2]
    if title in ABBREVIATED_TITLES:
        return f"{ABBREVIATED_TITLES[title]} {name.capitalize()}" if _is_name(name) else None
    determiners = _DETERMINERS & set(match.string[max(match.start() - 30, 0) : match.start()].split()[-2:])
    if determiners or get_previous_word(match) in ("his", "her") or not _is_name(name) or name.endswith("ed"):
        return None
    return f"{_OTHER_TITLES[title]} {name.capitalize()}"


def _format_word(match: Match) -> str | None:
    word, ending = match[1], match[2] or ""
    if word in ("may", "march") and get_previous_word(match) not in BEFORE_DATES - {"on", "last", "next"}:
        return None
    if word in _PROPER_NOUNS or word == "i":
        return word.title() + ending
    return word.upper() + ending if len(word) > 1 and is_pronounced_as_letters(word) else None


RULES: list[InverseRule] = [
    (r"(?:[a-z] ){0,31}[a-z](?:'s)? ", _format_letters),
    (r"mister (?=and missus )", lambda _: "Mr."),
    (f"({match_any([*ABBREVIATED_TITLES, *_OTHER_TITLES])})([a-z']+) ", _format_title),
    (r"([a-z]+)('[a-z]+)? ", _format_word),
]
