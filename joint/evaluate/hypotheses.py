"""Read any recognizer's hypothesis file, and match its rows to the utterances of a manifest."""

import csv
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from joint.data.kaldi import assign_kaldi_ids
from joint.data.lists import MAX_TRANSCRIPT_CHARACTERS
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.files import read_lines

log = logging.getLogger(__name__)

MAX_BYTES = 2**29
# In order of precedence: a NeMo manifest has the reference in `text` and the hypothesis in `pred_text`.
_NAME_KEYS = ("id", "utt_id", "key", "file", "wav", "audio_filepath", "audio", "path")
_TEXT_KEYS = ("hypothesis", "hyp", "pred_text", "prediction", "text", "transcript", "transcription")
_TRN_LINE = re.compile(r"(.*)\(([^()]+)\)")
_ID_PATTERN = re.compile(r"(?!\[).*[\d_/\\]")
_MAX_REPORTED_IDS = 5

type Row = tuple[int, str, str]  # line number, utterance id or audio file name, hypothesis


def read_hypotheses(path: Path, utterances: Sequence[Utterance]) -> list[str]:
    """Return the hypothesis in `path` for each of `utterances`. One error reports missing, extra and repeated ids."""
    indices, lines = _build_name_index(utterances), [line.strip() for line in read_lines(path, MAX_BYTES)]
    try:
        format_name, rows = _parse_rows(lines, indices, [utterance.id for utterance in utterances])
    except (ValueError, csv.Error) as error:
        raise JointError(f"{path}: {error}") from None
    matches: dict[int, Row] = {}
    extra, repeated = [], []
    for row in rows:
        line, name, text = row
        if len(text) > MAX_TRANSCRIPT_CHARACTERS:
            raise JointError(f"{path}: line {line} has more than the limit of {MAX_TRANSCRIPT_CHARACTERS:,} characters")
        spellings = (name, os.path.abspath(name), re.split(r"[/\\]", name)[-1])
        index = next((indices[spelling] for spelling in spellings if spelling in indices), None)
        if index is None:
            extra.append(f"{name[:80]!r} (line {line})")
        elif matches.setdefault(index, row) is not row:
            repeated.append(f"{name!r} (lines {matches[index][0]} and {line})")
    missing = [repr(utterance.id) for index, utterance in enumerate(utterances) if index not in matches]
    mismatches = {"missing": missing, "not in the manifest": extra, "repeated": repeated}
    if summaries := [f"{len(names)} {kind}: {_format_names(names)}" for kind, names in mismatches.items() if names]:
        raise JointError(f"{path}, read as {format_name}: {'; '.join(summaries)}")
    log.info("read %s as %s", path, format_name)
    return [matches[index][2] for index in range(len(utterances))]


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_REPORTED_IDS]) + (", ..." if len(names) > _MAX_REPORTED_IDS else "")


def _build_name_index(utterances: Sequence[Utterance]) -> dict[str, int]:
    """Map each id, and each unambiguous path, file name or id alias, to its index in `utterances`."""
    if duplicates := [name for name, count in Counter(u.id for u in utterances).items() if count > 1]:
        raise JointError(f"the id {duplicates[0]!r} is in more than one manifest: score them one at a time")
    file_names = [{str(u.wav), u.wav.name, u.wav.stem} for u in utterances]
    # A Kaldi directory may prefix ids with the speaker, and either side may have been converted.
    aliases = [
        {kaldi_id, u.id.partition(f"{u.speaker}-")[2] or u.id}
        for u, kaldi_id in zip(utterances, assign_kaldi_ids(utterances), strict=True)
    ]
    return _index_unique(file_names) | _index_unique(aliases) | {u.id: index for index, u in enumerate(utterances)}


def _index_unique(name_sets: Sequence[set[str]]) -> dict[str, int]:
    counts = Counter(name for names in name_sets for name in names)
    return {name: index for index, names in enumerate(name_sets) for name in names if counts[name] == 1}


