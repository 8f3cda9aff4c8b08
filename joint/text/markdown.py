"""Markdown, with inline HTML, as blocks of plain text and the pauses between them. Plain prose is unchanged."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from joint.text.rules import Rule, apply_rules, parse_word_set

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

LINE_PAUSE_SECONDS, PARAGRAPH_PAUSE_SECONDS, HEADING_PAUSE_SECONDS = 0.2, 0.5, 0.7
SECTION_PAUSE_SECONDS, THEMATIC_BREAK_PAUSE_SECONDS = 1.0, 1.5

_PAUSE_BY_TOKEN_TYPE = {
    "heading_open": SECTION_PAUSE_SECONDS,
    "heading_close": HEADING_PAUSE_SECONDS,
    "hr": THEMATIC_BREAK_PAUSE_SECONDS,
    "tr_close": LINE_PAUSE_SECONDS,
    "table_close": PARAGRAPH_PAUSE_SECONDS,
}
_PAUSE_BY_HTML_TAG = {
    **dict.fromkeys(parse_word_set("br li tr dt dd summary caption figcaption"), LINE_PAUSE_SECONDS),
    **dict.fromkeys(
        parse_word_set("p div ul ol dl table pre blockquote details section article header footer figure center"),
        PARAGRAPH_PAUSE_SECONDS,
    ),
    **dict.fromkeys(parse_word_set("h1 h2 h3 h4 h5 h6"), HEADING_PAUSE_SECONDS),
    "hr": THEMATIC_BREAK_PAUSE_SECONDS,
}
_TEXT_BY_HTML_TAG = {
    **dict.fromkeys(parse_word_set("a b i u s em strong code span small big mark del ins abbr cite q font"), ""),
    **dict.fromkeys(parse_word_set("sub sup kbd tt html head meta link body main nav thead tbody"), " "),
    **dict.fromkeys(parse_word_set("img picture source video audio iframe td th"), " "),
}
_HTML_TAG = re.compile(r"</?(\w+)(?:\s*/?>|\s[^=]*=)")  # attributes need a value, unlike in "a <b and c> d"
_CODE_OR_HIDDEN_HTML = r"(?is)(`[^`\n]*`)|<!--(?:(?!<!--).)*?-->|<(script|style)\b(?:(?!<\2).)*?</\2>|<!doctype html>"

_METADATA_KEY = r"""[\w"'][\w"' .-]{0,40}(?::(?=\s)|=)"""
METADATA_LINE = rf"(?:{_METADATA_KEY}|[ \t#\[\]]|- |(?=\n)).*\n"  # of YAML or TOML front matter
_FRONT_MATTER = (
    rf"\A\s*+(?:---|\+\+\+) *\n(?=(?:(?:#.*)?\n)*+{_METADATA_KEY})(?:{METADATA_LINE})++[-+.]{{3}} *(?:\n|\Z)"
)
_MATH = re.compile(
    r"""
    (?: \$\$ (?!\$) | \\[(\[] ) ((?: (?!\\[(\[]) [^$\n] | \n(?!\s*\n) ){1,2000}?) (?: \$\$ | \\[)\]] )
    | (?<![\w$\\]) \$ (?![\s$,.]) ([^$]{1,300}+) (?<![\s\\]) \$ (?![\w$])
    """,
    re.VERBOSE,
)
_SOURCE_RULES: list[Rule] = [
    (r"\A\ufeff", ""),
    (r"\r\n?", "\n"),
    (r"[\f\u2029]", "\n\n"),
    (_FRONT_MATTER, ""),
    (_CODE_OR_HIDDEN_HTML, r"\1"),  # unlike in CommonMark, a comment may span paragraphs from within a line
    # The library's block quote rule takes quadratic time, and would consume the sign of ">5".
    (r"(?m)^ *+(?:>(?![\d=]) ?)++(?:\[!([A-Z]{3,9})\])?", lambda match: f"{match[1].title()}:" if match[1] else ""),
    (r"(?m)^( *)[•◦▪‣●] ?", r"\1- "),
    (r"(?m)^( *+(?:[-*+]|\d{1,3}[.)]) .{1,50}\n)(?=[A-Z])", r"\1\n"),  # too short to be a wrapped list item
    (r"(?<=[(\"])data:\w{1,20}/[\w+/=;,.-]++", "data"),
]
_TEXT_RULES: list[Rule] = [
    (r"(?<!\w)\[([^\[\]]{1,200})\]\[[\w .-]{0,40}\]", r"\1"),  # a reference link whose definition is elsewhere
    (r"(?<=[a-z][.,;\"”])(?:\[\d{1,3}\])+|(?<=[a-z]{4})\[\d{1,3}\](?=[ .,]|$)", ""),  # citations
    (r"^((?:\d+[.)] )?)\[[ xX]\] ", r"\1"),
    (r"(?<![-‐\xad])\s+|(?<=[-‐\xad]) +", " "),  # a line break after a hyphen may be inside a word
    (r"^[ ,]+|,(?= ,)|(?<=,) (?= )", ""),
]
_MARKUP = re.compile(r"[\n\r\f\u2029*_`\[<\\~]|^[^\w\"'“‘(]|^\d+[.)] |&#?\w+;")
_INLINE_CHUNK = re.compile(r"(?s).{1,4000}\Z|.{2000,4000}(?:\n|(?<=\.) )|.{1,4000}\s|.{1,4000}")


class TextBlock(NamedTuple):
    """A heading, paragraph, list item, table row or line of code, and the silence to add after it."""

    text: str
    pause_seconds: float


def parse_markdown(source: str) -> list[TextBlock]:
    """Return the blocks of `source` without their markup, in linear time. The last block has no pause.

    TeX math, the numbers of list items and line breaks after a hyphen are kept for text normalisation.

    >>> parse_markdown("# Title\\nSee [this](a.md).")
    [TextBlock(text='Title', pause_seconds=0.7), TextBlock(text='See this.', pause_seconds=0.0)]
    """
    blocks: list[TextBlock] = []
    parts: list[str] = []
    for event in [*(_generate_events(source) if _MARKUP.search(source.strip()) else [source]), 0.0]:
        if isinstance(event, str):
            parts.append(event)
            continue
        text = apply_rules("".join(parts), _TEXT_RULES).strip() if parts else ""
        parts.clear()
        if text:
            blocks.append(TextBlock(text, event))
        elif blocks and event > blocks[-1].pause_seconds:
            blocks[-1] = TextBlock(blocks[-1].text, event)
    return [*blocks[:-1], *(TextBlock(block.text, 0.0) for block in blocks[-1:])]


def replace_math(text: str, replace: Callable[[str, str], str]) -> str:
    """Substitute `replace(span, formula)` for each TeX math span of `text`. "$5 or 6$" is not math."""
    return _MATH.sub(lambda match: replace(match[0], match[1] or match[2]) if _is_math(match) else match[0], text)


def _is_math(match: re.Match[str]) -> bool:
    formula = match[1] or match[2]
    if match[2] and "\n\n" in formula:
        return False
    if re.search(r"\\[A-Za-z]|[\^=]", formula):
        return True
    is_prose = re.search(r"(?<!_\{)\b(?:[A-Za-z][a-z]{3}|(?:and|or|to|the|for|on|is|sic)\b)", formula)
    return not is_prose and not (formula[0].isdigit() and re.search(r"\s[A-Za-z]{2}|[,;.] |[-/(]$", formula))


def _parse_math(state: StateInline, silent: bool) -> bool:
    """An inline rule that keeps a math span verbatim, so that its `*`, `_` and backslashes are not markup."""
    match = _MATH.match(state.src, state.pos, state.posMax)
    if not match or not _is_math(match):
        return False
    if not silent:
        state.push("text", "", 0).content = match[0]
    state.pos = match.end()
    return True


def _parse_deep_block(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """A block rule that ends nesting with a paragraph, since the library discards all text beyond `maxNesting`."""
    from markdown_it.rules_block import paragraph

    return state.level >= state.md.options.maxNesting - 2 and paragraph(state, start_line, end_line, silent)


@cache
def _build_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt
    from mdit_py_plugins.footnote import footnote_plugin

    parser = MarkdownIt("commonmark", {"inline_definitions": True}).enable(["table", "strikethrough"])
    parser.use(footnote_plugin, inline=False, move_to_end=False, always_match_refs=True)
    parser.block.ruler.before("table", "deep_block", _parse_deep_block)
    parser.inline.ruler.before("escape", "math", _parse_math)
    parser.core.ruler.disable("inline")  # `_render_inline` parses chunks of bounded length instead
    return parser.disable(["code", "blockquote"])  # an indented paragraph is prose


def _generate_events(source: str) -> Iterator[str | float]:
    """Yield the text of `source` as strings, and each block boundary as its pause in seconds."""
    source = replace_math(apply_rules(source, _SOURCE_RULES), lambda span, _: span.replace("\n", " "))
    lines = source.split("\n")
    environment: dict[str, object] = {}
    for token in _build_parser().parse(source, environment):
        if token.level == 0 and token.map and (start := token.map[0]) > 1:
            has_two_blank_lines = not (lines[start - 1] + lines[start - 2]).strip()
            yield SECTION_PAUSE_SECONDS if has_two_blank_lines else 0.0
        match token.type:
            case "inline" | "html_block":
                yield from _render_inline(token.content, environment)
            case "fence":
                for line in token.content.split("\n"):
                    yield from (_render_code(line.strip().removeprefix("$ ")), LINE_PAUSE_SECONDS)
            case "list_item_open" if token.info:
                yield f"{token.info}{token.markup} "
            case "footnote_reference_open":
                yield "Footnote: "
            case "definition" if not re.search(r"[/#]|\.\w", token.meta["url"]) and token.map:
                yield " ".join(lines[slice(*token.map)])  # "[Ada]: Hello" is not a link definition
            case "td_open" | "th_open":
                yield ", "
            case "paragraph_close":
                yield LINE_PAUSE_SECONDS if token.hidden else PARAGRAPH_PAUSE_SECONDS
            case "list_item_close":
                yield LINE_PAUSE_SECONDS
        if token.type in _PAUSE_BY_TOKEN_TYPE:
            yield _PAUSE_BY_TOKEN_TYPE[token.type]
        elif token.level == 0 and token.nesting < 1:
            yield PARAGRAPH_PAUSE_SECONDS


def _render_inline(content: str, environment: dict[str, object]) -> Iterator[str | float]:
    """Render `content` in chunks, since several of the library's inline rules are quadratic in its length."""
    parser = _build_parser()
    for chunk in _INLINE_CHUNK.findall(content):
        yield from _render_tokens(parser.inline.parse(chunk, parser, environment, []))


def _render_tokens(tokens: list[Token]) -> Iterator[str | float]:
    for index, token in enumerate(tokens):
        match token.type:
            case "text" | "text_special":
                yield token.content
            case "code_inline":
                yield _render_code(token.content)
            case "softbreak":
                yield "\n"
            case "hardbreak":
                yield LINE_PAUSE_SECONDS
            case "image":
                yield from _render_tokens(token.children or [])
            case "html_inline":
                yield from _render_html_tag(token.content)
            case "em_open" | "em_close" | "strong_open" | "strong_close" if 0 < index < len(tokens) - 1:
                if (tokens[index - 1].content[-1:] + tokens[index + 1].content[:1]).center(2).isalnum():
                    yield token.markup  # an operator, as in 2*3*4


def _render_code(code: str) -> str:
    """Remove the angle brackets of HTML in `code`, so that text normalisation does not take it for markup."""
    return re.sub(r"<[/!]?(?=[A-Za-z-])([^<>]*)>", r" \1 ", code)


def _render_html_tag(tag: str) -> Iterator[str | float]:
    match = _HTML_TAG.match(tag)
    name = match[1].lower() if match else ""
    if name in _PAUSE_BY_HTML_TAG:
        yield _PAUSE_BY_HTML_TAG[name]
    elif name in ("td", "th") and tag[1] != "/":
        yield ", "
    elif name == "img" and (alt := re.search(r"""\balt=(["'])(.*?)\1""", tag)):
        yield f" {alt[2]} "
    else:
        yield _TEXT_BY_HTML_TAG.get(name, tag)
