"""The CSTR VCTK corpus, releases 0.80 and 0.92."""

import logging
from collections import Counter
from pathlib import Path

from joint.data.download import Archive
from joint.data.utterance import Utterance
from joint.errors import AudioError, JointError
from joint.files import read_numbered_lines

log = logging.getLogger(__name__)

ARCHIVES = (
    Archive(
        "https://datashare.ed.ac.uk/bitstream/handle/10283/3443/VCTK-Corpus-0.92.zip",
        "sha256:f96258be9fdc2cbff6559541aae7ea4f59df3fcaf5cf963aae5ca647357e359c",
    ),
)
# The audio directory and file suffix of each release. In 0.92 only the first microphone is complete.
_AUDIO_SUFFIXES = {"wav48_silence_trimmed": "_mic1.flac", "wav48": ".wav"}


def read_vctk(directory: Path) -> list[Utterance]:
    """Return the utterances that have both audio and a transcript. `directory` is the corpus or its parent.

    Speakers are the directory names: `speaker-info.txt` has irregular columns and lacks one speaker.
    """
    roots = [path.parent for path in (directory / "txt", *sorted(directory.glob("*/txt"))) if path.is_dir()]
    layouts = [(root, name) for root in roots for name in _AUDIO_SUFFIXES if (root / name).is_dir()]
    if not layouts:
        raise JointError(f"{directory}: not VCTK, which has txt/ beside {'/ or '.join(_AUDIO_SUFFIXES)}/")
    root, name = layouts[0]
    texts, utterances, skip_counts = read_transcripts(root / "txt"), [], Counter[str]()
    for wav in sorted((root.resolve() / name).glob(f"*/[!.]*{_AUDIO_SUFFIXES[name]}")):
        key = wav.name.removesuffix(_AUDIO_SUFFIXES[name])
        if not (text := texts.pop(key, "")):
            skip_counts["recordings without a transcript"] += 1
            continue
        try:
            utterances.append(Utterance.from_file(key, wav, text, wav.parent.name))
        except AudioError as error:
            log.warning("skipped %s", error)
    skip_counts["transcripts without a recording"] = len(texts)
    log.info("skipped: %s", ", ".join(f"{count} {reason}" for reason, count in skip_counts.items()))
    return utterances


def read_transcripts(directory: Path) -> dict[str, str]:
    """Map utterance ids to the transcripts under `directory`, without enclosing quotes or a trailing `)`."""
    return {
        path.stem: " ".join(line for _, line in read_numbered_lines(path)).strip('" ').removesuffix(")").strip()
        for path in sorted(directory.glob("*/[!.]*.txt"))
    }
