"""Write the manifests that trained the shipped speaker head, and those of held-out speakers that calibrated it."""

import argparse
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from joint.data.lists import read_lists, write_manifest
from joint.data.utterance import Utterance
from joint.errors import JointError

EXTRA_CORPORA = (
    *("commonvoice_en", "commonvoice_other", "commonvoice_zh"),
    *("libritts_r", "librispeech_100", "speech_commands"),
)
SPEECH_CORPORA = ("train", "train_accented", "an4_train")
_MAX_SECONDS, _SEED = 25, 3
_MAX_UTTERANCE_COUNTS = defaultdict(lambda: 30, train=60)  # of a training speaker, by corpus


class HeldOutGroup(NamedTuple):
    """`speaker_count` speakers of `corpus` for `manifest`, each with `min_count` to `max_count` utterances."""

    manifest: str
    corpus: str
    speaker_count: int
    min_count: int
    max_count: int


HELD_OUT_GROUPS = (
    HeldOutGroup("valid_en", "commonvoice_en", 45, 4, 4),
    HeldOutGroup("valid_zh", "commonvoice_zh", 45, 4, 4),
    HeldOutGroup("calibration_en", "commonvoice_en", 110, 1, 4),
    HeldOutGroup("calibration_other", "commonvoice_other", 260, 1, 4),
    HeldOutGroup("calibration_libritts", "libritts_r", 70, 1, 1),
)


def split_speakers(
    corpora: Mapping[str, Sequence[Utterance]], groups: Sequence[HeldOutGroup] = HELD_OUT_GROUPS
) -> dict[str, list[Utterance]]:
    """Return the manifests of `groups`, and `train` with all other speakers of `corpora`."""
    rng, manifests = random.Random(_SEED), defaultdict[str, list[Utterance]](list)
    speakers = {name: defaultdict[str, list[Utterance]](list) for name in corpora}
    for name, utterances in corpora.items():
        for utterance in utterances:
            speakers[name][utterance.speaker].append(utterance)
    # LibriTTS-R shares readers with these corpora, so those are never held out.
    reserved, held_out = {*speakers["train"], *speakers["librispeech_100"]}, set[str]()
    for group in groups:
        corpus = speakers[group.corpus]
        candidates = sorted({name for name in corpus if len(corpus[name]) >= group.min_count} - reserved - held_out)
        if len(candidates) < group.speaker_count:
            raise JointError(f"{group.corpus}: {group.manifest} needs {group.speaker_count} unused speakers")
        for name in rng.sample(candidates, group.speaker_count):
            held_out.add(name)
            manifests[group.manifest] += rng.sample(corpus[name], min(group.max_count, len(corpus[name])))
    for corpus_name, corpus in speakers.items():
        for name in (name for name in corpus if name not in held_out):
            usable = [utterance for utterance in corpus[name] if utterance.duration < _MAX_SECONDS]
            manifests["train"] += rng.sample(usable, min(_MAX_UTTERANCE_COUNTS[corpus_name], len(usable)))
    manifests["train"] = [replace(u, id=str(index), text="") for index, u in enumerate(manifests["train"])]
    return manifests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help=f"holds {', '.join(SPEECH_CORPORA)} as NAME.jsonl")
    parser.add_argument("extra", type=Path, help=f"holds {', '.join(EXTRA_CORPORA)} as NAME.jsonl")
    parser.add_argument("output_directory", type=Path)
    args = parser.parse_args()
    directories = dict.fromkeys(EXTRA_CORPORA, args.extra) | dict.fromkeys(SPEECH_CORPORA, args.speech)
    corpora = {name: read_lists([path / f"{name}.jsonl"], need_text=False) for name, path in directories.items()}
    manifests = split_speakers(corpora)
    for name, utterances in (manifests | {"valid": manifests["valid_en"] + manifests["valid_zh"]}).items():
        write_manifest(args.output_directory / f"{name}.jsonl", utterances)
        print(f"{name}: {len(utterances)} utterances of {len({u.speaker for u in utterances})} speakers")


if __name__ == "__main__":
    try:
        main()
    except JointError as error:
        raise SystemExit(str(error)) from None
