"""Manifests in CSV, TSV and Parquet, including Common Voice's TSV files."""

import csv
import re
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from joint.data.formats.lines import read_decompressed_lines
from joint.data.formats.rows import FIELD_NAMES, convert_record
from joint.data.utterance import ManifestEntry
from joint.errors import JointError

_DELIMITERS = "\t,;|"
_MAX_TITLE_LINES = 10  # before the header
_STANDARD_COLUMNS = {"offset", *(name for names in FIELD_NAMES.values() for name in names)}
_TIME_COLUMNS = {"duration", "start", "end", "offset"}
_COMMON_VOICE_COLUMNS = {"client_id", "path", "sentence"}
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')


def read_delimited(path: Path) -> Iterator[ManifestEntry]:
    """Yield the location of each row of the CSV or TSV file `path`, with its utterance or its validation error.

    Common Voice's audio is in `clips/` beside `path`, and its durations are in `clip_durations.tsv` if that exists.
    """
    directory, table = path.parent.resolve(), _Table(path, FIELD_NAMES["wav"])
    durations = {}
    if set(table.columns) >= _COMMON_VOICE_COLUMNS and (directory / "clips").is_dir():
        directory, durations = directory / "clips", _read_clip_durations(path.with_name("clip_durations.tsv"))
    for location, record in table:
        if isinstance(record, str):
            yield location, record
        else:
            yield location, convert_record({"duration": durations.get(record.get("path", "")), **record}, directory)


def read_parquet(path: Path) -> Iterator[ManifestEntry]:
    """Yield the location of each row of the Parquet file `path`, with its utterance or its validation error."""
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise JointError(f"{path}: reading Parquet needs pyarrow: pip install pyarrow") from None
    directory = path.parent.resolve()
    try:
        with parquet.ParquetFile(path) as file:
            records = (record for batch in file.iter_batches(1024) for record in batch.to_pylist())
            for row_number, record in enumerate(records, 1):
                yield f"{path}:{row_number}", convert_record(record, directory)
    except (OSError, ArrowException) as error:
        raise JointError(f"{path}: cannot read it as Parquet: {error}") from None


class _Table:
    """The delimited file `path`. Its header is the first line that names one of `key_columns`."""

    def __init__(self, path: Path, key_columns: Container[str]) -> None:
        self._path, self._lines = path, read_decompressed_lines(path)
        for line_number, line in enumerate(islice(self._lines, _MAX_TITLE_LINES + 1), 1):
            self._header_line_number, self._delimiter = line_number, max(_DELIMITERS, key=line.count)
            # A quote opens no multi-line cell in TSV, unless the header shows that its writer quotes text.
            self._is_line_based = self._delimiter in "\t|" and '"' not in line
            with suppress(csv.Error):
                names = next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True), [])
                self.columns = [_normalize_column_name(name) for name in names]
                if any(name in key_columns for name in self.columns):
                    break
        else:
            raise JointError(f"{path}: no header row names the audio column, such as `wav`, `file_name` or `path`")
        if repeated := [name for name, count in Counter(self.columns).items() if name and count > 1]:
            raise JointError(f"{path}:{self._header_line_number}: the header repeats the column {repeated[0]!r}")

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any] | str]]:
        """Yield the location of each row, with its non-empty cells by column, or with its validation error."""
        reader = csv.reader(
            self._lines,
            delimiter=self._delimiter,
            quoting=csv.QUOTE_NONE if self._is_line_based else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        while True:
            location = f"{self._path}:{self._header_line_number + reader.line_num + 1}"
            try:
                cells = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                yield location, f"{error}: enclose a cell that has quotes in quotes, and double those inside it"
                continue
            if self._is_line_based:
                cells = [_unquote_cell(cell) for cell in cells]
            if any(cells[len(self.columns) :]):
                yield location, f"{len(cells)} cells for {len(self.columns)} columns: enclose the text in quotes"
            elif any(cells):
                record = {name: cell for name, cell in zip(self.columns, cells, strict=False) if name and cell}
                if self._delimiter == ";":  # the delimiter of locales with a decimal comma
                    record |= {name: record[name].replace(",", ".") for name in _TIME_COLUMNS & record.keys()}
                yield location, record


def _normalize_column_name(name: str) -> str:
    """A standard column matches in any case, and with spaces for underscores. Other names are kept."""
    standard_name = "_".join(name.lower().split())
    return standard_name if standard_name in _STANDARD_COLUMNS else name.strip()


def _unquote_cell(cell: str) -> str:
    """Some Common Voice releases quote a sentence that has quotes, as in CSV. Others write it verbatim."""
    return cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED_CELL.fullmatch(cell) else cell


def _read_clip_durations(path: Path) -> dict[str, float]:
    """Map each file name in Common Voice's `clip_durations.tsv` to seconds. Other clips are measured later."""
    rows = (line.split() for line in (read_decompressed_lines(path) if path.exists() else ()))
    return {row[0]: int(row[1]) / 1000 for row in rows if len(row) == 2 and row[1].isdecimal() and int(row[1])}
