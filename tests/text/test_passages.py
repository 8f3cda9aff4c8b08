"""Streamed text gives the same words as whole text."""

import re

import pytest

from joint.config import LanguageConfig
from joint.text.languages import get_language
from joint.text.normalize import normalize

ENGLISH = get_language(LanguageConfig())
DOCUMENTS = {
    "front matter": "---\ntitle: One. Two.\n\ntags:\n  - a\n---\n\nHello.\n\n---\nNote: this is read.\n---\nBye.",
    "comments": f"Hi. <!-- {'Hidden. ' * 400}\n\n--> Bye.\n\n<style>\np {{ a: b }}\n\n</style>\n\nEnd.",
    "links": "See [one. Two](https://a.org/x 'A. B') and ![Fig. A! B](a.png). Then [this][1].\n\n[1]: https://b.org\n",
    "code": "Run `a. B`.\n\n```sh\nls -l\n\n# Done. Yes\n```\nThen [stop](a.md).\n\n~~~text\nOne\n~~~\n",
    "math": "So $n! + x^2$ holds.\n\n$$\na^2\n- b\n$$\n\nIt is $5. Or \\(y! \\le 2\\).",
    "table": "| A | B |\n|---|---|\n| One. Two | 3h 5m |\n\nTrue.[^1]\n\n[^1]: Mostly.",
    "other scripts": "你好。Hello there. Bye. Привет. Как дела?\n\n北京",
    "abbreviations": "The com-\nmittee met Sat. Jan 5 in Fresno, Calif. It is at 42 W. Elm Ave. Apt. 2, Ely, OR 97701.",
}


def get_words(texts):
    return [word for text in texts for word in re.findall(r"[\w']+", normalize(text))]


@pytest.mark.parametrize("fragment_length", [1, 7, 10_000])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_passages_have_the_words_of_the_whole_text(name, fragment_length):
    text = DOCUMENTS[name]
    fragments = [text[start : start + fragment_length] for start in range(0, len(text), fragment_length)]
    passages = list(ENGLISH.split_passages(fragments))
    assert len(passages) > 1 and "".join(passages) == text
    assert get_words(ENGLISH.transliterate_parts(passages)) == get_words([text])


def test_text_wholly_in_another_script_has_no_words():
    assert get_words(ENGLISH.transliterate_parts(["你好。", "Привет. Мир."])) == []


def test_unclosed_markup_is_not_buffered_without_limit():
    text = "<!-- " + "word " * 10_000
    passages = list(ENGLISH.split_passages([text]))
    assert "".join(passages) == text and max(map(len, passages)) < len(text) / 2
