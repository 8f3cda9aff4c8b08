"""Kaldi data directories: `wav.scp`, `text`, `utt2spk`, and optionally `segments` and `utt2dur`."""

import hashlib
import logging
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

from joint.audio.io import read_duration
from joint.data.utterance import ManifestEntry, Utterance, group_by_speaker
from joint.errors import JointError
from joint.files import is_apple_double, read_numbered_lines, resolve_unicode_path, write_atomically, write_text
from joint.names import normalize_name

log = logging.getLogger(__name__)

_FILES, _OPTIONAL_FILES = ("wav.scp", "text", "utt2spk", "segments", "utt2dur"), ("segments", "utt2dur")


def read_kaldi(
    directory: Path, command_output_directory: Path | None = None, need_text: bool = True
) -> Iterator[ManifestEntry]:
    """Yield the location of each utterance in `directory`, with the utterance or its validation error.

    Paths in `wav.scp` are relative to the working directory, as in Kaldi. A piped command there is a validation
    error, unless `command_output_directory` is given: it is then run, and its audio is saved in that directory.
    Without `need_text`, the file `text` or any of its rows may be absent.
    """
    tables: dict[str, dict[str, tuple[str, str]]] = {}  # file name -> id -> (location, value)
    optional_files = _OPTIONAL_FILES if need_text else (*_OPTIONAL_FILES, "text")
    for name in _FILES:
        table = tables[name] = {}
        if name not in optional_files or (directory / name).exists():
            for location, line in read_numbered_lines(directory / name):
                key, value = (*line.split(maxsplit=1), "")[:2]
                if table.setdefault(key, (location, value))[0] != location:
                    yield location, f"the id {key!r} is already used at {table[key][0]}"
    if (directory / "segments").exists() and not tables["segments"]:
        raise JointError(f"{directory / 'segments'}: empty: remove it if each recording is one utterance")

    def get_value(name: str, key: str) -> str:
        if key not in tables[name]:
            raise JointError(f"{key!r} is not in {name}")
        return tables[name][key][1]

    @cache
    def get_wav(key: str) -> Path:
        source = get_value("wav.scp", key)
        if source.endswith("|"):
            return run_audio_command(source[:-1], command_output_directory)
        return resolve_unicode_path(Path.cwd(), source)

    def build_utterance(key: str) -> Utterance:
        text = get_value("text", key) if need_text or key in tables["text"] else ""
        speaker = normalize_name(get_value("utt2spk", key))
        if tables["segments"]:
            recording_id, start_text, end_text, *extra_columns = get_value("segments", key).split()
            channel, start, end = _parse_channel(" ".join(extra_columns)), float(start_text), float(end_text)
            end = read_duration(get_wav(recording_id)) if end == -1 else end
            if not 0 <= start < end:
                raise JointError(f"{key!r} does not end after it starts")
            return Utterance(key, get_wav(recording_id), text, speaker, round(end - start, 6), start, end, channel)
        wav = get_wav(key)
        seconds = float(get_value("utt2dur", key)) if key in tables["utt2dur"] else read_duration(wav)
        return Utterance(key, wav, text, speaker, seconds)

    for key, (location, _) in (tables["text"] | (tables["segments"] or tables["wav.scp"])).items():
        if key in tables["wav.scp"] and is_apple_double(Path(get_value("wav.scp", key))):
            continue
        try:
            yield location, build_utterance(key)
        except JointError as error:
            yield location, str(error)
        except ValueError:
            yield location, "expected `id recording start end [channel]` in segments, and `id seconds` in utt2dur"


