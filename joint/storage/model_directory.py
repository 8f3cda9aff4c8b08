"""The layout of model, vocoder and bundle directories, and the JSON metadata of their weights."""

import shutil
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from joint.config import AdapterConfig, DistilledExtractorConfig, ModelConfig, VocoderConfig
from joint.errors import JointError
from joint.files import StrPath, write_atomically
from joint.hub import fetch_repository, is_repository_id

FORMAT = 1  # of vocoder.json, encoder.json and bundle.json
MODEL_FORMAT = 2  # of model.json; 2 renamed the weight keys, which `migrate_weight_keys` converts on reading
SHIPPED_MODEL_DIRECTORY = Path(__file__).parents[1] / "weights"
MODEL_JSON, MODEL_WEIGHTS = "model.json", "model.safetensors"
VOCODER_JSON, VOCODER_WEIGHTS = "vocoder.json", "vocoder.safetensors"
ENCODER_JSON, ENCODER_WEIGHTS = "encoder.json", "encoder.safetensors"
BUNDLE_JSON = "bundle.json"
GRAPH_SUFFIX, GRAPH_WEIGHTS_SUFFIX = ".onnx", ".weights"  # each graph of a bundle has these two files
FRONT_END_WEIGHTS, PRUNING_WEIGHTS = "front_end.safetensors", "pruning.safetensors"
WEIGHT_FILES = (MODEL_WEIGHTS, VOCODER_WEIGHTS, ENCODER_WEIGHTS, FRONT_END_WEIGHTS, PRUNING_WEIGHTS)
SPEAKER_TABLE_FILE = "speakers.safetensors"  # the training speakers' names and centroids; optional
CHARACTER_NGRAM = "characters.arpa"  # used with `ModelInfo.lexicon`
VOCODERS_DIRECTORY = "vocoders"  # the vocoders included in a model, one subdirectory each
ENCODERS_DIRECTORY = "encoders"  # the adapters of Whisper encoders, one subdirectory each
DRAFT_DIRECTORY = "draft"  # in the run of a corrective MelGAN: the jointly trained source-filter vocoder
# Tensors in a model's weights file: one row for each of `ModelInfo.voices` and of `ModelInfo.speakers`.
VOICE_TABLE_KEY, SPEAKER_TABLE_KEY = "table.voices", "table.speakers"
SPEAKER_KEY_PREFIXES = ("speaker.", "panel.")  # of the weights that compute the public speaker embedding
_HUB_PREFIX = "hf://"
_DATA_SUFFIXES = (".json", ".safetensors", GRAPH_SUFFIX, GRAPH_WEIGHTS_SUFFIX)

VectorTable = dict[str, NDArray[np.float32]]


class Thresholds(Struct, frozen=True):
    """The minimum cosine similarities at which two embeddings are accepted as the same speaker."""

    verify: float  # one recording against another
    identify: float  # a recording against enrolled speakers


class ModelInfo(Struct, frozen=True, kw_only=True):
    """The content of `MODEL_JSON`. `steps` counts the training steps of all runs."""

    format: int = MODEL_FORMAT
    config: ModelConfig
    characters: tuple[str, ...]  # CTC classes; the first is the blank
    tokens: tuple[str, ...]  # the text encoder's input symbols
    lexicon: dict[str, str] = {}  # for CTC classes that are syllables: the candidate characters of each
    voices: tuple[str, ...] = ()  # the first is the default; their vectors are in the weights file
    speakers: tuple[str, ...] = ()  # row names of a speaker table in the weights file; else see `SPEAKER_TABLE_FILE`
    vocoder: str | None = None  # the default included vocoder; `None` selects the first by name
    encoder: str | None = None  # the default adapter; `None` selects `config.speech`
    thresholds: Thresholds | None = None
    front_end: DistilledExtractorConfig | None = None  # the encoder compression that int8 ONNX graphs use
    steps: int = 0


class VocoderInfo(Struct, frozen=True, kw_only=True):
    """The content of `VOCODER_JSON`."""

    format: int = FORMAT
    config: VocoderConfig
    steps: int = 0


