"""ARPA files with the formatting of other toolkits and editors."""

import gzip
import math
import re
from itertools import product

import kenlm
import pytest

from joint import JointError, LanguageModel
from joint.text.ngram import generate_arpa_lines

ARPA = "".join(f"{line}\n" for line in generate_arpa_lines(["the cat sat", "a cat sat down", "the dog"]))
FORMAT_VARIANTS = {
    "windows": "\ufeff" + ARPA.replace("\n", "\r\n"),
    "trailing spaces": ARPA.replace("\n", " \n"),
    "spaces for tabs": ARPA.replace("\t", " "),
    "padded counts": ARPA.replace("=", "=   "),
    "preamble": "Language model created by another toolkit\n\n" + ARPA,
}


def load_and_score(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    lm = LanguageModel(path)
    return [lm.score_word(lm.score_word(lm.get_initial_state(), "the")[0], word)[1] for word in ("cat", "sat", "zebra")]


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_give_equal_scores(tmp_path, variant):
    assert load_and_score(tmp_path / "other.arpa", FORMAT_VARIANTS[variant]) == load_and_score(
        tmp_path / "clean.arpa", ARPA
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("huge.arpa", re.sub(r"ngram 2=\d+", "ngram 2=99999999999", ARPA), "more than the limit"),
        ("cut.arpa", ARPA[: len(ARPA) // 2], "not a usable ARPA file"),
        ("damaged.GZ", gzip.compress(ARPA.encode())[:10] + b"\xff" * 50, "cannot read it"),
    ],
    ids=["huge", "cut", "damaged"],
)
def test_unusable_file_is_rejected(tmp_path, name, text, cause):
    with pytest.raises(JointError, match=f"{name}: {cause}"):
        load_and_score(tmp_path / name, text)


MIXED_CASE_TEXTS = [*["The cat sat on the mat", "a cat saw the dog"] * 5, "THE END", "on THE mat"]


def score_sentence(lm, sentence):
    state, total = lm.get_initial_state(), 0.0
    for word in sentence.split():
        state, score = lm.score_word(state, word)
        total += score
    return total + lm.score_end(state)


@pytest.mark.parametrize("order", [2, 3, 4, 5])
@pytest.mark.parametrize("step", [1, -1], ids=["sorted", "reversed"])
def test_case_variants_give_the_best_spelling_score_in_either_order(tmp_path, order, step):
    sections = "\n".join(generate_arpa_lines(MIXED_CASE_TEXTS, order)).split("\n\n")
    for index in range(1, order + 1):
        header, *rows = sections[index].split("\n")
        sections[index] = "\n".join([header, *rows[::step]])
    (path := tmp_path / "mixed.arpa").write_text("\n\n".join(sections) + "\n")
    lm, reference = LanguageModel(path, weight=1, word_bonus=0), kenlm.Model(str(path))
    spellings = {"the": ["the", "The", "THE"], "end": ["END"]}
    for sentence in ("the cat sat on the mat", "the end", "dog the the zebra the", "saw the end"):
        candidates = product(*(spellings.get(word, [word]) for word in sentence.split()))
        expected = max(reference.score(" ".join(words)) for words in candidates) * math.log(10)
        assert score_sentence(lm, sentence) == pytest.approx(expected, abs=1e-4)


def test_decomposed_accents_and_curly_apostrophes_match_transcripts(tmp_path):
    totals = []
    for index, text in enumerate(["it's caf\u00e9", "It’s cafe\u0301"]):
        (path := tmp_path / f"{index}.arpa").write_bytes("\n".join([*generate_arpa_lines([text]), ""]).encode())
        totals.append(score_sentence(LanguageModel(path), "it's caf\u00e9"))
    assert totals[0] == totals[1]
