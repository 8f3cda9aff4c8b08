"""Eviction of graph cache entries.

An entry is a directory. Each pair of an installation and a model that uses it has a lease file
there, which a running process keeps locked and whose mtime is the time of the last use.
"""

import os
import shutil
import sys
import time
import weakref
import zlib
from contextlib import suppress
from pathlib import Path

import onnxruntime

MAX_IDLE_SECONDS = 14 * 24 * 3600

_ENTRY_PATTERN = "[0-9a-f]" * 8
# The mtime distinguishes container images that install at the same path and share a cache volume.
_INSTALLATION = (__file__, os.stat(__file__).st_mtime_ns, sys.prefix, onnxruntime.__version__)


class Lease:
    """Protects the entry `directory`, built from `source`, from eviction until this object is garbage-collected."""

    def __init__(self, directory: Path, source: Path) -> None:
        source_bytes = os.fsencode(source.resolve())
        self._installation_id = f"{zlib.crc32(ascii(_INSTALLATION).encode()):08x}"
        self._path = directory / f"{self._installation_id}-{zlib.crc32(source_bytes):08x}.lease"
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        weakref.finalize(self, os.close, descriptor)
        _lock_file(descriptor, exclusive=False)
        os.write(descriptor, source_bytes)

    def evict_stale_entries(self) -> None:
        """Delete the other entries that are superseded, or unused for `MAX_IDLE_SECONDS`."""
        for entry in self._path.parents[1].glob(_ENTRY_PATTERN):
            if entry != self._path.parent:
                with suppress(OSError):  # locked, read-only, or evicted by another process
                    self._evict_if_stale(entry)

    def _evict_if_stale(self, entry: Path) -> None:
        if leases := [*entry.glob("*.lease")]:
            for lease in filter(self._is_stale, leases):
                with lease.open("r+b") as file:
                    _lock_file(file.fileno(), exclusive=True)
                lease.unlink()
            is_stale = not any(entry.glob("*.lease"))
        else:  # release 0.5.1 writes no leases, so only access times show that it still runs
            statuses = [path.stat() for path in entry.iterdir()]
            is_stale = _is_expired(max([entry.stat().st_mtime, *(status.st_atime for status in statuses)]))
        if is_stale:
            shutil.rmtree(entry)

    def _is_stale(self, lease: Path) -> bool:
        if lease.name == self._path.name:  # this model's weights or this installation's code changed
            return True
        if lease.name.startswith(self._installation_id) and os.path.isdir(lease.read_bytes()):
            return False  # another model's current entry
        return _is_expired(lease.stat().st_mtime)


def _is_expired(last_use_time: float) -> bool:
    return time.time() - last_use_time > MAX_IDLE_SECONDS


def _lock_file(descriptor: int, exclusive: bool) -> None:
    """An exclusive lock raises `OSError` if the file is in use. On Windows, unlinking it does."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
