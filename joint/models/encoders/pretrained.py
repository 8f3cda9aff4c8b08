"""Pretrained wav2vec2, HuBERT and Whisper checkpoints: fetched once, then read from the local cache."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from joint.config import SpeechEncoderConfig
from joint.errors import JointError
from joint.hub import fetch_snapshot

_FILES = ["config.json", "model.safetensors"]
_VOCABULARY = "vocab.json"


def fetch_checkpoint(config: SpeechEncoderConfig) -> Path:
    """Return the directory of `config.checkpoint`. Only missing or corrupt files are downloaded."""
    directory = _fetch_files(config, [])
    with suppress(JointError):  # inference does not read the vocabulary; later offline training does
        fetch_with_vocabulary(config)
    return directory


def fetch_with_vocabulary(config: SpeechEncoderConfig, force_verify: bool = False) -> Path:
    """As `fetch_checkpoint`, but raise if an existing vocabulary cannot be downloaded.

    `force_verify` hashes unmodified files too.
    """
    return _fetch_files(config, [_VOCABULARY], force_verify)


def _fetch_files(config: SpeechEncoderConfig, optional_filenames: Sequence[str], force_verify: bool = False) -> Path:
    assert config.checkpoint is not None
    if Path(config.checkpoint).is_dir():
        return Path(config.checkpoint)
    return fetch_snapshot(config.checkpoint, _FILES, config.revision, optional_filenames, force_verify)


def get_teacher_columns(config: SpeechEncoderConfig, characters: Sequence[str]) -> list[int]:
    """Return the index of each of `characters` in the checkpoint's CTC head, or [] if it lacks any."""
    path = fetch_with_vocabulary(config) / _VOCABULARY
    aliases = {"<pad>": characters[0], "|": " "}
    vocabulary = json.loads(path.read_bytes()) if path.exists() else {}
    columns = {aliases.get(symbol, symbol.lower()): column for symbol, column in vocabulary.items()}
    has_all_classes = config.layers and columns.keys() >= set(characters)
    return [columns[character] for character in characters] if has_all_classes else []