def _parse_rows(lines: list[str], known_names: Container[str], ids: list[str]) -> tuple[str, list[Row]]:
    """Detect the format of `lines`, and return its name and the rows."""
    if not lines:
        raise ValueError("the file is empty")
    nonempty = [(line_number, line) for line_number, line in enumerate(lines, 1) if line]
    if nonempty and re.match(r"\{|\[\s*(?:\{|$)", nonempty[0][1]):
        return "JSON", list(_parse_json(lines))
    for (line_number, line), delimiter in product(nonempty[:10], ",;\t"):  # a title may precede the header
        header = [name.strip('" ').lower() for name in line.split(delimiter)]
        if set(header) & set(_NAME_KEYS) and set(header) & set(_TEXT_KEYS):
            return "a table", list(_parse_table(lines, line_number, header, delimiter))
    rows = [(n, match[2].strip(), match[1]) for n, line in nonempty if (match := _TRN_LINE.fullmatch(line))]
    if len(rows) == len(nonempty) and any(name in known_names for _, name, _ in rows):
        return "`text (id)` lines", rows
    rows = [(line_number, *_split_kaldi_line(line, known_names)) for line_number, line in nonempty]
    if 2 * sum(name in known_names or bool(_ID_PATTERN.match(name)) for _, name, _ in rows) > len(rows):
        return "`id text` lines", rows
    if len(lines) < len(ids) or any(lines[len(ids) :]):
        raise ValueError(
            f"its lines start with no ids, and it has {len(lines)} for {len(ids)} utterances: "
            "give `id text` lines, or one line for each utterance in manifest order"
        )
    return "lines in manifest order", list(zip(range(1, len(ids) + 1), ids, lines, strict=False))


def _split_kaldi_line(line: str, known_names: Container[str]) -> tuple[str, str]:
    """Return (name, text). A tab separator allows spaces in the name."""
    name, tab, text = line.partition("\t")
    if not tab and line not in known_names:
        name, text = (*line.split(maxsplit=1), "")[:2]
    return name.strip(), text


def _parse_table(lines: list[str], header_line: int, header: list[str], delimiter: str) -> Iterator[Row]:
    body = (f"{line}\n" for line in lines[header_line:])
    table = csv.reader(body, delimiter=delimiter, quotechar=None if delimiter == "\t" else '"', skipinitialspace=True)
    for cells in table:
        line_number = header_line + table.line_num
        if any(cells[len(header) :]):
            raise ValueError(f"line {line_number} has more cells than the header: put its text in quotes")
        if any(cells):
            yield _parse_record(line_number, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False)))


def _parse_json(lines: list[str]) -> Iterator[Row]:
    """Parse JSON Lines or one JSON document. Each value is a record, an array of records, or an id-to-text mapping."""
    text, decoder, non_space = "\n".join(lines), json.JSONDecoder(), re.compile(r"\S")
    line_number, start, end = 1, 0, 0
    while match := non_space.search(text, end):
        line_number, start = line_number + text.count("\n", start, match.start()), match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise ValueError(f"line {line_number} is nested too deeply") from None
        if isinstance(value, dict) and not value.keys() & {*_NAME_KEYS, *_TEXT_KEYS}:
            value = [{"id": name, "text": hypothesis} for name, hypothesis in value.items()]
        yield from (_parse_record(line_number, record) for record in (value if isinstance(value, list) else [value]))


def _parse_record(line_number: int, record: Any) -> Row:
    fields = {key.lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
    name = next((fields[key] for key in _NAME_KEYS if key in fields), None)
    text = next((fields[key] for key in _TEXT_KEYS if key in fields), "" if "error" in fields else None)
    if not isinstance(name, str | int) or not isinstance(text, str):
        raise ValueError(f"line {line_number} needs an `id` or a `file`, and a `text` that is a string")
    return line_number, str(name).strip(), text
