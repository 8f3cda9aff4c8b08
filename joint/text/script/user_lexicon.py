"""A user's pronunciations of words and phrases, as respellings or phonemes."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import msgspec

from joint.errors import JointError
from joint.files import StrPath, read_lines
from joint.text.en.lexicon import lookup_phonemes
from joint.text.en.spelling import is_pronounced_as_letters
from joint.text.language import Language
from joint.text.script.phonetic import parse_phonemes, pronounce_respelling
from joint.text.script.runs import Block, Run
from joint.text.scripts import HAN
from joint.text.symbols import Word

MAX_FILE_BYTES, MAX_ENTRY_COUNT = 1 << 24, 100_000
MAX_KEY_CHARACTERS, MAX_PRONUNCIATION_CHARACTERS = 100, 400
_SEPARATORS = (r"\t", r"\s=>?\s|\s->\s", "=", r":\s", "[,;]", r"\s")  # by decreasing precedence
_PHONEMES = re.compile(r"/.*/|\[.*\]|(?=.*[AEIOU][A-Z]\d)(?:[A-Z]{1,2}\d?(?: +|$))+|.*[\u0250-\u02d1].*")
# A key does not match inside a contraction, an address or a number, but does before a possessive.
_ATTACHED_BEFORE = re.compile(r"(?<=[A-Za-z\d]['’.@])|(?<=\d[,:])(?=\d)")
_ATTACHED_AFTER = re.compile(r"['’](?![sS]\b)[A-Za-z]|[.@][A-Za-z\d]|(?<=\d)[,:]\d")


class UserLexicon:
    """The entries of `source`: a mapping from a word or phrase to its pronunciation, or the path of a file of them."""

    def __init__(self, source: StrPath | Mapping[str, str], language: Language) -> None:
        self._entries, self._key_lengths = dict[tuple[str, ...], tuple[Word, ...] | str](), dict[str, set[int]]()
        self._language = language
        for count, (location, key, value) in enumerate(_iterate_entries(source), 1):
            if count > MAX_ENTRY_COUNT:
                raise JointError(f"{location}: more entries than the limit of {MAX_ENTRY_COUNT:,}")
            try:
                self._add_entry(key, value)
            except JointError as error:
                raise JointError(f"{location}: the entry {str(key)[:MAX_KEY_CHARACTERS]!r}: {error}") from None

    def apply_entries(self, block: Block) -> Block:
        """Return `block` with a run of its own for each word or phrase that has an entry."""
        return block._replace(runs=[part for run in block.runs for part in self._split_run(run)])

    def _split_run(self, run: Run) -> Iterator[Run]:
        """Split `run` around the longest matches of the keys, from left to right, and give those their words."""
        matches = list(_compile_token_pattern().finditer(run.text)) if run.words is None else []
        tokens, end = [_normalize_token(match[0]) for match in matches], 0
        for index, match in enumerate(matches):
            if match.start() < end or _ATTACHED_BEFORE.match(run.text, match.start()):
                continue
            for length in sorted(self._key_lengths.get(tokens[index].lower(), ()), reverse=True):
                key = tuple(tokens[index : index + length])
                entry = self._entries.get(key) or self._entries.get(tuple(map(str.lower, key)))
                key_end = matches[index + len(key) - 1].end()
                if entry and not _ATTACHED_AFTER.match(run.text, key_end):
                    words = pronounce_respelling(entry, self._language) if isinstance(entry, str) else entry
                    yield run._replace(text=run.text[end : match.start()])
                    yield run._replace(text=run.text[match.start() : key_end], words=words)
                    end = key_end
                    break
        yield run._replace(text=run.text[end:])

    def _add_entry(self, key: object, pronunciation: object) -> None:
        if not (isinstance(key, str) and isinstance(pronunciation, str)):
            raise JointError("the word and its pronunciation must be strings")
        key, pronunciation = key.strip(), pronunciation.strip()
        if not 0 < len(key) <= MAX_KEY_CHARACTERS:
            raise JointError(f"the word must have 1 to {MAX_KEY_CHARACTERS} characters")
        if len(pronunciation) > MAX_PRONUNCIATION_CHARACTERS or not any(map(str.isalnum, pronunciation)):
            raise JointError(f"expected a pronunciation of 1 to {MAX_PRONUNCIATION_CHARACTERS} characters")
        entry: tuple[Word, ...] | str = pronunciation  # a respelling is pronounced only where it is used
        if _PHONEMES.fullmatch(pronunciation):
            entry = (Word(key, parse_phonemes(pronunciation, self._language), ""),)
        tokens = tuple(map(_normalize_token, _compile_token_pattern().findall(key)))
        self._entries[tokens] = entry
        # "US" and "Reading" must not change "us" and "reading".
        is_homograph = not key.islower() and lookup_phonemes(key.lower()) and not is_pronounced_as_letters(key.lower())
        self._entries.setdefault(tuple(map(str.upper if is_homograph else str.lower, tokens)), entry)
        self._key_lengths.setdefault(tokens[0].lower(), set()).add(len(tokens))


@cache
def _compile_token_pattern() -> re.Pattern[str]:
    return re.compile(f"(?:[^\\W_{HAN}]|[\u0300-\u036f])+|\\S")


def _normalize_token(token: str) -> str:
    return unicodedata.normalize("NFC", token).replace("’", "'")


def _iterate_entries(source: object) -> Iterator[tuple[str, object, object]]:
    """Return the location, key and pronunciation of each entry of a mapping or a file."""
    if isinstance(source, Mapping):
        return (("lexicon", key, value) for key, value in source.items())
    if not isinstance(source, str | os.PathLike):
        raise JointError(f"lexicon must be a path or a mapping, not {type(source).__name__}")
    return _read_entries(Path(source))


def _read_entries(path: Path) -> Iterator[tuple[str, object, object]]:
    lines = read_lines(path, MAX_FILE_BYTES)
    if path.suffix.lower() == ".json":
        try:
            yield from ((str(path), *item) for item in msgspec.json.decode("".join(lines), type=dict).items())
        except msgspec.DecodeError as error:
            raise JointError(f"{path}: expected a JSON object of words and pronunciations: {error}") from None
        return
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith(("#", ";;;")):
            splits = (re.split(separator, line, maxsplit=1) for separator in _SEPARATORS)
            fields = next((fields for fields in splits if len(fields) == 2), None)
            if fields is None or line.startswith("<"):
                raise JointError(f"{path}:{line_number}: expected `word = pronunciation`")
            yield f"{path}:{line_number}", fields[0].strip(' "'), fields[1].strip(' "')
