import gzip
import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joint import JointError, LanguageModel
from joint.decoding.ctc import decode_greedy_text
from joint.decoding.ctc_beam_search import decode_ctc_beam
from joint.files import write_text
from joint.text.ngram import generate_arpa_lines
from joint.text.symbols import CHARACTERS

TEXTS = ["the cat sat on the mat", "the cat ate", "a cat sat on a hat", "the dog sat on the cat", "a", "a b ab"]


@pytest.fixture(scope="module")
def arpa(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "4gram.arpa"
    write_text(path, generate_arpa_lines(TEXTS))
    return path


def make_log_probs(*frames):
    """Return log-probabilities from one {character: probability} for each frame, with a blank after each."""
    probabilities = np.full((2 * len(frames), len(CHARACTERS)), 1e-9, np.float32)
    probabilities[1::2, 0] = 1
    for row, frame in zip(probabilities[::2], frames, strict=True):
        for character, probability in ({frame: 1} if isinstance(frame, str) else frame).items():
            row[CHARACTERS.index(character)] = probability
    return np.log(probabilities)


def decode_text(log_probs, lm, characters=CHARACTERS):
    return " ".join(word.text for word in decode_ctc_beam(log_probs, characters, lm))


@pytest.mark.parametrize("context", ["", "the", "the cat", "cat sat on", "on dog zebra the"])
def test_generated_arpa_probabilities_sum_to_one(arpa, context):
    lm = LanguageModel(arpa, weight=1, word_bonus=0)
    state = lm.get_initial_state()
    for word in context.split():
        state = lm.score_word(state, word)[0]
    assert sum(math.exp(lm.score_word(state, word)[1]) for word in lm.vocabulary) == pytest.approx(1, abs=1e-4)


def test_bigram_matches_hand_computed_kneser_ney():
    # Predecessors: a 1, b 1, </s> 2, so D = 1/2 and P(a) = (1 - D + 3 D / 4) / 4.
    # Bigrams with count 1: 3, with count 2: 1, so D = 3/5 and P(a | <s>) = (2 - D + D P(a)) / 2.
    rows = {line.split("\t")[1]: line.split("\t")[0] for line in generate_arpa_lines(["a", "a b"], 2) if "\t" in line}
    assert 10 ** float(rows["a"]) == pytest.approx(0.21875, rel=1e-4)
    assert 10 ** float(rows["<s> a"]) == pytest.approx((1.4 + 0.6 * 0.21875) / 2, rel=1e-4)


def test_lm_resolves_ambiguity_and_allows_oov_words(arpa):
    ambiguous = make_log_probs(*"the c", {"a": 0.3, "u": 0.7}, *"t sat")
    assert decode_greedy_text(ambiguous, CHARACTERS) == "the cut sat"
    assert decode_text(ambiguous, LanguageModel(arpa)) == "the cat sat"
    assert decode_text(make_log_probs(*"the  zoo sat "), LanguageModel(arpa)) == "the zoo sat"


def test_oov_word_does_not_absorb_its_neighbors(arpa):
    space = {" ": 0.9, "<blank>": 0.1}
    log_probs = make_log_probs(*"zoo", space, *"the", space, *"cooling")
    assert decode_text(log_probs, LanguageModel(arpa)) == "zoo the cooling"


@given(st.integers(0, 10_000))
def test_zero_lm_weight_matches_exhaustive_search(arpa, seed):
    characters = ("<blank>", " ", "a", "b")
    log_probs = np.log(np.random.default_rng(seed).dirichlet([2, 1, 2, 2], 3)).astype(np.float32)
    totals = defaultdict(float)
    for path in itertools.product(range(4), repeat=3):
        text = "".join(characters[token] for token, _ in itertools.groupby(path) if token)
        totals[" ".join(text.split()) + " " * (text.strip() != "" and text[-1] == " ")] += np.exp(
            log_probs[range(3), path].sum()
        )
    assert decode_text(log_probs, LanguageModel(arpa, 0, 0), characters) == max(totals, key=totals.get).strip()


def test_uppercase_gzip_arpa_and_lm_option(cli, sentence, tmp_path):
    (tmp_path / "lm.arpa.gz").write_bytes(
        gzip.compress("\n".join([*generate_arpa_lines(map(str.upper, TEXTS), 3), ""]).encode())
    )
    assert (
        decode_text(make_log_probs(*"the c", {"a": 0.3, "u": 0.7}, "t"), LanguageModel(tmp_path / "lm.arpa.gz"))
        == "the cat"
    )
    write_text(tmp_path / "in_domain.arpa", generate_arpa_lines([*TEXTS, sentence.text]))
    assert cli("asr", "--encoder=wav2vec2", sentence.path, "--lm", tmp_path / "in_domain.arpa").lines == [sentence.text]


def test_missing_or_invalid_arpa_file_is_rejected(arpa, tmp_path):
    (tmp_path / "text.arpa").write_text("words")
    (tmp_path / "cut.arpa").write_text(arpa.read_text()[:900])
    for name, cause in (("gone", "No such file"), ("text", "not an ARPA file"), ("cut", "not a usable ARPA")):
        with pytest.raises(JointError, match=cause):
            LanguageModel(tmp_path / f"{name}.arpa")
