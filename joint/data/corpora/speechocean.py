"""The speechocean762 corpus: English read by native speakers of Mandarin."""

from pathlib import Path

from joint.data.download import Archive
from joint.data.kaldi import read_table
from joint.data.utterance import Utterance
from joint.errors import JointError

# OpenSLR publishes no checksum for this archive. Several independent projects record this one.
ARCHIVES = (
    Archive(
        "https://www.openslr.org/resources/101/speechocean762.tar.gz",
        "sha256:876c34b828c2ebcc35ba2ff1ba5947d50e6b0162fc4a4af91db0942422b3bdd5",
    ),
)


def read_speechocean(directory: Path, min_age_years: int = 0) -> list[Utterance]:
    """Read both subsets of `directory`/speechocean762, without the speakers younger than `min_age_years`."""
    root = directory.resolve() / "speechocean762"
    utterances = []
    for subset in (root / "train", root / "test"):
        paths, texts, speakers, ages = (read_table(subset / name) for name in ("wav.scp", "text", "utt2spk", "spk2age"))
        for key, path in paths.items():
            try:
                text, speaker, age_years = texts[key], speakers[key], int(ages[speakers[key]])
            except (KeyError, ValueError) as error:
                raise JointError(f"{subset}: {key!r} has no valid row in text, utt2spk or spk2age") from error
            if age_years >= min_age_years:
                utterances.append(Utterance.from_file(key, root / path, text, speaker))
    return utterances
