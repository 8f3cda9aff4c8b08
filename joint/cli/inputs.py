"""Audio and text inputs of the command line: files, directories, and `-` for standard input."""

import codecs
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joint.audio.discovery import find_audio_files
from joint.errors import JointError
from joint.files import read_lines

if TYPE_CHECKING:
    from joint.audio.io import AudioSource
    from joint.audio.level import Samples

_PCM_READ_BYTES, _TEXT_READ_BYTES = 1 << 20, 1 << 16


def expand_audio_arguments(arguments: Sequence[str]) -> list[tuple[str, Path]]:
    """Expand the directories in `arguments`. Return each file with its path relative to its directory argument."""
    if arguments.count("-") > 1:
        raise JointError("standard input (-) can be read only once")
    files = []
    for argument in arguments:
        path = Path(argument)
        if argument in ("", "-") or not path.is_dir():
            files.append((argument, Path("stdin" if argument == "-" else path.name)))
        else:
            files += [(str(file), file.relative_to(path)) for file in find_audio_files(path)]
    return files


def resolve_audio_source(file: str) -> "AudioSource":
    """Return `file`, or binary standard input for `-`."""
    return _get_binary_stdin() if file == "-" else file


def read_pcm_chunks(file: str) -> Iterator["Samples"]:
    """Yield the raw 16-bit PCM of `file` as it arrives, as float32 [samples].

    An interrupt during a read ends the stream normally, so that the last words are transcribed.
    """
    from joint.audio.waveform import from_pcm16

    with nullcontext(_get_binary_stdin()) if file == "-" else open(file, "rb") as stream, suppress(KeyboardInterrupt):
        remainder = b""
        while data := stream.read1(_PCM_READ_BYTES):
            data = remainder + data
            aligned_size = len(data) // 2 * 2
            remainder = data[aligned_size:]
            yield from_pcm16(data[:aligned_size])


def read_text(argument: str) -> str:
    """Return `argument`, or the text on standard input for `-`."""
    return _join_fragments(read_stdin_fragments(), "standard input") if argument == "-" else argument


def read_text_file(path: Path) -> str:
    """Return the text of the UTF-8 file `path`."""
    return _join_fragments(read_lines(path), str(path))


def _join_fragments(fragments: Iterator[str], name: str) -> str:
    from joint.tasks.speak import MAX_CHARACTERS

    text = ""
    for fragment in fragments:
        text += fragment
        if len(text) > MAX_CHARACTERS:
            raise JointError(f"{name} is longer than the limit of {MAX_CHARACTERS:,} characters")
    return text


def read_stdin_fragments() -> Iterator[str]:
    """Yield the UTF-8 text on standard input as it arrives."""
    blocks = iter(lambda: os.read(sys.stdin.fileno(), _TEXT_READ_BYTES), b"")
    try:
        for fragment in codecs.iterdecode(blocks, "utf-8-sig"):
            if "\0" in fragment:  # ASCII in UTF-16 is valid UTF-8, and would be synthesized letter by letter
                raise UnicodeError
            yield fragment
    except UnicodeError:
        raise JointError("standard input is not UTF-8 text") from None


def _get_binary_stdin() -> Any:
    if sys.stdin is None or sys.stdin.isatty():
        raise JointError("no audio on standard input: pipe audio in, or name a file")
    return sys.stdin.buffer
