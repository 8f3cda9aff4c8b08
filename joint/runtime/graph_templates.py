"""Graph templates: the shipped architectures' quantized graphs without their weights, which NumPy fills in.

`joint.export.templates` writes them. Another architecture has no template, and is exported with torch.
"""

import gzip
import hashlib
import logging
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from joint.errors import JointError
from joint.runtime.graph_names import WHISPER_GRAPHS, GraphName
from joint.runtime.stored_weights import open_stored_weights
from joint.runtime.weight_encoding import Encoding, encode_weight
from joint.storage.model_directory import read_encoder_info, read_model_info, read_vocoder_info

log = logging.getLogger(__name__)

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
EXTERNAL_DATA_LOCATION = "weights"  # the file name under which a template's initializers refer to their data
_MIN_REPORTED_BYTES = 2**24  # a graph with smaller weights is built in about a second
_IGNORED_SETTINGS = {"dropout", "language", "tasks"}  # they change no exported graph


class WeightSlot(Struct, frozen=True, array_like=True):
    """The data of one initializer: the stored tensor `key`, transposed by `axes`, reshaped to `shape` and encoded."""

    key: str
    stored_shape: tuple[int, ...]
    axes: tuple[int, ...]
    shape: tuple[int, ...]
    encoding: Encoding
    offset: int  # in bytes, in the external data


class GraphTemplate(Struct, frozen=True):
    """A serialized ONNX model `structure`, whose external data has `byte_count` bytes and consists of `slots`."""

    structure: bytes
    slots: list[WeightSlot]
    byte_count: int


class SerializedGraph(NamedTuple):
    """A serialized ONNX model, and the content of `EXTERNAL_DATA_LOCATION` if it refers to any."""

    structure: bytes
    external_data: bytes | bytearray = b""


def get_template_path(directory: Path, name: GraphName) -> Path:
    """Return the path that a template of graph `name` has, for the architecture of the weights in `directory`."""
    settings = _list_significant_settings(_read_architecture(directory, name))
    digest = hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()
    return TEMPLATE_DIRECTORY / f"{name}-{digest[:12]}.msgpack.gz"


def fill_template(directory: Path, name: GraphName) -> SerializedGraph | None:
    """Return graph `name` of the model, encoder or vocoder `directory`, or None if no template fits it."""
    from tqdm import tqdm

    if not (path := get_template_path(directory, name)).exists():
        return None
    template = msgspec.msgpack.decode(gzip.decompress(path.read_bytes()), type=GraphTemplate)
    loaders, data = open_stored_weights(directory, name), bytearray(template.byte_count)
    load_tensor = lru_cache(1)(lambda key: loaders[key]())  # a matrix's int8 values and scales are adjacent
    if is_reported := template.byte_count >= _MIN_REPORTED_BYTES:
        log.info("building the graph %s of %s (%d MB), once", name, directory.name, template.byte_count // 10**6)
    for slot in tqdm(template.slots, "quantizing", unit="tensor", leave=False, disable=None if is_reported else True):
        try:
            tensor = load_tensor(slot.key)
        except KeyError as error:
            raise JointError(f"{directory}: the weights do not fit the settings: {error} is missing") from None
        if tensor.shape != slot.stored_shape:
            cause = f"{slot.key} has shape {tensor.shape}, not {slot.stored_shape}"
            raise JointError(f"{directory}: the weights do not fit the settings: {cause}")
        values = encode_weight(tensor.transpose(slot.axes).reshape(slot.shape), slot.encoding)
        np.ndarray(values.shape, values.dtype, data, slot.offset)[...] = values
    return SerializedGraph(template.structure, data)


def _read_architecture(directory: Path, name: GraphName) -> list[Any]:
    """Return the settings that determine the structure of graph `name`."""
    if name == GraphName.VOCODE:
        return [read_vocoder_info(directory).config]
    if name in WHISPER_GRAPHS:
        adapter = read_encoder_info(directory)
        is_adapter = name == GraphName.ADAPT_FEATURES
        return [adapter.config.whisper, *([adapter.config.encoder, adapter.output_dim] if is_adapter else [])]
    info = read_model_info(directory)
    if name == GraphName.EXTRACT_FEATURES:
        return [info.config.speech, info.front_end and [info.front_end.channels, info.front_end.has_pruning]]
    # Only the graph of the public embedding depends on the number of speaker heads.
    head_count = info.config.speaker.extra_head_count if name == GraphName.EMBED_SPEAKER else 0
    speaker = replace(info.config.speaker, extra_head_count=head_count, has_voice_head=False)
    reads_marks = info.config.decoder.punctuation and name in (GraphName.ENCODE_TEXT, GraphName.PREDICT_PITCH)
    decoder = replace(info.config.decoder, punctuation=reads_marks)
    return [replace(info.config, speaker=speaker, decoder=decoder), len(info.characters), len(info.tokens)]


def _list_significant_settings(value: Any) -> Any:
    """Omit the settings at their defaults, so that a new optional setting leaves each template valid."""
    if isinstance(value, list):
        return [*map(_list_significant_settings, value)]
    if not isinstance(value, Struct):
        return value
    settings = {}
    for field in msgspec.structs.fields(value):
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if field.name not in _IGNORED_SETTINGS and (setting := getattr(value, field.name)) != default:
            settings[field.encode_name] = _list_significant_settings(setting)
    return settings
