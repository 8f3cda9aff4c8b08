"""The AISHELL-1 corpus of Mandarin."""

import logging
from pathlib import Path

from joint.data.download import Archive, extract_archive, find_corpus_root
from joint.data.kaldi import read_table
from joint.data.utterance import Utterance
from joint.errors import JointError

log = logging.getLogger(__name__)

ARCHIVES = (Archive("https://www.openslr.org/resources/33/data_aishell.tgz", "md5:2f494334227864a8a8fec932999db9d8"),)
_TRANSCRIPT_FILE, _WAV_GLOB = "transcript/aishell_transcript_v0.8.txt", "*/*/[!.]*.wav"


def read_aishell(directory: Path, extract_directory: Path) -> dict[str, list[Utterance]]:
    """Return the splits `train`, `dev` and `test`. `directory` is `data_aishell` or its parent.

    As published, `wav` has one archive per speaker. Those not extracted there are extracted to `extract_directory`.
    """
    root = find_corpus_root(directory, "data_aishell")
    if not (root / _TRANSCRIPT_FILE).is_file():
        raise JointError(f"{directory}: not AISHELL-1, which has {_TRANSCRIPT_FILE}")
    texts = read_table(root / _TRANSCRIPT_FILE)
    wavs = {wav.stem: wav for wav in (root / "wav").glob(_WAV_GLOB)}
    extracted_speakers = {wav.parent.name for wav in wavs.values()}
    for archive in sorted((root / "wav").glob("[!.]*.tar.gz")):
        if archive.name.removesuffix(".tar.gz") not in extracted_speakers:
            extract_archive(archive, extract_directory)
    wavs = {wav.stem: wav for wav in extract_directory.resolve().glob(_WAV_GLOB)} | wavs
    splits: dict[str, list[Utterance]] = {"train": [], "dev": [], "test": []}
    for key, wav in sorted(wavs.items()):
        if text := " ".join(texts.get(key, "").split()):
            splits.setdefault(wav.parents[1].name, []).append(Utterance.from_file(key, wav, text, wav.parent.name))
    if skipped_count := len(wavs) - sum(map(len, splits.values())):
        log.info("skipped %d recordings without a transcript", skipped_count)
    return splits