class EncoderInfo(Struct, frozen=True, kw_only=True):
    """The content of `ENCODER_JSON`. `output_dim` is the width of the model's shared encoder."""

    format: int = FORMAT
    config: AdapterConfig
    output_dim: int
    steps: int = 0


class BundleInfo(Struct, frozen=True, kw_only=True):
    """The content of `BUNDLE_JSON`. `exact` is true for an export without int8 quantization."""

    format: int = FORMAT
    exact: bool
    losses: dict[str, float] = {}  # parity errors against the source model


class _FormatHeader(Struct):
    format: int


_INFO_FILENAMES = {ModelInfo: MODEL_JSON, VocoderInfo: VOCODER_JSON, EncoderInfo: ENCODER_JSON, BundleInfo: BUNDLE_JSON}


def resolve_model_directory(name: StrPath | None) -> Path:
    """Return the directory for `name`, a value of `--model` or `--init`. `base` and `None` are the shipped model.

    A string `ORG/NAME[@REVISION]` is downloaded from the hub, unless `ORG` is a local directory and the prefix
    `hf://` is absent.
    """
    if name is None or (name == "base" and not Path(name).is_dir()):
        return SHIPPED_MODEL_DIRECTORY
    if isinstance(name, str) and name.startswith(_HUB_PREFIX):
        return fetch_repository(name.removeprefix(_HUB_PREFIX), MODEL_JSON, _is_model_file)
    if isinstance(name, str) and is_repository_id(name):
        try:
            return fetch_repository(name, MODEL_JSON, _is_model_file)
        except JointError as error:
            raise JointError(f"{name}: no such directory, and {error}") from error
    return Path(name)


def _is_model_file(name: str) -> bool:
    """Whether inference may read the file at the repository path `name`. Training state and code are not fetched."""
    path = PurePosixPath(name)
    if len(path.parts) > 1:
        return (
            path.parts[0] in (VOCODERS_DIRECTORY, ENCODERS_DIRECTORY, "calibration") and path.suffix in _DATA_SUFFIXES
        )
    top_level_names = (*WEIGHT_FILES, BUNDLE_JSON, SPEAKER_TABLE_FILE, CHARACTER_NGRAM)
    return name in top_level_names or path.suffix in (GRAPH_SUFFIX, GRAPH_WEIGHTS_SUFFIX)


def read_model_info(directory: Path) -> ModelInfo:
    """Read and validate `MODEL_JSON` in `directory`."""
    # The stored format is dropped: it must affect neither the model's digest nor the files written from it.
    return msgspec.structs.replace(_read_info(directory, ModelInfo), format=MODEL_FORMAT)


def read_vocoder_info(directory: Path) -> VocoderInfo:
    """Read and validate `VOCODER_JSON` in `directory`."""
    return _read_info(directory, VocoderInfo)


def read_encoder_info(directory: Path) -> EncoderInfo:
    """Read and validate `ENCODER_JSON` in `directory`."""
    return _read_info(directory, EncoderInfo)


def read_bundle_info(directory: Path) -> BundleInfo:
    """Read and validate `BUNDLE_JSON` in `directory`."""
    return _read_info(directory, BundleInfo)


def is_bundle(directory: Path) -> bool:
    """Whether `directory` contains a complete ONNX export."""
    return (directory / BUNDLE_JSON).is_file()


def read_tables(directory: Path, info: ModelInfo) -> tuple[VectorTable, VectorTable]:
    """Return the voice vectors and the training speakers' centroids, by name, of the model `info` in `directory`.

    The centroids are in the weights file if `info.speakers` names them, else in the optional `SPEAKER_TABLE_FILE`.
    """
    voices = _read_table(directory / MODEL_WEIGHTS, VOICE_TABLE_KEY, info.voices)
    if info.speakers or not (directory / SPEAKER_TABLE_FILE).exists():
        return voices, _read_table(directory / MODEL_WEIGHTS, SPEAKER_TABLE_KEY, info.speakers)
    return voices, _read_table(directory / SPEAKER_TABLE_FILE, SPEAKER_TABLE_KEY)


