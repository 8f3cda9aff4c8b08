"""Pronounce a block as a whole, so that markup inside a sentence changes neither its reading nor its phrasing."""

import logging
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, tee
from typing import NamedTuple

from joint.tasks.source_words import SourceWord, map_source_words
from joint.text.en.oov import append_inflection
from joint.text.language import Language
from joint.text.script.runs import Block, Run
from joint.text.script.style import Style
from joint.text.symbols import Word

log = logging.getLogger(__name__)

_PLACEHOLDERS = ("zanzibar", "timbuktu", "katmandu")  # dictionary words that no normalization rule changes


class Passage(NamedTuple):
    """Spoken `words` with one of `styles` each, and the words as typed."""

    words: list[Word]
    styles: list[Style]
    source_words: list[SourceWord]
    breaks: dict[int, float]  # seconds of silence before the word at an index, which may be len(words)


def pronounce_blocks(blocks: Iterable[Block], language: Language) -> Iterator[Passage]:
    """Yield a passage for each of `blocks` that has words or breaks. Adjacent block pauses merge to the longest."""
    blocks, block_copies = tee(blocks)
    texts = language.transliterate_parts("".join(_insert_placeholders(b.runs, _PLACEHOLDERS[0])) for b in block_copies)
    pause_seconds, has_speech = 0.0, False
    for text, block in zip(texts, blocks, strict=True):
        pause_seconds = max(pause_seconds, block.pause_seconds)
        if any(run.words is not None for run in block.runs):
            passage = _pronounce_with_placeholders(block.runs, language)
        else:
            words = language.pronounce(text) if text.strip() else []
            passage = _build_passage(block.runs, [run.text for run in block.runs], words, language)
        if passage.words:
            passage.breaks[0] = passage.breaks.get(0, 0.0) + pause_seconds * has_speech
            pause_seconds, has_speech = 0.0, True
        if passage.breaks:
            yield passage


def _pronounce_with_placeholders(runs: list[Run], language: Language) -> Passage:
    """Normalize `runs` as one text, with a placeholder word for each run that has its own words."""
    source, replaced_runs = "".join(run.text for run in runs), [run for run in runs if run.words is not None]
    for placeholder in (word for word in _PLACEHOLDERS if word not in source.lower()):
        texts = _insert_placeholders(runs, placeholder)
        words = language.pronounce("".join(texts))
        indices = [index for index, word in enumerate(words) if word.text in (placeholder, f"{placeholder}'s")]
        if len(indices) == len(replaced_runs):
            passage = _build_passage(runs, texts, words, language)
            return _replace_placeholders(passage, placeholder, dict(zip(indices, replaced_runs, strict=True)))
    log.warning("ignored the pronunciations in %.60r: one is inside an address, a formula or a comment", source)
    return _build_passage(runs, [run.text for run in runs], language.pronounce(source), language)


def _build_passage(runs: list[Run], texts: list[str], words: list[Word], language: Language) -> Passage:
    """Assign the styles and breaks of `runs` to the `words` of their `texts`, by each source word's first letter."""
    text, run_starts = "".join(texts), [0, *accumulate(map(len, texts))]
    passage, offsets, cursor = Passage(words, [], map_source_words(language, text, words), {}), list[int](), 0
    for token, spoken_indices in passage.source_words:
        start = text.index(token, cursor)
        offsets.append(next((index for index, character in enumerate(token, start) if character.isalnum()), start))
        passage.styles.extend([runs[bisect_right(run_starts, offsets[-1]) - 1].style] * len(spoken_indices))
        cursor = start + len(token)
    word_starts = [*(word.spoken_indices.start for word in passage.source_words), len(words)]
    for run, start in zip(runs, run_starts, strict=False):
        if run.break_seconds is not None:
            index = word_starts[bisect_left(offsets, start)]
            passage.breaks[index] = passage.breaks.get(index, 0.0) + run.break_seconds
    return passage


def _replace_placeholders(passage: Passage, placeholder: str, runs: dict[int, Run]) -> Passage:
    """Return `passage` with the words and the text of `runs`, which are keyed by their placeholder's word index."""
    result, starts = Passage([], [], [], {}), [0]
    for index, (word, style) in enumerate(zip(passage.words, passage.styles, strict=True)):
        words = list(runs[index].words or ()) if index in runs else [word]
        if index in runs and words and word.text != placeholder:
            words[-1] = replace(words[-1], phonemes=append_inflection(words[-1].phonemes, "s"))
        result.words.extend(words)
        result.styles.extend([runs[index].style if index in runs else style] * len(words))
        starts.append(len(result.words))
        if index in runs and result.words and (words or word.mark):  # an empty replacement leaves its punctuation
            result.words[-1] = replace(result.words[-1], mark=word.mark)
    typed_texts = (run.text.strip() for run in runs.values())
    for token, indices in passage.source_words:
        typed = re.sub(placeholder, lambda _: next(typed_texts), token, flags=re.IGNORECASE | re.ASCII)
        result.source_words.append(SourceWord(typed, range(starts[indices.start], starts[indices.stop])))
    for index, seconds in passage.breaks.items():
        result.breaks[starts[index]] = result.breaks.get(starts[index], 0.0) + seconds
    return result


def _insert_placeholders(runs: list[Run], placeholder: str) -> list[str]:
    """Return the text to normalize for each of `runs`. A space separates a placeholder from an adjacent word."""
    texts, is_after_word, is_after_placeholder = [], False, False
    for run in runs:
        is_replaced = run.words is not None
        text = run.text if not is_replaced else placeholder if run.text.islower() else placeholder.capitalize()
        needs_space = is_after_word and (is_replaced or is_after_placeholder) and text[:1].isalnum()
        is_padded = is_replaced and bool(run.text.strip())
        leading, trailing = is_padded and run.text[0].isspace(), is_padded and run.text[-1].isspace()
        texts.append(" " * (needs_space or leading) + text + " " * trailing)
        if text:
            is_after_word, is_after_placeholder = texts[-1][-1].isalnum(), is_replaced
    return texts
