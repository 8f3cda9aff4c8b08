"""Homograph disambiguation from the neighbouring words."""

from collections.abc import Sequence
from functools import cache

from joint.text.en.lexicon import Phonemes, find_g2p_en_file
from joint.text.rules import parse_word_set

# g2p_en's list gives the verb first, except for these.
_SWAPPED = parse_word_set("""analyses articulate content exploit exploits fragment imprint misconduct misuse mouth
    object precipitate predicate rebel segment subcontract torment""")
# Entries that are wrong, or whose second pronunciation is too rare to predict. The lexicon covers these.
_IGNORED = parse_word_set("""absent accents affect affects allies baths blessed certificate certificates closer
    closes collect collects combats combine compact complex concert concerts contents counterbalance
    counterbalances crooked curate cursed discard discards dogged entrance entrances envelope envelopes essay
    essays excess excise impress instinct inverse jagged learned mandate mouths pontificate pontificates
    prefixes presage presages process processes processing prospect prospects purport quadruple quadruples
    ragged recapped recapping refresh relaying rethink rethinks surmise surmises underline underlines
    undertaking undertakings unused upset""")
# Word: verb pronunciation|other pronunciation.
_OVERRIDES = {
    "alternate": "AO1 L T ER0 N EY2 T|AO1 L T ER0 N AH0 T",
    "bow": "B AW1|B OW1",
    "conduct": "K AH0 N D AH1 K T|K AA1 N D AH0 K T",
    "dove": "D OW1 V|D AH1 V",
    "lead": "L IY1 D|L EH1 D",
    "live": "L IH1 V|L AY1 V",
    "lives": "L IH1 V Z|L AY1 V Z",
    "minute": "M IH1 N AH0 T|M AY0 N UW1 T",
    "project": "P R AH0 JH EH1 K T|P R AA1 JH EH0 K T",
    "projects": "P R AH0 JH EH1 K T S|P R AA1 JH EH0 K T S",
    "recount": "R IH0 K AW1 N T|R IY1 K AW2 N T",
    "recounts": "R IH0 K AW1 N T S|R IY1 K AW2 N T S",
    "refuse": "R IH0 F Y UW1 Z|R EH1 F Y UW2 S",
    "tear": "T EH1 R|T IH1 R",
    "tears": "T EH1 R Z|T IH1 R Z",
    "wind": "W AY1 N D|W IH1 N D",
    "winds": "W AY1 N D Z|W IH1 N D Z",
    "wound": "W AW1 N D|W UW1 N D",
}
_MOSTLY_VERBS = parse_word_set("""animate bow compress console construct constructs convert converts dictate dictates
    diffuse excuse implement implements incorporate initiate initiates insert inserts invite invites live
    produce progresses recall recalls recount recounts refuse reject rejects resume rewrite separates tear use
    uses""")

_SUBJECTS = parse_word_set("i you we they he she who")
_MODALS = parse_word_set("""to will would shall should can could may might must cannot do does did don't doesn't
    didn't won't wouldn't shouldn't can't couldn't mustn't please let's i'll you'll we'll they'll he'll
    she'll""")
_DETERMINERS = parse_word_set("the a an my your his our their its this these those every each some any another")
_OBJECTS = parse_word_set("me him her us them it myself yourself himself herself itself ourselves themselves")
_PREPOSITIONS = parse_word_set("of in on at for with by from without into under about against through")
_ADJECTIVES = parse_word_set("""no her new old good great strong cold many few several own other whose first last
    very too so more most such much one two three nine human daily save saved saves saving lost""")
_BE = parse_word_set("am is are was were be been being isn't aren't wasn't weren't it's i'm we're you're they're")
_HAVE = parse_word_set("have has had having haven't hasn't hadn't i've you've we've they've")
_ADVERBS = parse_word_set("not never always also often just already ever really still only then now usually all")
_PAST = parse_word_set("yesterday ago last earlier was were had said")
_METAL_BEFORE = parse_word_set("of like contains contain containing molten pencil with")
_METAL_AFTER = parse_word_set("""pipe pipes paint poisoning pencil pencils acid weight weights bullet bullets levels
    exposure free ore shot balloon""")
