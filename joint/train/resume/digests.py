"""Content digests of a run's inputs. None depends on a path or a modification time."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import NODEFAULT, Struct
from msgspec.structs import replace

from joint.data.utterance import Utterance
from joint.integrity import compute_digest
from joint.storage import model_directory
from joint.storage.encoders import list_encoder_directories
from joint.storage.model_directory import (
    ENCODER_WEIGHTS,
    MODEL_JSON,
    WEIGHT_FILES,
    read_encoder_info,
    read_model_info,
    read_vocoder_info,
)

_SAMPLED_BYTES = 8192


def hash_value(value: object) -> str:
    """Digest of JSON-serializable `value`. Struct fields at their default are omitted."""
    return hashlib.sha256(msgspec.json.encode(_omit_defaults(value), order="sorted")).hexdigest()


def hash_file_sample(path: Path) -> str:
    """Digest of the size and the middle `_SAMPLED_BYTES` of `path`, so a corpus costs one read per file."""
    try:
        with path.open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _SAMPLED_BYTES, 0) // 2)
            return hashlib.sha256(b"%d " % size + file.read(_SAMPLED_BYTES)).hexdigest()
    except OSError:  # the data pipeline reports or skips unreadable audio
        return "unreadable"


def hash_utterances(utterances: Sequence[Utterance], extra_fields: Sequence[str] = ()) -> str:
    """Digest of `utterances` in order, with their `extra_fields`, and with audio samples instead of paths."""
    audio_digests = {path: hash_file_sample(path) for path in {u.wav for u in utterances}}
    digest = hashlib.sha256()
    for u in utterances:
        end = None if u.end is None else float(u.end)
        audio = (audio_digests[u.wav], float(u.start), end, u.channel)
        row = (u.id, u.text, u.speaker, round(1000 * u.duration), audio, *map(u.extra.get, extra_fields))
        digest.update(msgspec.json.encode(row))
    return digest.hexdigest()


def hash_model(directory: Path, with_adapters: bool = False) -> str:
    """Digest of the metadata and weights in the model or vocoder `directory`, including its vocoders.

    Adapters count only `with_adapters`, so that adding one does not invalidate the runs that started from the model.
    """
    is_model = (directory / MODEL_JSON).exists()
    info = replace(read_model_info(directory), encoder=None) if is_model else read_vocoder_info(directory)
    weights = {name: compute_digest(directory / name) for name in WEIGHT_FILES if (directory / name).exists()}
    vocoders = {name: hash_model(path) for name, path in model_directory.list_vocoder_directories(directory).items()}
    encoders = [
        [read_encoder_info(path), compute_digest(path / ENCODER_WEIGHTS)]
        for path in list_encoder_directories(directory).values()
        if with_adapters
    ]
    return hash_value([info, weights, vocoders, *encoders])


def _omit_defaults(value: object) -> object:
    """Structs become dicts under their stored keys, so adding a field with a default changes nothing."""
    if isinstance(value, list | tuple):
        return [_omit_defaults(item) for item in value]
    if not isinstance(value, Struct):
        return value
    result = {}
    for field in msgspec.structs.fields(value):
        item = getattr(value, field.name)
        default = field.default if field.default_factory is NODEFAULT else field.default_factory()
        if isinstance(default, dict):
            item, default = {key: x for key, x in item.items() if x != default.get(key, NODEFAULT)}, {}
        if item != default:
            result[field.encode_name] = _omit_defaults(item)
    return result