def write_speaker_table(directory: Path, centroids: VectorTable) -> None:
    """Write `centroids`, by speaker, to `SPEAKER_TABLE_FILE` in `directory`. If empty, remove that file."""
    if not centroids:
        (directory / SPEAKER_TABLE_FILE).unlink(missing_ok=True)
        return
    with write_atomically(directory / SPEAKER_TABLE_FILE) as partial:
        metadata = {"names": msgspec.json.encode([*centroids]).decode()}
        save_file({SPEAKER_TABLE_KEY: np.stack([*centroids.values()])}, partial, metadata)


def _read_table(path: Path, key: str, names: tuple[str, ...] | None = None) -> VectorTable:
    """The rows of tensor `key`, by `names`. Without `names`, the file's metadata supplies them."""
    try:
        with safe_open(path, "numpy") as file:
            rows = file.get_tensor(key) if key in {*file.keys()} else ()
            if names is None:
                names = msgspec.json.decode((file.metadata() or {}).get("names", ""), type=tuple[str, ...])
    except (OSError, SafetensorError, msgspec.DecodeError) as error:
        raise JointError(f"{path}: cannot read the weights: {error}") from None
    if len(rows) != len(names):
        raise JointError(f"{path.parent}: the JSON names {len(names)} rows of {key}, but the weights hold {len(rows)}")
    return {name: row.astype(np.float32) for name, row in zip(names, rows, strict=True)}


def list_vocoder_directories(directory: Path) -> dict[str, Path]:
    """Return the directories of the vocoders included in the model `directory`, by name."""
    return {path.parent.name: path.parent for path in sorted(directory.glob(f"{VOCODERS_DIRECTORY}/*/{VOCODER_JSON}"))}


def copy_vocoder(source: Path, target: Path) -> None:
    """Copy the vocoder directory `source` to `target`. The JSON is last, so an interrupted copy is not valid."""
    for name in (VOCODER_WEIGHTS, VOCODER_JSON):
        copy_file(source / name, target / name)


def copy_auxiliary_files(source: Path, target: Path, include_ngram: bool = True) -> None:
    """Copy the vocoders, distilled feature extractor and pruning weights of the model `source` to `target`.

    With `include_ngram`, also copy its `CHARACTER_NGRAM` if it has one.
    """
    for name, directory in list_vocoder_directories(source).items():
        copy_vocoder(directory, target / VOCODERS_DIRECTORY / name)
    if front_end := read_model_info(source).front_end:
        for name in [FRONT_END_WEIGHTS] + [PRUNING_WEIGHTS] * front_end.has_pruning:
            copy_file(source / name, target / name)
    if include_ngram and (source / CHARACTER_NGRAM).exists():
        copy_file(source / CHARACTER_NGRAM, target / CHARACTER_NGRAM)


def copy_file(source: Path, target: Path) -> None:
    """Copy `source` to `target` atomically."""
    with write_atomically(target) as partial:
        shutil.copyfile(source, partial)


def write_info(directory: Path, info: ModelInfo | VocoderInfo | EncoderInfo | BundleInfo) -> None:
    """Write `info` atomically to the JSON file for its type in `directory`."""
    write_json(directory / _INFO_FILENAMES[type(info)], info)


def write_json(path: Path, content: Struct) -> None:
    """Write `content` atomically to `path` as indented JSON."""
    with write_atomically(path) as partial:
        partial.write_bytes(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def check_format(path: Path, content: str | bytes, max_format: int) -> None:
    """Raise `JointError` if the `format` key of the JSON `content`, read from `path`, exceeds `max_format`."""
    if (version := msgspec.json.decode(content, type=_FormatHeader).format) > max_format:
        raise JointError(f"{path}: format {version} is newer than this release reads: upgrade joint")


def _read_info[Info: (ModelInfo, VocoderInfo, EncoderInfo, BundleInfo)](directory: Path, info_type: type[Info]) -> Info:
    if not (path := directory / _INFO_FILENAMES[info_type]).is_file():
        cause = f"it has no {path.name}" if directory.exists() else "it does not exist"
        raise JointError(f"{directory}: not a {path.stem} directory: {cause}")
    try:
        text = path.read_text("utf-8-sig")
        check_format(path, text, MODEL_FORMAT if info_type is ModelInfo else FORMAT)
        return msgspec.json.decode(text, type=info_type)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise JointError(f"{path}: {error}") from None