_BROADCAST_BEFORE = parse_word_set("go goes going went gone broadcast streamed streaming performed played aired")
_BROADCAST_AFTER = parse_word_set("""music show shows stream streams streaming broadcast concert performance audience
    coverage television video wire wires ammunition animals event events demo band bait data updates""")
_SMALL_QUANTITY_NOUNS = parse_word_set("amount amounts detail details particle particles quantity quantities traces")


@cache
def load_homographs() -> dict[str, tuple[Phonemes, Phonemes]]:
    """Map each homograph to its verb pronunciation (for "read", the present tense) and its other pronunciation."""
    table = {}
    for line in find_g2p_en_file("homographs.en").read_text(encoding="utf-8").splitlines():
        word, *pair = line.split("|")[:3]
        word = word.lower()
        if not word.startswith("#") and len(pair) == 2 and word not in _IGNORED:
            table[word] = pair[::-1] if word in _SWAPPED else pair
    table.update({word: pair.split("|") for word, pair in _OVERRIDES.items()})
    return {word: (tuple(verb.split()), tuple(other.split())) for word, (verb, other) in table.items()}


def disambiguate_homograph(clause: Sequence[str], index: int) -> Phonemes:
    """Return the phonemes of `clause[index]` in its context, or () if it is not a homograph."""
    word = clause[index]
    if word not in load_homographs():
        return ()
    before = [other for other in clause[max(index - 4, 0) : index] if other not in _ADVERBS]
    first, second = load_homographs()[word]
    return first if _uses_first_pronunciation(word, ["", "", *before], [*clause[index + 1 : index + 6], ""]) else second


def _uses_first_pronunciation(word: str, before: list[str], after: list[str]) -> bool:
    previous, following = before[-1], after[0]
    match word:
        case "read":
            if previous in _MODALS or (previous in _SUBJECTS and before[-2] in _MODALS) or previous in _DETERMINERS:
                return True
            if previous in _HAVE | _BE or before[-2] in _HAVE or not _PAST.isdisjoint(after):
                return False
            return previous in ("", "i", "you", "we", "they", "and", "or", "people", "good", "me", "us")
        case "used":
            return following != "to" or (previous in _BE and before[-2] not in _SUBJECTS and previous[-2:] != "'m")
        case "minute":
            return following not in _SMALL_QUANTITY_NOUNS
        case "lead":
            if previous in _MODALS or previous in _SUBJECTS or following in _DETERMINERS | _OBJECTS:
                return True
            is_subject = not previous and following in _BE
            return not (following in _METAL_AFTER or is_subject or previous in _METAL_BEFORE)
        case "live" if previous not in _MODALS and previous not in _SUBJECTS:
            if previous in _BE or previous in _BROADCAST_BEFORE or following in _BROADCAST_AFTER:
                return False
        case "lives" if previous not in _DETERMINERS | _ADJECTIVES | _PREPOSITIONS and previous[-2:] != "'s":
            if previous and following in (_PREPOSITIONS - {"of"}) | {"here", "there", "near", "alone", "next"}:
                return True
        case "wind" | "winds" | "wound" if following in ("up", "down", "around", "round"):
            return previous not in _DETERMINERS
        case "wound" if previous in _MODALS:
            return False
        case "close" if following in ("to", "by", "enough") and previous not in _MODALS:
            return False
    return _is_verb(word, previous, following)


def _is_verb(word: str, previous: str, following: str) -> bool:
    if previous in _MODALS or previous in _SUBJECTS or (previous == "it" and word.endswith("s")):
        return True
    if previous in _DETERMINERS or previous in _PREPOSITIONS or previous in _ADJECTIVES or previous in _BE:
        return False
    if previous.endswith("'s") or following in _BE or following == "of":
        return False
    return following in _DETERMINERS or following in _OBJECTS or word in _MOSTLY_VERBS
