"""Non-speech tags in transcripts."""

from dataclasses import replace

import pytest

from joint.config import LanguageConfig
from joint.data import lists
from joint.text.languages import get_language
from joint.text.tags import remove_tags

TAGS = [
    "<UNK>", "<unk>", "[NOISE]", "[vocalized-noise]", "[door slams]", "<SPOKEN_NOISE>", "</s>", "<no speech>",
    "{BREATH}", "++NOISE++", "!SIL", "(%HESITATION)", "(( ))", "[*]", "[Geräusch]", "［噪音］",
    "[LAUGHTER]<sil>",
]  # fmt: skip


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize(
    ("code", "template", "expected"),
    [
        ("en", "{0} ASK DR {0} NO {0}", "ask dr no"),
        ("en", "It costs {0} $4.", "it costs four dollars"),
        ("de", "Grüße {0} dich {0}", "grüße dich"),
        ("zh", "你好 {0} 世界", "你好世界"),
    ],
)
def test_transcript_has_no_tags(code, template, expected, tag):
    assert get_language(LanguageConfig(code)).normalize_transcript(template.format(tag)) == expected


@pytest.mark.parametrize(
    "text", ["1 < 2 and 3 > 2", "x <5 or y> 3", "C++ and C++", "paid (twice)", "[a link](a.md)", "<a@b.org>"]
)
def test_other_brackets_are_kept(text):
    assert remove_tags(text) == text


@pytest.mark.parametrize("code", ["en", "de"])
def test_synthesis_speaks_bracketed_words(code):
    words = get_language(LanguageConfig(code)).pronounce("Press [Enter]")
    assert [word.text for word in words] == ["press", "enter"]


@pytest.fixture
def manifest(tone_manifest, tmp_path, write_jsonl_manifest):
    utterances = lists.read_lists([tone_manifest])[:4:2]
    texts = ["one <UNK> two [NOISE]", "[NOISE]"]
    rows = [replace(utterance, text=text) for utterance, text in zip(utterances, texts, strict=True)]
    return write_jsonl_manifest(tmp_path / "tagged.jsonl", rows)


def test_manifest_is_read_without_tags_and_written_with_them(manifest, tmp_path):
    first, second = lists.read_lists([manifest])
    assert (first.text, second.text) == ("one two", "")
    lists.write_manifest(tmp_path / "kaldi", [first, second, replace(first, id="u3", text="edited")])
    assert (tmp_path / "kaldi/text").read_text() == "u0 one <UNK> two [NOISE]\nu2 [NOISE]\nu3 edited\n"


def test_conversion_keeps_tags(cli, manifest, tmp_path):
    assert cli("data", "convert", manifest, tmp_path / "kaldi").status == 0
    assert cli("data", "convert", tmp_path / "kaldi", tmp_path / "b.jsonl").status == 0
    assert '"one <UNK> two [NOISE]"' in (tmp_path / "b.jsonl").read_text()


def test_ngram_has_no_tags(cli, manifest, tmp_path):
    assert cli("data", "ngram", manifest, "-o", tmp_path / "lm.arpa").status == 0
    rows = [line.split("\t") for line in (tmp_path / "lm.arpa").read_text().splitlines() if "\t" in line]
    assert {word for row in rows for word in row[1].split()} == {"<s>", "</s>", "<unk>", "one", "two"}


@pytest.mark.parametrize("code", ["en", "de", "zh"])
def test_escape_sequences_are_not_words(code):
    language, text = get_language(LanguageConfig(code)), "\x1b[32mso\x1b[0m&nbsp;gut"
    assert language.normalize_transcript(text) == "so gut"
    assert [word.text for word in language.pronounce(text)] == ["so", "gut"]
