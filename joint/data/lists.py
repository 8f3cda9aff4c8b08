"""Read, validate and write manifests. The format follows from the path."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from joint.audio.io import read_audio, read_duration
from joint.config import SAMPLE_RATE
from joint.data.formats.jsonl import read_jsonl, write_jsonl
from joint.data.formats.lhotse_cuts import CutReader
from joint.data.formats.lines import get_format_suffix, is_compressed
from joint.data.formats.tables import read_delimited, read_parquet
from joint.data.kaldi import read_kaldi, write_kaldi
from joint.data.utterance import UNKNOWN_SPEAKER, ManifestEntry, Utterance
from joint.errors import AudioError, JointError
from joint.files import StrPath, is_apple_double
from joint.text.tags import remove_tags

MAX_TRANSCRIPT_CHARACTERS = 1_000_000
TABLE_READERS = {".csv": read_delimited, ".tsv": read_delimited, ".parquet": read_parquet}  # by suffix
_AUDIOFOLDER_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_MAX_ERROR_COUNT = 10_000
_DURATION_TOLERANCE_SECONDS = 0.25


def read_lists(
    paths: Iterable[StrPath],
    decode: bool = False,
    command_output_directory: Path | None = None,
    need_audio: bool = True,
    need_text: bool = True,
    need_speaker: bool = False,
) -> list[Utterance]:
    """Return the utterances of the manifests at `paths`. One `JointError` lists all validation errors by location.

    `decode` also decodes the audio and compares its length with `duration`. For `command_output_directory`, see
    `read_kaldi`. Without `need_audio`, audio files may be absent, and a missing duration is 0 instead of measured.
    Without `need_text`, a transcript may be absent or empty. Without `need_speaker`, a missing speaker is
    `UNKNOWN_SPEAKER`. Non-speech tags are removed from `text`, and stay in `manifest_text`.
    """
    utterances: list[Utterance] = []
    errors: list[str] = []
    measure_duration = lru_cache(1024)(read_duration)
    for path in map(Path, paths):
        id_locations, initial_error_count, unlabelled_locations = dict[str, str](), len(errors), []
        for location, entry in _read_entries(path, command_output_directory, need_text):
            if len(errors) >= _MAX_ERROR_COUNT:
                raise JointError("\n".join([*errors, f"{path}: stopped after {len(errors):,} errors"]))
            if isinstance(entry, str):
                errors.append(f"{location}: {entry}" if location else entry)
            elif not is_apple_double(entry.wav):
                if entry.id in id_locations:
                    errors.append(f"{location}: the id {entry.id!r} is already used at {id_locations[entry.id]}")
                id_locations.setdefault(entry.id, location)
                errors += [f"{location}: {error}" for error in _validate_fields(entry, need_text)]
                if need_speaker and entry.speaker == UNKNOWN_SPEAKER:
                    unlabelled_locations.append(location)
                try:
                    utterances.append(
                        _separate_tags(_check_audio(entry, decode, measure_duration) if need_audio else entry)
                    )
                except JointError as error:
                    errors.append(f"{location}: {error}")
        if unlabelled_locations:
            errors.append(
                f"{unlabelled_locations[0]}: the speaker is missing (in {len(unlabelled_locations):,} rows), "
                "and this task reads `speaker`"
            )
        if not id_locations and len(errors) == initial_error_count:
            errors.append(f"{path}: the manifest is empty")
    if errors:
        raise JointError("\n".join(errors))
    return utterances


def write_manifest(path: Path, utterances: Sequence[Utterance]) -> None:
    """Write `utterances` as JSON Lines if `path` ends in .jsonl or .jsonl.gz, and else as a Kaldi data directory."""
    if get_format_suffix(path) == ".jsonl":
        write_jsonl(path, utterances, is_compressed(path))
    else:
        write_kaldi(path, utterances)


def _separate_tags(utterance: Utterance) -> Utterance:
    text = remove_tags(utterance.text)
    return utterance if text == utterance.text else replace(utterance, text=text, tagged_text=utterance.text)


def _read_entries(path: Path, command_output_directory: Path | None, need_text: bool) -> Iterator[ManifestEntry]:
    try:
        if path.is_dir() and not (path / "wav.scp").exists():
            path = _find_audiofolder_metadata(path)
        if path.is_dir():
            yield from read_kaldi(path, command_output_directory, need_text)
        elif read_table := TABLE_READERS.get(get_format_suffix(path)):
            yield from read_table(path)
        else:
            yield from read_jsonl(path, CutReader(command_output_directory, need_text))
    except JointError as error:
        yield "", str(error)


def _find_audiofolder_metadata(directory: Path) -> Path:
    """Splits are never merged, since a test set could become training data."""
    paths = [directory / name for name in _AUDIOFOLDER_FILES if (directory / name).exists()]
    if len(paths) == 1:
        return paths[0]
    patterns = [f"{parent}{name}" for parent in ("*/", "data/*/") for name in _AUDIOFOLDER_FILES]
    patterns += [f"{split}.tsv" for split in ("train", "dev", "test", "validated")]
    if candidates := paths or sorted(path for pattern in patterns for path in directory.glob(pattern)):
        raise JointError(f"{directory}: name one of its manifests: {', '.join(map(str, candidates[:10]))}")
    raise JointError(f"{directory}: not a manifest: it has no wav.scp, {', '.join(_AUDIOFOLDER_FILES)}")


def _validate_fields(utterance: Utterance, need_text: bool) -> Iterator[str]:
    if need_text and not utterance.is_transcribed:
        yield "the transcript is empty or missing, and this task reads `text`"
    if len(utterance.text) > MAX_TRANSCRIPT_CHARACTERS:
        yield f"the transcript is longer than the limit of {MAX_TRANSCRIPT_CHARACTERS:,} characters"
    if not 0 <= utterance.duration < math.inf:
        yield f"the duration cannot be {utterance.duration:g} s"
    if utterance.end is not None and not utterance.start < utterance.end < math.inf:
        yield f"the segment cannot start at {utterance.start:g} s and end at {utterance.end:g} s"
    if not utterance.speaker.strip():
        yield "the speaker is empty"


def _check_audio(utterance: Utterance, decode: bool, measure_duration: Callable[[Path], float]) -> Utterance:
    """Return `utterance`, with its duration measured if the manifest has none. Raise if its audio is invalid."""
    if not os.path.isfile(utterance.wav):
        raise AudioError(f"no such file: {utterance.wav}")
    if not utterance.duration and utterance.end is None:
        if (seconds := measure_duration(utterance.wav)) <= utterance.start:
            raise AudioError(f"start={utterance.start:g} s, but the audio lasts {seconds:.2f} s")
        utterance = replace(utterance, duration=round(seconds - utterance.start, 4))
    if decode:
        seconds = len(read_audio(utterance.wav, utterance.start, utterance.end, utterance.channel)) / SAMPLE_RATE
        if abs(seconds - utterance.duration) > _DURATION_TOLERANCE_SECONDS:
            raise AudioError(f"duration={utterance.duration:g} s, but the audio lasts {seconds:.2f} s")
    return utterance
