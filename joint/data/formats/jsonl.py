"""Manifests in JSON Lines, optionally gzip-compressed. A line is a row or a lhotse cut."""

import gzip
import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec

from joint.data.formats.lhotse_cuts import CutReader, is_lhotse_record
from joint.data.formats.lines import read_decompressed_lines
from joint.data.formats.rows import Row, convert_record, describe_decode_error
from joint.data.utterance import ManifestEntry, Utterance
from joint.files import write_atomically

_ROW_DECODER = msgspec.json.Decoder(Row, strict=False)
_RECORD_DECODER = msgspec.json.Decoder(dict[str, Any])


def read_jsonl(path: Path, cut_reader: CutReader) -> Iterator[ManifestEntry]:
    """Yield the location of each utterance or validation error in `path`. `cut_reader` converts lhotse cuts."""
    directory = path.parent.resolve()
    for line_number, line in enumerate(read_decompressed_lines(path), 1):
        if not (line := line.strip()):
            continue
        location = f"{path}:{line_number}"
        try:
            record = _decode_line(line)
        except (msgspec.DecodeError, RecursionError) as error:
            yield location, describe_decode_error(error)
            continue
        if isinstance(record, Row):
            yield location, record.build_utterance(directory)
        elif is_lhotse_record(record):
            yield from cut_reader.read_entries(record, location)
        else:
            yield location, convert_record(record, directory)
    cut_reader.log_skipped_cuts(path)


def write_jsonl(path: Path, utterances: Iterable[Utterance], compress: bool = False) -> None:
    """Write `utterances` with their extra fields, and with audio paths relative to `path`. `compress` applies gzip."""
    directory = path.parent.resolve()
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as raw_file,
        # With no name or time in the header, equal rows give equal bytes.
        gzip.GzipFile("", "wb", fileobj=raw_file, mtime=0) if compress else nullcontext(raw_file) as file,
    ):
        for u in utterances:
            wav = os.path.relpath(u.wav, directory)
            segment: dict[str, Any] = {"start": u.start, "end": u.end, "channel": u.channel}
            row = Row(id=u.id, wav=wav, text=u.manifest_text, speaker=u.speaker, duration=u.duration or None, **segment)
            file.write(msgspec.json.encode({**msgspec.to_builtins(row), **u.extra}) + b"\n")


def _decode_line(line: str) -> Row | dict[str, Any]:
    """A row that has only standard fields is decoded once, with no intermediate dict."""
    try:
        return _ROW_DECODER.decode(line)
    except msgspec.ValidationError:
        return _RECORD_DECODER.decode(line)
