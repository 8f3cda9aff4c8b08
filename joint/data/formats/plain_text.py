"""Plain text files of sentences, for a language model."""

import re
from collections.abc import Iterator
from pathlib import Path

from joint.data.formats.lines import get_format_suffix, read_decompressed_lines
from joint.data.lists import MAX_TRANSCRIPT_CHARACTERS, TABLE_READERS
from joint.errors import JointError
from joint.text.tags import remove_tags

_MANIFEST_SUFFIXES = (".jsonl", ".json", *TABLE_READERS)


def is_plain_text(path: Path) -> bool:
    """Whether `path` is a regular file that neither has a manifest's suffix nor starts with a JSON object."""
    if not path.is_file() or get_format_suffix(path) in _MANIFEST_SUFFIXES:
        return False
    return not re.match(r'\s*\{\s*"', next(filter(str.strip, read_decompressed_lines(path)), ""))


def read_sentences(path: Path) -> Iterator[str]:
    """Yield each line of the plain text file `path`, without non-speech tags."""
    if path.name == "text" and path.with_name("utt2spk").exists():
        raise JointError(f"{path}: its lines start with utterance ids: pass the Kaldi directory {path.parent}")
    for line_number, line in enumerate(read_decompressed_lines(path), 1):
        if len(line := line.strip()) > MAX_TRANSCRIPT_CHARACTERS:
            raise JointError(f"{path}:{line_number}: longer than the limit of {MAX_TRANSCRIPT_CHARACTERS:,} characters")
        yield remove_tags(line)
