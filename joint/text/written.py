"""Inverse text normalisation of English: spoken words to their written form."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from joint.text.en.itn import capitalization, numbers
from joint.text.en.itn.capitalization import ABBREVIATED_TITLES, AUXILIARIES, NON_FINAL_WORDS, SUBJECTS
from joint.text.en.itn.numbers import DIGIT_WORDS, match_any
from joint.text.rules import Match

_QUESTION = re.compile(
    f"(?!do it ){match_any(AUXILIARIES.split())}{match_any(SUBJECTS.split())}"
    "|(?:is|was|does|did|are) (?:this|that|the) |have (?:you|we|they) |(?:what|where|who|how)'s "
    rf"|(?:what(?: time)?|when|where|who|why|how(?: many \w+| much| long| old| far)?) "
    f"{match_any([*AUXILIARIES.split(), 'have'])}"
)


def to_written(words: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield the written spans of the lower-case spoken sentence `words`, each with the count of words it covers.

    >>> list(to_written("it costs twenty five dollars".split()))
    [('It', 1), ('costs', 1), ('$25.', 3)]
    """
    spoken, start = "".join(f"{word} " for word in words), 0
    while start < len(spoken):
        text, end = _format_next_span(spoken, start)
        if start == 0:
            text = text[:1].upper() + text[1:]
        if end == len(spoken):
            text = text.removesuffix(".") + ("?" if _QUESTION.match(spoken) else ".")
        yield text, spoken.count(" ", start, end)
        start = end


def is_bound_pair(first: str, second: str) -> bool:
    """Whether a pause between the spoken words `first` and `second` is more likely a hesitation than a sentence end."""
    is_dictated = all(word in DIGIT_WORDS for word in (first, second)) or len(first) == len(second) == 1
    return is_dictated or first in NON_FINAL_WORDS or first in ABBREVIATED_TITLES


def _format_next_span(spoken: str, start: int) -> tuple[str, int]:
    for pattern, format_match in _compile_rules():
        if (match := pattern.match(spoken, start)) and match[0] and (text := format_match(match)):
            return text, match.end()
    end = spoken.index(" ", start)
    return spoken[start:end], end + 1


@cache
def _compile_rules() -> list[tuple[re.Pattern[str], Callable[[Match], str | None]]]:
    return [(re.compile(pattern), format_match) for pattern, format_match in [*numbers.RULES, *capitalization.RULES]]
