"""The voice store: enrolled speakers' FLAC recordings in one SQLite file, independent of any model."""

import hashlib
import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray

from joint.errors import JointError
from joint.files import StrPath
from joint.names import NameDict, normalize_name

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
UNKNOWN_SPEAKER = "unknown"
MAX_NAME_CHARACTERS = 200
# Closing a file releases all POSIX locks of the process on it, so no thread may connect while another creates it.
_CREATION_LOCK = threading.Lock()
_APPLICATION_ID = int.from_bytes(b"JOIN")
_SCHEMA = (
    """CREATE TABLE recordings (
    name TEXT NOT NULL, digest TEXT NOT NULL, flac BLOB NOT NULL, PRIMARY KEY (name, digest))""",
    """
CREATE TABLE embeddings (
    digest TEXT NOT NULL, model TEXT NOT NULL, vector BLOB NOT NULL, PRIMARY KEY (digest, model))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

type Embedding = NDArray[np.float32]  # [embedding_dim]


class VoiceStore:
    """The store at `path`, by default $JOINT_STORE. Each change is one transaction. Embeddings are a per-model cache.

    Names are compared in NFC. A stored name may have any normalization form.
    """

    def __init__(self, path: StrPath | None = None) -> None:
        default = os.environ.get("JOINT_STORE") or platformdirs.user_data_path("joint") / "voices.db"
        self.path = Path(path or default)

    def count_recordings(self) -> dict[str, int]:
        """Return the recording count of each enrolled name."""
        query = "SELECT nfc(name), count(DISTINCT digest) FROM recordings GROUP BY 1 ORDER BY 1"
        with self._connect() as database:
            return NameDict(database.execute(query))

    def add_recordings(self, name: str, recordings: Sequence[bytes]) -> None:
        """Add FLAC `recordings` to speaker `name`. A duplicate counts once, and repairs a damaged copy."""
        name = normalize_name(name)
        if len(name) > MAX_NAME_CHARACTERS:
            raise JointError(f"the name is longer than the limit of {MAX_NAME_CHARACTERS} characters")
        if not name or name != name.strip() or not name.isprintable() or name.lower() == UNKNOWN_SPEAKER:
            raise JointError(f"{name!r} cannot be a name: use printable text without outer spaces, and not 'unknown'")
        if name in (".", ".."):
            raise JointError(f"{name!r} cannot be a name: a URL path cannot address it")
        rows = [(name, hashlib.sha256(flac).hexdigest(), flac) for flac in recordings]
        insert = "INSERT OR REPLACE INTO recordings VALUES (?, ?, ?)"
        self._run_transaction(lambda database: database.executemany(insert, rows))

    def remove_speaker(self, name: str) -> None:
        """Erase the recordings and embeddings of speaker `name` from the file."""
        if name not in self.count_recordings():
            raise JointError(f"{name!r} is not enrolled in {self.path}")

        def delete_rows(database: sqlite3.Connection) -> None:
            database.execute("DELETE FROM recordings WHERE nfc(name) = nfc(?)", (name,))
            database.execute("DELETE FROM embeddings WHERE digest NOT IN (SELECT digest FROM recordings)")

        self._run_transaction(delete_rows)

    def read_recordings(self, name: str) -> list[bytes]:
        """Return the FLAC recordings of `name`. Skip damaged ones with a warning; raise `JointError` if all are."""
        query = "SELECT DISTINCT digest FROM recordings WHERE nfc(name) = nfc(?) ORDER BY digest"
        with self._connect() as database:
            digests = database.execute(query, (name,)).fetchall()
            intact = [flac for (digest,) in digests if (flac := _read_flac(database, digest))]
        if digests and not intact:
            raise JointError(self._describe_damage(name))
        if len(intact) < len(digests):
            log.warning("%s", self._describe_damage(name))
        return intact

    def load_embeddings(self, fingerprint: str, embed: Callable[[bytes], Embedding]) -> dict[str, list[Embedding]]:
        """Return each name's embeddings for the model `fingerprint`. On a cache miss, `embed` gets the FLAC bytes.

        Damaged recordings are skipped with a warning. No lock is held while `embed` runs.
        """
        cache_key = f"{fingerprint}+crc32"  # each vector under this key ends in its checksum
        query = """SELECT DISTINCT nfc(name), r.digest, CAST(vector AS BLOB) FROM recordings r
            LEFT JOIN embeddings e ON e.digest = r.digest AND model = ? ORDER BY 1, 2"""
        with self._connect() as database:
            rows = database.execute(query, (cache_key,)).fetchall()
        embeddings: dict[str, list[Embedding]] = {}
        damaged_names, is_writable = set(), os.access(self.path, os.W_OK)
        for name, digest, vector in rows:
            if not vector or vector != _append_checksum(vector[:-4]):
                with self._connect() as database:
                    flac = _read_flac(database, digest)
                if not flac:
                    damaged_names.add(name)
                    continue
                vector = _append_checksum(embed(flac).astype("<f4").tobytes())
                is_writable = is_writable and self._cache_vector(digest, cache_key, vector)
            embeddings.setdefault(name, []).append(np.frombuffer(vector[:-4], "<f4"))
        for name in sorted(damaged_names):
            if name in self.count_recordings():  # otherwise it was removed concurrently
                log.warning("%s", self._describe_damage(name))
        return embeddings

    def _cache_vector(self, digest: str, cache_key: str, vector: bytes) -> bool:
        """Return whether the write succeeded. A failure, such as a full disk, is only a warning."""
        insert = "INSERT OR REPLACE INTO embeddings SELECT digest, ?, ? FROM recordings WHERE digest = ?"
        with self._connect() as database:
            try:
                with database:
                    database.execute(insert, (cache_key, vector, digest))
            except sqlite3.Error as error:
                log.warning("%s: cannot cache embeddings: %s", self.path, error)
                return False
        return True

    def _describe_damage(self, name: str) -> str:
        return f"{self.path}: a recording of {name!r} is damaged: enroll it again, or remove the speaker"

    def _run_transaction(self, transaction: Callable[[sqlite3.Connection], object]) -> None:
        """SQLite cannot delete or replace a row on a corrupt page, so corruption causes a rebuild and one retry."""
        with self._connect(create=True) as database:
            try:
                transaction(database)
            except sqlite3.DatabaseError as error:
                if not _is_corruption(error):
                    raise
                database.rollback()
                self._rebuild_file(database)
                transaction(database)

    def _rebuild_file(self, database: sqlite3.Connection) -> None:
        """Rewrite the file atomically, without cached embeddings. A damaged recording keeps an empty row."""
        database.execute("PRAGMA locking_mode = EXCLUSIVE")  # holds the lock from the reads to the backup
        database.execute("BEGIN EXCLUSIVE")
        with closing(sqlite3.connect(":memory:")) as rebuilt:
            self._ensure_schema(rebuilt)
            for name, digest in database.execute("SELECT name, digest FROM recordings").fetchall():
                flac = _read_flac(database, digest)
                rebuilt.execute("INSERT INTO recordings VALUES (?, ?, ?)", (name, digest, flac))
            rebuilt.commit()
            database.rollback()
            rebuilt.backup(database)

    @contextmanager
    def _connect(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        """Open a transaction. Without `create`, a missing store reads as empty and no file is created."""
        try:
            with _CREATION_LOCK:
                if create and not self.path.exists():
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    self.path.touch(0o600)  # recordings are biometric data
                target = self.path if create or self.path.exists() and self.path.stat().st_size else ":memory:"
            with closing(sqlite3.connect(target, timeout=60)) as database:
                database.execute("PRAGMA secure_delete = ON")
                database.create_function("nfc", 1, normalize_name, deterministic=True)
                self._ensure_schema(database)
                with database:
                    yield database
        except (sqlite3.Error, OSError) as error:
            raise JointError(f"{self.path}: not usable as a voice store: {error}") from None

    def _ensure_schema(self, database: sqlite3.Connection) -> None:
        def read_pragma(name: str) -> int:
            return int(database.execute(f"PRAGMA {name}").fetchone()[0])

        if not read_pragma("schema_version"):
            with database:
                database.execute("BEGIN IMMEDIATE")
                if not read_pragma("schema_version"):  # another process may have created it before the lock
                    for statement in _SCHEMA:
                        database.execute(statement)
        if read_pragma("application_id") != _APPLICATION_ID:
            raise JointError(f"{self.path}: not a voice store, but another program's database")
        if read_pragma("user_version") > FORMAT_VERSION:
            raise JointError(f"{self.path}: its format is newer than this release reads: upgrade joint")


def _read_flac(database: sqlite3.Connection, digest: str) -> bytes:
    """Return a stored copy whose SHA-256 is `digest`, or b"" if there is none."""
    query = "SELECT CAST(flac AS BLOB) FROM recordings WHERE rowid = ?"
    for row_id in database.execute("SELECT rowid FROM recordings WHERE digest = ?", (digest,)).fetchall():
        try:
            flac: bytes = database.execute(query, row_id).fetchone()[0]
        except sqlite3.DatabaseError as error:
            if not _is_corruption(error):
                raise
        else:
            if hashlib.sha256(flac).hexdigest() == digest:
                return flac
    return b""


def _is_corruption(error: sqlite3.DatabaseError) -> bool:
    return error.sqlite_errorname.startswith("SQLITE_CORRUPT")


def _append_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)
