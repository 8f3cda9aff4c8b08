"""Regroup streamed text fragments into passages that can be normalised independently."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from joint.text.markdown import METADATA_LINE
from joint.text.normalize import normalize

MAX_PASSAGE_CHARACTERS = 2000  # buffered without a sentence end
_MAX_MARKUP_CHARACTERS = 20_000  # buffered while markup is open
_CONTEXT_CHARACTERS = 200
# The markup that a boundary must not split, as (start, end). The lookaheads await the rest of a streamed delimiter.
_MARKUP_DELIMITERS = {
    "front_matter": (r"\A\ufeff?(?:---|\+\+\+) *\r?(?=\n)", rf"\n(?!\r\n|{METADATA_LINE}).*(?=\n)"),
    "fence": (r"(?:```|~~~)(?=[^`\n]*+\n)", r"\n[ >]*(?:```|~~~)[`~ \r]*(?=\n)"),
    "code": (r"(?<![`\w])`{1,2}(?=[^`])", r"`+(?=[^`])|(?=\n)"),
    "comment": (r"<!--", r"-->"),
    "script": (r"<(?:script|style)\b", r"</(?:script|style)>"),
    "tag": (r"<\w+\s+[\w-]+=", r">|(?=\n\s*\n)"),
    "display_math": (r"\$\$|\\[(\[]", r"\$\$|\\[)\]]|(?=\n\s*\n)"),
    "math": (r"\$(?=[^\s\d$,.])", r"\$|(?=\n)"),
    "link": (r"\[(?<!\x1b\[)", r"\](?:\([^)\n]*+[)\n]|(?=[^(]))|(?=\n\s*\n)"),
}
_MARKUP_END = {name: re.compile(end) for name, (_, end) in _MARKUP_DELIMITERS.items()}
_MARKUP_OR_CANDIDATE_END = re.compile(
    "".join(f"(?P<{name}>{start})|" for name, (start, _) in _MARKUP_DELIMITERS.items())
    + r"""[.?!…]["'”’)\]*_]{0,4}\s+|[。？！]|\n\s*"""
)
_NEXT_WORD = re.compile(r"\W*+\w\S*+\s")
_PROBE_CONTINUATIONS = ("Lee ", "5 ", "and ")  # every abbreviation continues with one of these
_normalize = lru_cache(maxsize=16)(normalize)  # an undecided boundary is checked again after each fragment


def _ends_sentence(text: str, continuations: Iterable[str]) -> bool:
    """Whether, for all `continuations`, a sentence ends after `text` and a split there leaves `normalize` unchanged."""
    spoken = _normalize(text).rstrip(",.?!")
    heads = [f"{spoken}{mark} " for mark in ".?!"] if spoken else [""]
    return all(
        _normalize(text + continuation) in [(head + _normalize(continuation)).rstrip() for head in heads]
        for continuation in continuations
    )


def passages(
    fragments: Iterable[str], ends_sentence: Callable[[str, Iterable[str]], bool] = _ends_sentence
) -> Iterator[str]:
    """Yield the text of `fragments`, split as soon as a sentence end is certain: "Dr. " needs the next word.

    `ends_sentence(text, continuations)` confirms each candidate boundary. Markup, such as a link, is never split.
    """
    text, search_start, markup_end, is_first = "", 0, 0, True
    for fragment in fragments:
        for start in range(0, len(fragment), _CONTEXT_CHARACTERS):
            text += fragment[start : start + _CONTEXT_CHARACTERS]
            is_markup_open = False
            while candidate := _MARKUP_OR_CANDIDATE_END.search(text, search_start):
                end = candidate.end()
                if candidate.lastgroup == "front_matter" and not is_first:
                    search_start = end
                    continue
                if candidate.lastgroup:
                    if is_markup_open := not (closing := _MARKUP_END[candidate.lastgroup].search(text, end)):
                        break
                    search_start = markup_end = closing.end()
                    continue
                next_word = _NEXT_WORD.match(text, end)
                context_start = markup_end if end > _CONTEXT_CHARACTERS else 0  # never inside markup
                context = text[max(end - _CONTEXT_CHARACTERS, context_start) : end]
                if ends_sentence(context, [next_word[0]] if next_word else _PROBE_CONTINUATIONS):
                    yield text[:end]
                    text, search_start, markup_end, is_first = text[end:], 0, 0, is_first and text[:end].isspace()
                elif next_word:
                    search_start = end
                else:
                    break
            if len(text) > _MAX_MARKUP_CHARACTERS or (
                len(text) - markup_end > MAX_PASSAGE_CHARACTERS and not is_markup_open
            ):
                min_length = len(text) - MAX_PASSAGE_CHARACTERS // 2
                end = text.rfind(", ", min_length) + 1 or text.rfind(" ", min_length) + 1 or len(text)
                yield text[:end]
                text, search_start, markup_end, is_first = text[end:], 0, 0, False
    yield text
