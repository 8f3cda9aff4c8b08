"""Bounded reading of text files, and atomic file writes."""

import errno
import os
import shutil
import stat
import unicodedata
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError

from joint.errors import JointError

StrPath = str | os.PathLike[str]

MAX_TEXT_FILE_BYTES, MAX_LINE_LENGTH = 2**32, 2**25  # the line length is in characters


@contextmanager
def write_atomically(path: StrPath, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if the block succeeds.

    Symlinks are followed. An existing file keeps its mode, and a new file follows the umask. A device, FIFO
    or file descriptor is not replaced: the finished content is written to it.
    `durable` also flushes the bytes to disk first, which reproducible files may skip.
    """
    path = Path(path)
    with convert_write_errors(path):
        if is_stream(path):
            with TemporaryDirectory() as directory:
                yield (partial := Path(directory, path.name))
                with partial.open("rb") as source, path.open("ab") as stream:
                    shutil.copyfileobj(source, stream)
            return
        target = Path(os.path.realpath(path))
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        with reserve_temporary_path(target.parent) as partial:
            existing_mode = _get_mode(target) if os.path.lexists(target) else None
            partial.touch(0o666 if existing_mode is None else existing_mode | 0o600)
            mode = _get_mode(partial) if existing_mode is None else existing_mode
            yield partial
            if durable:
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
            if _get_mode(partial) != mode:  # safetensors recreates the file with mode 600
                partial.chmod(mode)
            partial.replace(target)


@contextmanager
def reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused hidden path in `directory`, and remove the file or directory created there."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f".{uuid.uuid4().hex}.partial"
    try:
        yield path
    finally:
        with suppress(OSError):
            (shutil.rmtree if path.is_dir() else os.unlink)(path)


@contextmanager
def convert_write_errors(name: StrPath) -> Iterator[None]:
    """Raise I/O errors, except a closed pipe, as a one-line `JointError` that starts with `name`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, SafetensorError) as error:
        raise JointError(f"{name}: cannot write: {getattr(error, 'strerror', None) or error}") from None


def is_stream(path: Path) -> bool:
    """Whether `path` is a device, a FIFO, or a link to an open file descriptor such as /dev/stdout."""
    if not os.path.exists(path) or path.is_dir():
        return False
    while path.is_symlink() and path.parent.resolve() != Path("/dev/fd").resolve():
        path = path.parent / path.readlink()
    return path.is_symlink() or not path.is_file()


def _get_mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def write_text(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` atomically to `path` as UTF-8, each followed by a newline."""
    with write_atomically(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def read_numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location, as `path:line_number`, and the stripped text of each non-blank line of `path`."""
    for line_number, line in enumerate(read_lines(path), 1):
        if stripped := line.strip():
            yield f"{path}:{line_number}", stripped


def read_lines(path: Path, max_bytes: int = MAX_TEXT_FILE_BYTES) -> Iterator[str]:
    """Yield the lines of the UTF-8 file `path`, with their newlines. It may have at most `max_bytes`."""
    try:
        check_size(path, max_bytes)
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                if "\0" in line:
                    raise UnicodeError
                if len(line) > MAX_LINE_LENGTH:
                    raise JointError(f"{path}: a line is longer than the limit of {MAX_LINE_LENGTH:,} characters")
                yield line.lstrip("\ufeff")  # concatenated files keep their byte-order marks
    except OSError as error:
        raise JointError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise JointError(f"{path}: not UTF-8 text: save it as UTF-8") from None


def is_apple_double(path: Path) -> bool:
    """Whether `path` is an AppleDouble (`._*`) metadata file from macOS."""
    return path.name.startswith("._")


def resolve_unicode_path(directory: Path, name: str) -> Path:
    """Return `name` in `directory` in the Unicode form that exists: macOS stores NFD, and editors write NFC."""
    forms = () if name.isascii() else (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return directory / next((form for form in forms if os.path.exists(directory / form)), name)


def check_size(path: Path, max_bytes: int) -> None:
    """Raise `JointError` if the file `path` is larger than `max_bytes`."""
    if path.stat().st_size > max_bytes:
        raise JointError(f"{path}: larger than the limit of {max_bytes / 2**20:,.0f} MiB")
