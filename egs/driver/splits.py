"""Each recipe's corpus: its archives, its reader and its split.

The sets are `train`, `valid`, any whose names start with `test`, and optionally `speaker_extra`, which only
speaker heads and adapters train on, `speaker_many` for the last speaker head, and `asr_extra` for adapters.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from egs.driver import base_corpus
from egs.driver.runs import OPTIONAL_MANIFESTS
from egs.driver.sets import Sets
from joint.data.corpora import aishell, librispeech, thchs30, vctk
from joint.data.download import Archive
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, group_by_speaker, sample_evenly
from joint.errors import JointError
from joint.text.transcript import transcript

VCTK_UNSEEN_SPEAKERS = frozenset({"p260", "p268", "p274", "p293", "p295", "p302", "p306", "p313", "p314"})
_MAX_CONVERSION_PAIRS = 670
_TEST_RATIO, _VALID_RATIO = 0.05, 0.02
_AN4_VALID_SPEAKERS = 8
_MAX_VALID_UTTERANCES = 500
_BASE_SETS = ("valid", "test_seen", "test_unseen", "test_noisy", "test_parallel")
_BASE_SPEAKER_MANIFESTS = ("train_accented", "an4_train")


class Corpus(NamedTuple):
    """How a recipe downloads, reads and splits its data."""

    archives: Sequence[Archive]
    read: Callable[[Path, Path], Sets]  # (corpus directory, scratch directory) -> the corpus's subsets
    split: Callable[[Sets], Sets]
    parallel_set: str | None = None  # the set in which several speakers read the same texts


def split_vctk(parts: Sets) -> Sets:
    """Split `parts["all"]`: the paper's unseen speakers and 5% of each other speaker test, and 2% validate."""
    sets: Sets = {"train": [], "valid": [], "test_seen": [], "test_unseen": []}
    for speaker, utterances in group_by_speaker(parts["all"]).items():
        if speaker in VCTK_UNSEEN_SPEAKERS:
            sets["test_unseen"] += utterances
            continue
        shuffled, count = sorted(utterances, key=lambda u: _hash_name(u.id)), len(utterances)
        test_count, valid_count = (max(round(ratio * count), count > 2) for ratio in (_TEST_RATIO, _VALID_RATIO))
        sets["test_seen"] += shuffled[:test_count]
        sets["valid"] += shuffled[test_count : test_count + valid_count]
        sets["train"] += shuffled[test_count + valid_count :]
    return sets


def select_conversion_pairs(utterances: Sequence[Utterance]) -> list[tuple[str, str]]:
    """Return up to 670 (source id, target id) pairs of `utterances` with the same text and different speakers."""
    by_text = defaultdict(list)
    for utterance in utterances:
        if utterance.text:
            by_text[transcript(utterance.text)].append(utterance)
    pairs = [(a.id, b.id) for group in by_text.values() for a, b in permutations(group, 2) if a.speaker != b.speaker]
    return sorted(sorted(pairs, key=lambda pair: _hash_name(" ".join(pair)))[:_MAX_CONVERSION_PAIRS])


def _split_an4(parts: Sets) -> Sets:
    valid_speakers = sorted(group_by_speaker(parts["an4_train"]), key=_hash_name)[:_AN4_VALID_SPEAKERS]
    return {
        "train": [u for u in parts["an4_train"] if u.speaker not in valid_speakers],
        "valid": [u for u in parts["an4_train"] if u.speaker in valid_speakers],
        "test_unseen": parts["an4_test"],
    }


def _split_as_published(parts: Sets) -> Sets:
    train, dev = ([u for name in parts if name.startswith(prefix) for u in parts[name]] for prefix in ("train", "dev"))
    test_sets = {name.replace("-", "_"): part for name, part in parts.items() if name.startswith("test")}
    return {"train": train, "valid": sample_evenly(dev, _MAX_VALID_UTTERANCES), **test_sets}


def _split_base(parts: Sets) -> Sets:
    sets = {name: part for name, part in parts.items() if name not in _BASE_SPEAKER_MANIFESTS}
    return sets | {"speaker_extra": [u for name in _BASE_SPEAKER_MANIFESTS for u in parts.get(name, [])]}


def _read_base(directory: Path, _: Path) -> Sets:
    """Read the manifests in `directory`, or build them if it holds the public corpora."""
    if (directory / "LibriSpeech").is_dir() and not (directory / "train.jsonl").exists():
        return base_corpus.build_base_manifests(directory)
    optional_names = [name for name in OPTIONAL_MANIFESTS if (directory / f"{name}.jsonl").exists()]
    return _read_manifests(directory, "train", *_BASE_SPEAKER_MANIFESTS, *_BASE_SETS, *optional_names)


def _read_manifests(directory: Path, *names: str) -> Sets:
    if not directory.is_dir():
        raise JointError(f"{directory}: no such directory; --corpus must hold {', '.join(names)} as .jsonl manifests")
    return {name: read_lists([directory / f"{name}.jsonl"]) for name in names}


def _hash_name(name: str) -> bytes:
    """Return a sort key that shuffles identically on every machine and for every subset of a corpus."""
    return hashlib.sha256(name.encode()).digest()


CORPORA = {
    "vctk": Corpus(vctk.ARCHIVES, lambda path, _: {"all": vctk.read_vctk(path)}, split_vctk, "test_seen"),
    "librispeech": Corpus(
        librispeech.ARCHIVES, lambda path, _: librispeech.read_librispeech(path), _split_as_published
    ),
    "thchs30": Corpus(thchs30.ARCHIVES, lambda path, _: thchs30.read_thchs30(path), _split_as_published),
    "aishell": Corpus(aishell.ARCHIVES, aishell.read_aishell, _split_as_published),
    "an4": Corpus((), lambda path, _: _read_manifests(path, "an4_train", "an4_test"), _split_an4),
    "base": Corpus(base_corpus.ARCHIVES, _read_base, _split_base, "test_parallel"),
}
