"""The CMU ARCTIC corpus, which has one archive per speaker."""

import re
from pathlib import Path

from joint.data.download import Archive
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.files import read_numbered_lines

ARCHIVES = tuple(
    Archive(f"http://festvox.org/cmu_arctic/packed/cmu_us_{speaker}_arctic.tar.bz2", f"sha256:{checksum}")
    for speaker, checksum in {
        "bdl": "26b91aaf48b2799b2956792b4632c2f926cd0542f402b5452d5adecb60942904",
        "slt": "7c173297916acf3cc7fcab2713be4c60b27312316765a90934651d367226b4ea",
    }.items()
)
_PROMPT_PATTERN = re.compile(r'\(\s*(\w+)\s+"(.*)"\s*\)')


def read_arctic(directory: Path, speaker: str) -> list[Utterance]:
    """Read `directory`/cmu_us_`speaker`_arctic. Utterance ids have the form `bdl_arctic_a0001`."""
    root = directory.resolve() / f"cmu_us_{speaker}_arctic"
    utterances = []
    for location, line in read_numbered_lines(root / "etc" / "txt.done.data"):
        if not (match := _PROMPT_PATTERN.fullmatch(line)):
            raise JointError(f'{location}: expected ( PROMPT_ID "TEXT" )')
        prompt_id, text = match.groups()
        wav = root / "wav" / f"{prompt_id}.wav"
        utterances.append(Utterance.from_file(f"{speaker}_{prompt_id}", wav, text.strip(), speaker))
    return utterances
