"""Ordered regular expression rules, and access to the context of a match."""

import re
from collections.abc import Callable, Iterable

Match = re.Match[str]
Rule = tuple[str, str | Callable[[Match], str]]
InverseRule = tuple[str, Callable[[Match], str | None]]  # returns the written form, or None to reject the match


def apply_rules(text: str, rules: Iterable[Rule]) -> str:
    """Substitute each (pattern, replacement) of `rules` throughout `text`, in order."""
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def get_previous_word(match: Match) -> str:
    """Return the token before `match`, with its case and punctuation, or "" at the start of the text."""
    return "".join(match.string[max(match.start() - 30, 0) : match.start()].split()[-1:])


def get_next_word(match: Match) -> str:
    """Return the word after `match`, or "" if punctuation or the end of the text comes first."""
    found = re.match(r" {0,3}(\w*)", match.string[match.end() : match.end() + 30])
    return found[1] if found else ""


def parse_word_set(words: str) -> frozenset[str]:
    """Return the set of the whitespace-separated `words`."""
    return frozenset(words.split())
