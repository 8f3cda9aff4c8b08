"""The sets under data/: Kaldi directories, with a side file for the extra manifest fields."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from joint.data.kaldi import assign_kaldi_ids
from joint.data.lists import read_lists, write_manifest
from joint.data.utterance import Utterance, group_by_speaker
from joint.errors import JointError
from joint.files import write_text
from joint.train.resume.digests import hash_utterances

log = logging.getLogger(__name__)

Sets = dict[str, list[Utterance]]

_INDEX_FILE, _EXTRA_FIELDS_FILE = "sets", "extra.json"


def list_sets(directory: Path) -> list[Path]:
    """Return the directory of each set that `write_sets` wrote to `directory`."""
    return [directory / name for name in (directory / _INDEX_FILE).read_text().split()]


def read_set(directory: Path) -> list[Utterance]:
    """Read the Kaldi `directory`, with its extra fields."""
    utterances, path = read_lists([directory]), directory / _EXTRA_FIELDS_FILE
    if not path.exists():
        return utterances
    try:
        extra_by_id = msgspec.json.decode(path.read_bytes(), type=dict[str, dict[str, object]])
    except msgspec.DecodeError as error:
        raise JointError(f"{path}: {error}") from None
    return [replace(u, extra=extra_by_id.get(u.id, {})) for u in utterances]


def read_sets(directory: Path) -> Sets:
    """Read every set in `directory`, by name."""
    return {path.name: read_set(path) for path in list_sets(directory)}


def write_sets(directory: Path, sets: Sets, corpus_directory: Path) -> None:
    """Write the non-empty `sets` to `directory`, unless that overwrites `corpus_directory` or a user's files."""
    names = [name for name in sets if sets[name]]
    for target in (directory / name for name in names):
        if corpus_directory.resolve().is_relative_to(target.resolve()):
            raise JointError(f"--corpus {corpus_directory} is in {target}, which the recipe writes: move it")
        if target.exists() and not (directory / _INDEX_FILE).exists():
            raise JointError(f"{target} was not written by this recipe: move it, or change --workdir")
    write_text(directory / _INDEX_FILE, names)
    for name, utterances in sets.items():
        log.info("%s: %d utterances of %d speakers", name, len(utterances), len(group_by_speaker(utterances)))
        if utterances:
            write_manifest(directory / name, utterances)
            path = directory / name / _EXTRA_FIELDS_FILE
            path.unlink(missing_ok=True)
            if any(u.extra for u in utterances):
                extra_by_id = dict(zip(assign_kaldi_ids(utterances), (u.extra for u in utterances), strict=True))
                write_text(path, [msgspec.json.encode(extra_by_id).decode()])


def hash_set(utterances: Sequence[Utterance]) -> str:
    """Return the digest of `utterances`, including all their extra fields."""
    return hash_utterances(utterances, sorted({field for u in utterances for field in u.extra}))
