"""Stages 1 to 4: from archives to cached features."""

import json
import logging
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from egs.driver.sets import list_sets, read_sets, write_sets
from egs.driver.splits import select_conversion_pairs
from egs.driver.workspace import Workspace
from joint.data.download import Archive, download_archive, extract_archive
from joint.data.features import open_audio_cache
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, group_by_speaker
from joint.errors import JointError
from joint.files import write_text
from joint.nn.device import select_device
from joint.text.scripts import split_words
from joint.train.joint.encoder_cache import open_encoder_cache

log = logging.getLogger(__name__)

_MIN_UTTERANCES_PER_PROCESS = 500


def fetch_corpus(workspace: Workspace) -> None:
    """Download the corpus, or use a local copy."""
    options = workspace.options
    if options.corpus is None:
        for archive in [Archive(options.url, options.checksum)] if options.url else workspace.corpus.archives:
            extract_archive(download_archive(archive, workspace.downloads / "archives"), workspace.corpus_directory)
    elif options.corpus.is_file():
        extract_archive(options.corpus, workspace.corpus_directory)
    elif not options.corpus.is_dir():
        raise JointError(f"--corpus {options.corpus}: no such directory or archive")


def prepare_corpus(workspace: Workspace) -> None:
    """Write Kaldi data directories."""
    write_sets(workspace.data / "corpus", workspace.corpus_parts, workspace.corpus_directory)


def split_corpus(workspace: Workspace) -> None:
    """Split the corpus into training, validation and test sets."""
    sets = workspace.corpus.split(read_sets(workspace.data / "corpus"))
    for name in ("train", "valid"):
        if not sets.get(name):
            raise JointError(f"the corpus has no utterances for the set {name}")
    write_sets(workspace.data, sets, workspace.corpus_directory)
    pairs = select_conversion_pairs(sets.get(workspace.corpus.parallel_set or "", []))
    write_text(workspace.data / "pairs", (" ".join(pair) for pair in pairs))
    log.info("%d conversion pairs", len(pairs))


def extract_features(workspace: Workspace) -> None:
    """Write phonemes and statistics, and cache audio, pitch and a frozen speech encoder's outputs."""
    statistics, language, config = {}, workspace.language, workspace.config
    for name, utterances in workspace.sets.items():
        phonemes = {u.id: [p for word in language.pronounce(u.text) for p in word.phonemes] for u in utterances}
        write_text(workspace.data / name / "phonemes", (" ".join([key, *value]) for key, value in phonemes.items()))
        durations = [u.duration for u in utterances]
        words = [word for u in utterances for word in split_words(language.normalize_transcript(u.text))]
        statistics[name] = {
            "utterances": len(utterances),
            "speakers": len(group_by_speaker(utterances)),
            "hours": round(sum(durations) / 3600, 3),
            "longest_seconds": max(durations),
            "words": len(words),
            "vocabulary": len(set(words)),
            "phonemes_a_second": round(sum(map(len, phonemes.values())) / sum(durations), 2),
        }
    write_text(workspace.data / "statistics.json", [json.dumps(statistics, indent=2)])

    utterances = [u for name in workspace.sets if name not in workspace.test_sets for u in workspace.sets[name]]
    process_count = min(workspace.options.nj, len(utterances) // _MIN_UTTERANCES_PER_PROCESS)
    if process_count > 1:
        shards = [utterances[index::process_count] for index in range(process_count)]
        with ProcessPoolExecutor(process_count, get_context("spawn")) as pool:
            list(pool.map(_cache_audio, [workspace.dump] * process_count, shards))
    _cache_audio(workspace.dump, utterances)
    if cache := config.model and open_encoder_cache(config.data.cache, config.model, select_device(workspace.device)):
        utterances = workspace.sets["valid"] + workspace.sets["train"]
        cache.precompute([u for u in utterances if u.duration <= config.data.max_seconds])


def _cache_audio(directory: Path, utterances: list[Utterance]) -> None:
    open_audio_cache(directory).precompute(utterances)


def has_missing_audio(workspace: Workspace, stage: int) -> bool:
    """Whether `stage` wrote absolute audio paths that no longer exist, as after the corpus was moved."""
    directory = {2: workspace.data / "corpus", 3: workspace.data}.get(stage)
    return bool(directory and not all(u.wav.exists() for u in read_lists(list_sets(directory), need_audio=False)))
