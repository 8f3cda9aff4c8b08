"""Parse plain text, Markdown or SSML, whole or as streamed fragments, to blocks."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

from joint.text.language import Language
from joint.text.markdown import parse_markdown
from joint.text.script.runs import Block, Boundary, Run, merge_runs

_REPLACED_TEXT = "Name"  # stands for a run with its own words when sentence ends are detected
_MAX_CONTEXT_CHARACTERS, _MAX_PROLOG_CHARACTERS = 4000, 2000
_MAX_BLOCK_CHARACTERS = 100  # a longer block would delay its first sentence
_PROLOG = re.compile(r"[\ufeff\s]*+(?:<\?.*?\?>\s*|<!--.*?-->\s*)*+", re.DOTALL)
_ROOT = re.compile(r"<(?:!DOCTYPE )?speak[\s/>\[]")


def parse_text(text: str, language: Language) -> list[Block]:
    """Return the blocks of `text`, which is SSML or else Markdown. Invalid SSML raises `JointError`."""
    if _detect_ssml(text):
        return list(_parse_ssml_blocks([text], language, is_streamed=False))
    blocks = parse_markdown(text.rstrip())
    pauses = [0.0, *(block.pause_seconds for block in blocks)]
    return [Block([Run(block.text)], pause) for block, pause in zip(blocks, pauses, strict=False)]


def parse_fragments(fragments: Iterable[str], language: Language) -> Iterator[Block]:
    """Yield the blocks of a text in `fragments`, which are consumed only as far as the next sentence requires."""
    remaining, prefix = filter(None, fragments), ""  # the last delta of an LLM stream is None
    for fragment in remaining:
        if _detect_ssml(prefix := prefix + fragment) is not None:
            break
    fragments = chain([prefix], remaining)
    if _detect_ssml(prefix):
        yield from _parse_ssml_blocks(fragments, language, is_streamed=True)
    else:
        yield from _parse_markdown_passages(language.split_passages(fragments))


def split_long_blocks(blocks: Iterable[Block], language: Language) -> Iterator[Block]:
    """Yield `blocks`, with each long one split at its sentence ends, lazily."""
    for block in blocks:
        if sum(len(run.text) for run in block.runs) > _MAX_BLOCK_CHARACTERS:
            yield from _split_block(block.runs, block.pause_seconds, language)
        else:
            yield block


def _detect_ssml(prefix: str) -> bool | None:
    """Whether a text that starts with `prefix` is SSML, or None if that depends on what follows."""
    prolog = _PROLOG.match(prefix, 0, _MAX_PROLOG_CHARACTERS)
    rest = prefix[prolog.end() if prolog else 0 :]
    if _ROOT.match(rest):
        return True
    is_open = rest.startswith(("<?", "<!--")) or any(s.startswith(rest) for s in ("<speak", "<!--", "<!DOCTYPE speak"))
    return None if is_open and len(prefix) < _MAX_PROLOG_CHARACTERS else False


def _parse_markdown_passages(passages: Iterable[str]) -> Iterator[Block]:
    """Parse each passage alone. The pause before it is the one that it gets when it follows the previous passage."""
    context = ""
    for passage in passages:
        blocks = parse_markdown(passage.rstrip())
        pauses = [0.0, *(block.pause_seconds for block in blocks)]
        if blocks and "\n" in (source := context + passage.rstrip()):
            joined_blocks = parse_markdown(source)
            if len(joined_blocks) == len(parse_markdown(context)) + len(blocks) > len(blocks):
                pauses[0] = joined_blocks[-len(blocks) - 1].pause_seconds
        yield from (Block([Run(block.text)], pause) for block, pause in zip(blocks, pauses, strict=False))
        context = passage if blocks else (context + passage)[-_MAX_CONTEXT_CHARACTERS:]


def _parse_ssml_blocks(fragments: Iterable[str], language: Language, is_streamed: bool) -> Iterator[Block]:
    """Start a block at each `p` or `s` tag and, if `is_streamed`, as soon as a sentence has ended."""
    from joint.text.script.ssml import parse_ssml  # plain text does not wait for this import

    events, boundaries = parse_ssml(fragments, language), deque([Boundary(0.0)])

    def read_runs() -> Iterator[Run]:
        for event in events:
            if isinstance(event, Boundary):
                boundaries.append(event)
                return
            yield event

    while boundaries:
        pause_seconds = boundaries.popleft().pause_seconds
        if is_streamed:
            yield from _split_block(read_runs(), pause_seconds, language)
        else:
            yield Block(merge_runs(list(read_runs())), pause_seconds)


def _split_block(runs: Iterable[Run], pause_seconds: float, language: Language) -> Iterator[Block]:
    """Regroup `runs` into the passages of their text. The first gets `pause_seconds`."""
    pending = deque[Run]()

    def read_texts() -> Iterator[str]:
        for run in runs:
            if run.words is not None:
                pending.append(run)
                yield _REPLACED_TEXT
                continue
            for start in range(0, len(run.text) or 1, _MAX_BLOCK_CHARACTERS):
                pending.append(run._replace(text=run.text[start : start + _MAX_BLOCK_CHARACTERS]))
                yield pending[-1].text

    for passage in language.split_passages(read_texts()):
        passage_runs, length = list[Run](), len(passage)
        while length > 0:
            run = pending.popleft()
            if run.words is None and len(run.text) > length:
                pending.appendleft(run._replace(text=run.text[length:]))
                run = run._replace(text=run.text[:length])
            passage_runs.append(run)
            length -= len(run.text if run.words is None else _REPLACED_TEXT)
        yield Block(merge_runs(passage_runs), pause_seconds)
        pause_seconds = 0.0
    yield Block(list(pending), pause_seconds)
