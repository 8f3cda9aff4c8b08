"""The THCHS-30 corpus of Mandarin."""

from pathlib import Path

from joint.data.download import Archive, find_corpus_root
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.files import read_numbered_lines

ARCHIVES = (Archive("https://www.openslr.org/resources/18/data_thchs30.tgz", "md5:2d2252bde5c8429929e1841d4cb95e90"),)


def read_thchs30(directory: Path) -> dict[str, list[Utterance]]:
    """Return the splits `train`, `dev` and `test`. `directory` is `data_thchs30` or its parent.

    Each split's directory lists its audio files. The transcripts are in `data`, with the words on the first line.
    """
    root = find_corpus_root(directory, "data_thchs30")
    splits: dict[str, list[Utterance]] = {"train": [], "dev": [], "test": []}
    for name, utterances in splits.items():
        for wav in sorted((root / name).glob("[!.]*.wav")):
            _, words = next(read_numbered_lines(root / "data" / f"{wav.name}.trn"), ("", ""))
            text = words.replace(" l =", "")  # an annotation artefact in a few transcripts
            utterances.append(Utterance.from_file(wav.stem, wav, text, wav.stem.partition("_")[0]))
    if not any(splits.values()):
        raise JointError(f"{directory}: not THCHS-30, which has train/*.wav and data/*.wav.trn")
    return splits
