"""The manifests of the shipped speaker head."""

from itertools import combinations
from pathlib import Path

import pytest

from egs.base.split_speakers import HeldOutGroup, split_speakers
from joint import JointError
from joint.data.utterance import Utterance


def build_corpus(speakers, count):
    return [Utterance(f"{name}{index}", Path(name), "text", name, 3.0) for name in speakers for index in range(count)]


CORPORA = {
    "shared": build_corpus("abcdef", 3),
    "overlapping": build_corpus("cdefg", 32),
    "train": build_corpus("a", 62),
    "librispeech_100": build_corpus("b", 1),
}


def test_held_out_speakers_are_in_no_other_manifest():
    groups = [HeldOutGroup("valid", "shared", 2, 2, 2), HeldOutGroup("calibration", "shared", 2, 1, 1)]
    manifests = split_speakers(CORPORA, groups)
    speakers = {name: {u.speaker for u in utterances} for name, utterances in manifests.items()}
    assert all(first.isdisjoint(second) for first, second in combinations(speakers.values(), 2))
    assert speakers["train"] == {"a", "b", "g"}
    assert {name: len(utterances) for name, utterances in manifests.items()} == {
        "valid": 4,
        "calibration": 2,
        "train": 3 + 3 + 30 + 60 + 1,
    }


def test_corpus_with_too_few_speakers_is_refused():
    with pytest.raises(JointError, match="shared: valid needs 5 unused speakers"):
        split_speakers(CORPORA, [HeldOutGroup("valid", "shared", 5, 1, 1)])
