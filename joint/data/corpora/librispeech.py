"""The LibriSpeech corpus."""

from pathlib import Path

from joint.data.download import Archive, find_corpus_root
from joint.data.kaldi import read_table
from joint.data.utterance import Utterance
from joint.errors import JointError

ARCHIVES = tuple(
    Archive(f"https://www.openslr.org/resources/12/{name}.tar.gz", f"md5:{checksum}")
    for name, checksum in {
        "dev-clean": "42e2234ba48799c1f50f24a7926300a1",
        "test-clean": "32fa31d27d2e1cad72775fee3f4849a9",
        "test-other": "fb5a50374b501bb3bac4815ee91d3135",
        "train-clean-100": "2a93770f6d5c6c964bc36631d331a522",
    }.items()
)


def read_librispeech(directory: Path) -> dict[str, list[Utterance]]:
    """Return the utterances of each subset present, by name. `directory` is `LibriSpeech` or its parent."""
    subsets: dict[str, list[Utterance]] = {}
    for path in sorted(find_corpus_root(directory, "LibriSpeech").glob("*/*/*/[!.]*.trans.txt")):
        for key, text in read_table(path).items():
            utterance = Utterance.from_file(key, path.with_name(f"{key}.flac"), text, path.parents[1].name)
            subsets.setdefault(path.parents[2].name, []).append(utterance)
    if not subsets:
        raise JointError(f"{directory}: not LibriSpeech, which has SUBSET/SPEAKER/CHAPTER/*.trans.txt")
    return subsets
