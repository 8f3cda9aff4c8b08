"""The lines of a text file that may be gzip-compressed."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from joint.errors import JointError
from joint.files import MAX_TEXT_FILE_BYTES, read_lines


class _GzipPath(Path):
    """A path that `read_lines` opens through gzip."""

    @contextmanager
    def open(self, encoding: str) -> Iterator[IO[str]]:  # type: ignore[override]
        try:
            with gzip.open(self, "rt", encoding=encoding) as file:
                yield file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise JointError(f"{self}: not a complete gzip file: {error}") from None


def is_compressed(path: Path) -> bool:
    """Whether the name of `path` ends in .gz."""
    return path.suffix.lower() == ".gz"


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, or for a .gz file the one before it."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def read_decompressed_lines(path: Path) -> Iterator[str]:
    """Yield the lines of `path` as `read_lines` does. The size limit also applies after decompression."""
    character_count = 0
    for line in read_lines(_GzipPath(path) if is_compressed(path) else path):
        if (character_count := character_count + len(line)) > MAX_TEXT_FILE_BYTES:
            raise JointError(f"{path}: expands past the limit of {MAX_TEXT_FILE_BYTES // 2**20:,} MiB")
        yield line