def write_kaldi(directory: Path, utterances: Sequence[Utterance]) -> None:
    """Write `utterances` to `directory` in Kaldi's sort order, with the ids of `assign_kaldi_ids`.

    Paths are absolute. `utt2dur` and `reco2dur` are included, since lhotse reads them.
    """
    for u in utterances:
        if not all(re.fullmatch(r"[^\s\x00-\x1f]+", name) for name in (u.id, u.speaker)):
            raise JointError(f"Kaldi allows no spaces or control characters in id={u.id!r} or speaker={u.speaker!r}")
        if not str(u.wav).isprintable() or u.wav.name.endswith("|"):
            raise JointError(f"Kaldi would parse this path as a command or as several lines: {str(u.wav)!r}")
    if (kaldi_ids := assign_kaldi_ids(utterances)) != [u.id for u in utterances]:
        log.info("Kaldi ids must sort by speaker, so each gets a prefix: %r is %r", utterances[0].id, kaldi_ids[0])
        utterances = [replace(u, id=kaldi_id) for u, kaldi_id in zip(utterances, kaldi_ids, strict=True)]
    tables = {
        "text": {u.id: " ".join(u.manifest_text.replace("\0", " ").split()) for u in utterances},
        "utt2spk": {u.id: u.speaker for u in utterances},
        "spk2utt": {name: " ".join(sorted(u.id for u in rows)) for name, rows in group_by_speaker(utterances).items()},
        "utt2dur": {u.id: str(u.duration) for u in utterances},
    }
    if any(u.start or u.end or u.channel is not None for u in utterances):
        recording_ids = {u.wav: u.id for u in reversed(utterances)}
        tables["segments"] = {
            u.id: f"{recording_ids[u.wav]} {u.start} {u.end or u.start + u.duration}"
            + ("" if u.channel is None else f" {u.channel}")
            for u in utterances
        }
        tables["wav.scp"] = {name: str(wav) for wav, name in recording_ids.items()}
        tables["reco2dur"] = {name: str(read_duration(wav)) for wav, name in recording_ids.items()}
    else:
        tables |= {"wav.scp": {u.id: str(u.wav) for u in utterances}, "reco2dur": tables["utt2dur"]}
        (directory / "segments").unlink(missing_ok=True)
    for name, table in tables.items():
        write_text(directory / name, (f"{key} {table[key]}" for key in sorted(table)))


def assign_kaldi_ids(utterances: Sequence[Utterance]) -> list[str]:
    """Return ids whose sort order is also the order of their speakers, as Kaldi requires.

    They are unchanged if possible, and otherwise `SPEAKER-ID`. Speakers such as `a` and `a-b` can break
    the order even then, which `INDEX_SPEAKER-ID` cannot. Code point order is that of UTF-8 under LC_ALL=C.
    """
    indices = {speaker: index for index, speaker in enumerate(group_by_speaker(utterances))}
    for template in ("{u.id}", "{u.speaker}-{u.id}", "{index:0{width}}_{u.speaker}-{u.id}"):
        ids = [template.format(u=u, index=indices[u.speaker], width=len(str(len(indices)))) for u in utterances]
        rows = sorted(zip((u.speaker for u in utterances), ids, strict=True))
        if all(previous < current for (_, previous), (_, current) in pairwise(rows)):
            return ids
    speaker, _ = next(row for row, next_row in pairwise(rows) if row == next_row)
    raise JointError(f"Kaldi requires unique utterance ids, but the speaker {speaker!r} has a duplicate")


def read_table(path: Path) -> dict[str, str]:
    """Map the first column of each line of `path` to the rest of that line, which may be empty."""
    rows = (line.split(maxsplit=1) for _, line in read_numbered_lines(path))
    return {key: "".join(value) for key, *value in rows}


def _parse_channel(column: str) -> int | None:
    """Parse a zero-based index, or A or B as in NIST's files. An empty column or -1 selects no channel."""
    if column in ("", "-1"):
        return None
    if not (index := {"A": "0", "B": "1"}.get(column.upper(), column)).isdecimal():
        raise JointError(f"the channel {column!r} in segments must be a zero-based index, A or B")
    return int(index)


def run_audio_command(command: str, directory: Path | None) -> Path:
    """Run the shell `command` and return the file in `directory` that holds its output. None refuses to run it."""
    if directory is None:
        raise JointError("this is a command; if you trust it: joint data convert --run-commands DIR MANIFEST.jsonl")
    path = directory.absolute() / f"{hashlib.sha256(command.encode()).hexdigest()[:16]}.wav"
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if status := subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, stdout=file).returncode:
            raise JointError(f"the command failed with status {status}")
    return path
