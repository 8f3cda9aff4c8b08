"""Markdown as blocks of plain text."""

import pytest

from joint.text.markdown import parse_markdown

BLOCK_TEXTS = {
    "": [],
    "---\ntitle: Notes\ntags:\n  - a\n---\nHello.": ["Hello."],
    "\ufeff---\r\ntitle: Notes\r\n---\r\n\r\nHello.\r\n": ["Hello."],
    '+++\ntitle = "Notes"\n+++\nHello.': ["Hello."],
    "---\nIt was late.\n\n---\nMorning came.": ["It was late.", "Morning came."],
    "A <!-- hidden --> B\n\n<!-- one.\n\ntwo -->\nC": ["A B", "C"],
    "See [the guide](https://a.org/x_(y) 'Title') or <https://b.org>.": ["See the guide or https://b.org."],
    "See [the guide][1] and [this].\n\n[1]: https://a.org\n[this]: b.md": ["See the guide and this."],
    "![A red fox](fox.png) and [![](badge.svg)](https://a.org)": ["A red fox and"],
    "Run `make all` in a `<div>`.": ["Run make all in a div ."],
    "```sh\n$ cd src\nmake\n```": ["cd src", "make"],
    "| Name | Age |\n|---|--:|\n| Ada | 36 |\n| | 5 |": ["Name, Age", "Ada, 36", "5"],
    "- one\n  - two\n- [x] three\n\n• four": ["one", "two", "three", "four"],
    "True.[^1]\n\n[^1]: Mostly.": ["True.", "Footnote: Mostly."],
    "> To be,\n> or not.\n>\n> > Yes.": ["To be, or not.", "Yes."],
    "> [!NOTE]\n> Save first.": ["Note: Save first."],
    "**Bold**, _thin_, ~~old~~ &amp; \\*new\\*": ["Bold, thin, old & *new*"],
    '<p align="center"><img src="a.png" alt="Logo"></p>\n<style>p {}</style>\n<h2>Use</h2>': ["Logo", "Use"],
    "    An indented paragraph\nthat is wrapped.\n\n\tAnd another.": [
        "An indented paragraph that is wrapped.",
        "And another.",
    ],
    "1. Mix.\n2) Bake.\n\n1998. A good year.": ["1. Mix.", "2) Bake.", "1998. A good year."],
    "$$\nx\n- y\n$$": ["$$ x - y $$"],
}


@pytest.mark.parametrize(("source", "expected"), BLOCK_TEXTS.items())
def test_block_texts(source, expected):
    assert [block.text for block in parse_markdown(source)] == expected


@pytest.mark.parametrize(
    "text",
    [
        "It is $5 and $6.",
        "2 * 3 * 4 and 2*3*4",
        "a_b_c, #1 and C:\\Users\\me",
        "if a <b and c> d, write to <Ada>",
        ">5 people came",
        "[Ada]: Hello",
        "the com-\nmittee",
        "$a*b$ and $c*d$, \\(x_1\\)",
        "你好，世界。",
    ],
)
def test_plain_prose_is_unchanged(text):
    assert parse_markdown(text) == [(text, 0.0)]


def test_pause_grows_with_the_break():
    sources = ["- A\n- B", "A\n\nB", "# A\nB", "A\n\n# B", "A\n\n* * *\n\nB"]
    pauses = [parse_markdown(source)[0].pause_seconds for source in sources]
    assert pauses == sorted(set(pauses))
    assert pauses[0] > 0
    assert parse_markdown("A\n\n\n\nB")[0].pause_seconds > pauses[1]


def test_deep_nesting_keeps_every_word():
    source = "".join(f"{'  ' * depth}- item\n" for depth in range(30)) + "\nEnd"
    text = " ".join(block.text for block in parse_markdown(source))
    assert (text.count("item"), text[-3:]) == (30, "End")


def test_paragraph_longer_than_an_inline_chunk_keeps_every_word():
    assert parse_markdown("A *very* long line. " * 1000) == [(("A very long line. " * 1000).strip(), 0.0)]
