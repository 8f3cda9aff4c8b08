"""Checksum verification of cached files, skipped while a file's metadata is unchanged."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

_SHA1_HEX_LENGTH = 40


def compute_digest(path: Path, git_blob: bool = False) -> str:
    """Return the hex SHA-256 of the file `path`, or with `git_blob` its SHA-1 git object id."""
    with path.open("rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        digest = hashlib.sha1(header, usedforsecurity=False) if git_blob else hashlib.sha256()
        return hashlib.file_digest(file, lambda: digest).hexdigest()


def verify_file(path: Path, expected_digest: str, stamp_path: Path, force: bool = False) -> bool:
    """Whether `path` has `expected_digest`. Raises `OSError` if it cannot be read.

    `stamp_path` records the size and timestamps at the last successful check. The file is hashed
    only if they differ, or with `force`.
    """
    status = path.stat()
    stamp = f"{expected_digest} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
    with suppress(OSError):
        if not force and stamp_path.read_bytes() == stamp:
            return True
    is_intact = compute_digest(path, git_blob=len(expected_digest) == _SHA1_HEX_LENGTH) == expected_digest
    with suppress(OSError):  # a read-only cache is hashed on every use
        stamp_path.parent.mkdir(parents=True, exist_ok=True)
        stamp_path.write_bytes(stamp if is_intact else b"")
    return is_intact
