"""Classify tokens as words or as letter sequences that are spelled out."""

import re
from collections.abc import Sequence

from joint.text.en.interjections import pronounce_interjection
from joint.text.en.lexicon import lookup_phonemes, pronounce_letters
from joint.text.rules import parse_word_set

_MAX_WORD_LETTERS = 28  # keeps a word under 200 phonemes even if it is spelled out

# Upper-case tokens of two letters are spelled out, except these.
_SHORT_WORDS = parse_word_set("""ah am an as at aw be by do eh go ha he hi if in is it ma me my no of oh on or ow ox
    so to uh um up us we ye yo""")
# Pronounceable as words, but spelled out when in upper case among lower-case words.
_INITIALISMS = parse_word_set("""aarp abs aclu ada aka ali ama ap api apr asap ceo cia cod dea des doe doi dos eps
    epa era eta eu faq fia gi gps gui ide ima ios ip ipo ira iso it la mba mia mit nsa nyse oem os pac pos roi
    sas sat sec sla sos suv uae ucla ufo ui un ups uri url us usa uv vip who
    est ist aest led aqi uuid""")
_NEVER_AFTER_ARTICLE = parse_word_set("and or is was to through")
_SYLLABLES = re.compile(
    r"(?:[bcfgps]l|[bcdfgpt]r|s[ckmnptw]|s[cpt]r|[cpstw]h|[^aeiou])?[aeiouy]{1,3}"
    r"(?:[^aeiouy]{1,3}[aeiouy]{1,2})*+(?:[lmnrs][^aeiouy]|[ct]h|ck|[cfpx]t|[^aeiouy])?s?"
)


def flag_letters(letters: str) -> str:
    """Prefix each of `letters` with a backtick, so that later rules spell it out, even A and I."""
    return "".join(f" `{letter}" for letter in letters.upper()) + " "


def is_pronounced_as_letters(word: str) -> bool:
    """Whether the lexicon pronounces the lower-case `word` as its letter names, as for "fbi"."""
    return _strip_stress(lookup_phonemes(word)) == _strip_stress(pronounce_letters(word))


def is_initialism(word: str) -> bool:
    """Whether the lower-case `word` is an initialism, by `_INITIALISMS` or by the lexicon."""
    return word in _INITIALISMS or is_pronounced_as_letters(word)


def verbalize_tokens(tokens: Sequence[str]) -> list[str]:
    """Convert one clause's `tokens`, of letters and apostrophes, to lower-case words and single capitals."""
    is_caps = [_is_uppercase_word(token) for token in tokens]
    all_caps = len(tokens) > 1 and any(is_caps) and all(token.isupper() for token in tokens)
    spoken: list[str] = []
    for index, (before, token, after) in enumerate(zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False)):
        in_caps = all_caps or any(is_caps[max(index - 1, 0) : index] + is_caps[index + 1 : index + 2])
        if token[0] == "`":
            spoken.append(token[1:])
        elif token in ("A", "I", "a", "i"):
            spoken.append(token.upper() if _is_letter(token, before, after, in_caps) else token.lower())
        else:
            spoken += _verbalize_token(token, in_caps and (all_caps or before.lower() != "the"))
    return spoken


def _is_uppercase_word(token: str) -> bool:
    word = token.lower()
    return len(word) > 1 and token.isupper() and bool(lookup_phonemes(word)) and not _is_spelled(word, in_caps=False)


def _is_letter(token: str, before: str, after: str, in_caps: bool) -> bool:
    """Whether `token`, an A or an I, is a letter and not the article or the pronoun."""
    if token in "Aa" and (after in _NEVER_AFTER_ARTICLE or (len(after) == 1 and after.isupper() and token == "A")):
        return True
    if token.islower():
        return token == "a" and bool(before) and not after
    neighbors = [other for other in (before, after) if len(other) == 1 and other.isupper()]
    if any(other not in "AIO" for other in neighbors) or (neighbors and len(before) < 2 and len(after) < 2):
        return True
    if token == "I" or not before:
        return False
    return not after or not (in_caps or after[0].isupper())


def _verbalize_token(token: str, in_caps: bool) -> list[str]:
    if ("'" in token and not lookup_phonemes(token.lower())) or re.fullmatch(r"[A-Z]{2,}'s", token):
        stem, _, ending = token.rpartition("'")
        if ending.lower() in ("s", "d", "ll") and "'" not in stem and stem != "I":
            *head, last = [stem.upper()] if len(stem) == 1 else _verbalize_token(stem, in_caps)
            return [*head, *_split_long_word(f"{last}'{ending.lower()}")]
    if "'" in token:
        return _split_long_word(token.lower())
    if re.fullmatch(r"[A-Z]{2,}s", token):
        *head, last = _verbalize_token(token[:-1], in_caps)
        return [*head, *_split_long_word(last + ("'s" if last.isupper() else "s"))]
    parts = re.findall(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+", token)
    if len(parts) > 1 and not lookup_phonemes(token.lower()) and not re.match(r"Ma?c[A-Z]", token):
        return [word for part in parts for word in _verbalize_token(part, in_caps=False)]
    word = token.lower()
    if len(word) == 1 or (_is_spelled(word, in_caps) if token.isupper() else _is_unpronounceable(word)):
        return list(word.upper())
    return _split_long_word(word)


def _is_unpronounceable(word: str) -> bool:
    return not re.search("[aeiouy]", word) and not lookup_phonemes(word) and not pronounce_interjection(word)


def _is_spelled(word: str, in_caps: bool) -> bool:
    """Whether `word`, written in upper case, is spelled out. `in_caps`: the adjacent words are upper-case too."""
    if "'" in word or (word in _SHORT_WORDS and word not in _INITIALISMS):
        return False
    if len(word) > 3 and pronounce_interjection(word):
        return False
    phonemes = lookup_phonemes(word)
    if _is_unpronounceable(word) or is_pronounced_as_letters(word):
        return True
    if in_caps:
        return not phonemes and len(word) <= 3 and not _SYLLABLES.fullmatch(word)
    if word in _INITIALISMS or len(word) == 2:
        return True
    return not phonemes and (len(word) == 3 or (len(word) < 7 and not _SYLLABLES.fullmatch(word)))


def _strip_stress(phonemes: Sequence[str]) -> list[str]:
    return [phoneme.rstrip("012") for phoneme in phonemes]


def _split_long_word(word: str) -> list[str]:
    parts = (word[start : start + _MAX_WORD_LETTERS].strip("'") for start in range(0, len(word), _MAX_WORD_LETTERS))
    return [part for part in parts if part]
