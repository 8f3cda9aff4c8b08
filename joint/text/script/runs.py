"""The form that every kind of input is parsed to: blocks of uniformly directed runs."""

from itertools import groupby
from typing import NamedTuple

from joint.text.script.style import Style
from joint.text.symbols import Word


class Run(NamedTuple):
    """Source `text` in one `style`, or a break, which has no text."""

    text: str
    style: Style = Style()
    words: tuple[Word, ...] | None = None  # spoken instead of `text`
    break_seconds: float | None = None


class Boundary(NamedTuple):
    """The start or end of a `p` or `s` element, and the pause that it adds between sentences."""

    pause_seconds: float


class Block(NamedTuple):
    """Whole sentences that are normalized together. `pause_seconds` separates them from preceding speech."""

    runs: list[Run]
    pause_seconds: float = 0.0


def merge_runs(runs: list[Run]) -> list[Run]:
    """Join adjacent `runs` of ordinary text in one style, which a parser splits anywhere."""
    merged: list[Run] = []
    for (style, words, break_seconds), group in groupby(runs, lambda run: run[1:]):
        if words is None and break_seconds is None:
            merged.append(Run("".join(run.text for run in group), style))
        else:
            merged += group
    return merged
