"""The manifests of egs/base, built from LibriSpeech, CMU ARCTIC, VCTK and speechocean762."""

import logging
from dataclasses import replace
from pathlib import Path

import msgspec

from joint.data.corpora import arctic, librispeech, speechocean, vctk
from joint.data.download import Archive
from joint.data.utterance import Utterance, sample_per_speaker

log = logging.getLogger(__name__)

ARCHIVES = (
    *(archive for archive in librispeech.ARCHIVES if "/test-" not in archive.url),
    Archive(
        "https://www.openslr.org/resources/12/dev-other.tar.gz",
        "sha256:12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    ),
    *arctic.ARCHIVES,
    *speechocean.ARCHIVES,
    *vctk.ARCHIVES,
)
_SPLITS_FILE = Path(__file__).parents[1] / "base" / "splits.yaml"
_ADULT_AGE_YEARS, _ACCENTED_UTTERANCES_PER_SPEAKER = 18, 10


def build_base_manifests(directory: Path) -> dict[str, list[Utterance]]:
    """Return the manifests by name, from `ARCHIVES` unpacked in `directory`."""
    splits = msgspec.yaml.decode(_SPLITS_FILE.read_bytes(), type=dict[str, dict[str, str]])
    manifest_by_speaker, manifest_by_id = (
        {key: name for name, keys in splits[section].items() for key in keys.split()}
        for section in ("speakers", "utterances")
    )
    subsets = librispeech.read_librispeech(directory).values()
    utterances = [replace(u, speaker=f"ls{u.speaker}") for subset in subsets for u in subset]
    utterances += arctic.read_arctic(directory, "bdl") + arctic.read_arctic(directory, "slt")
    utterances += vctk.read_vctk(directory)
    if missing := manifest_by_speaker.keys() - {u.speaker for u in utterances}:
        log.warning("%s lacks these speakers of %s: %s", directory, _SPLITS_FILE.name, " ".join(sorted(missing)))
    manifests: dict[str, list[Utterance]] = {name: [] for section in splits.values() for name in section}
    for utterance in utterances:
        if name := manifest_by_id.get(utterance.id, manifest_by_speaker.get(utterance.speaker)):
            manifests[name].append(utterance)
    adults = speechocean.read_speechocean(directory, _ADULT_AGE_YEARS)
    accented = sample_per_speaker(adults, _ACCENTED_UTTERANCES_PER_SPEAKER)
    return manifests | {"train_accented": [replace(u, id=f"so{u.id}", speaker=f"so{u.speaker}") for u in accented]}
