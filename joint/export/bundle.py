"""Export of a model directory as a bundle: ONNX graphs that need neither torch nor the hub."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import replace
from safetensors.numpy import save

from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.evaluate.synthetic import synthetic_corpus
from joint.export.graphs import build_graph, save_graph
from joint.export.parity import ParityCheck, measure_parity
from joint.files import StrPath, write_atomically
from joint.outputs import check_replaceable, list_staged_files, stage_output, write_files
from joint.runtime.base import list_graph_names
from joint.runtime.factory import RuntimeName, open_runtime
from joint.runtime.graph_names import WHISPER_GRAPHS, GraphName
from joint.storage import model_directory as storage
from joint.storage.encoders import find_encoder_directory
from joint.storage.model_directory import BUNDLE_JSON, CHARACTER_NGRAM, GRAPH_SUFFIX, MODEL_WEIGHTS, write_info
from joint.storage.speaker_calibration import SPEAKER_CALIBRATION_FILE, encode_calibration
from joint.storage.voice_store import VoiceStore
from joint.storage.whisper_checkpoint import METADATA_FILES, find_metadata_directory
from joint.tasks.model import Model
from joint.tasks.speakers.calibration_files import compute_head_checksum, load_calibration

_BUNDLE_FILES = (BUNDLE_JSON, CHARACTER_NGRAM, storage.MODEL_JSON, MODEL_WEIGHTS, storage.VOCODER_JSON)
_ENCODER_FILES = (storage.ENCODER_JSON, *METADATA_FILES)


def export_bundle(
    model: StrPath | None,
    output_directory: StrPath,
    utterances: Sequence[Utterance] = (),
    *,
    exact: bool = False,
    wer_limit: float | None = None,
    threads: int | None = None,
    closed_set: bool = False,
    overwrite: bool = True,
    encoder: str | None = None,
) -> list[ParityCheck]:
    """Write `model` as a bundle, if it passes the parity checks on `utterances` (default: synthetic speech).

    `exact` disables quantization, `wer_limit` is in percentage points, and `closed_set` includes the training
    speakers. Without `overwrite`, a different bundle in `output_directory` is refused. The bundle holds one
    speech encoder: `encoder`, by default the model's default.
    """
    directory, target = storage.resolve_model_directory(model), Path(output_directory).resolve()
    existing_files = _list_replaceable_files(target)
    source = _load_model(directory, "torch", threads, encoder)
    with stage_output(target) as staging, TemporaryDirectory() as speech_directory:
        write_bundle_metadata(directory, staging, closed_set, encoder)
        check_replaceable(list_staged_files(staging, target), overwrite)
        write_bundle(directory, staging, exact, closed_set, encoder)
        graphs = {path: file for path, file in list_staged_files(staging, target).items() if path.name != BUNDLE_JSON}
        check_replaceable(graphs, overwrite)
        utterances = utterances or synthetic_corpus(source, Path(speech_directory))
        checks = measure_parity(source, _load_model(staging, "onnx", threads), utterances, wer_limit)
        if failed := [check for check in checks if not check.loss <= check.limit]:
            hint = "" if exact else "; --exact disables quantization"
            raise JointError("\n".join([*map(str, failed), f"the bundle fails a parity check: nothing written{hint}"]))
        write_info(staging, storage.BundleInfo(exact=exact, losses={check.name: check.loss for check in checks}))
        write_files(dict.fromkeys(existing_files) | list_staged_files(staging, target), overwrite)
    return checks


def write_bundle_metadata(
    directory: Path, output_directory: Path, closed_set: bool, encoder: str | None = None
) -> None:
    """Write model.json and the tables of the model in `directory`. `closed_set` includes the training speakers."""
    info = storage.read_model_info(directory)
    voices, speakers = storage.read_tables(directory, info)
    tables = {storage.VOICE_TABLE_KEY: voices, storage.SPEAKER_TABLE_KEY: speakers if closed_set else {}}
    adapter = find_encoder_directory(directory, info, encoder)
    speaker_names = tuple(tables[storage.SPEAKER_TABLE_KEY])
    write_info(output_directory, replace(info, speakers=speaker_names, encoder=adapter.name if adapter else None))
    with write_atomically(output_directory / MODEL_WEIGHTS) as temporary_path:
        temporary_path.write_bytes(save({name: np.stack([*rows.values()]) for name, rows in tables.items() if rows}))
    if info.lexicon:
        storage.copy_file(directory / CHARACTER_NGRAM, output_directory / CHARACTER_NGRAM)


def write_bundle(
    directory: Path, output_directory: Path, exact: bool, closed_set: bool = False, encoder: str | None = None
) -> None:
    """As `export_bundle` for the model in `directory`, without any check."""
    write_bundle_metadata(directory, output_directory, closed_set, encoder)
    write_info(output_directory, storage.BundleInfo(exact=exact))
    info = storage.read_model_info(directory)
    adapter = find_encoder_directory(directory, info, encoder)
    _write_graphs(directory, output_directory, list_graph_names(info.config, bool(adapter)), exact)
    if "speaker" in info.config.tasks and (calibration := load_calibration(directory)):
        calibration = calibration._replace(head_checksum=compute_head_checksum(output_directory))
        write_files({output_directory / SPEAKER_CALIBRATION_FILE: encode_calibration(calibration)}, overwrite=True)
    if adapter:
        target = output_directory / storage.ENCODERS_DIRECTORY / adapter.name
        write_info(target, storage.read_encoder_info(adapter))
        for filename in METADATA_FILES:
            storage.copy_file(find_metadata_directory(adapter) / filename, target / filename)
        _write_graphs(adapter, target, WHISPER_GRAPHS, exact)
    for vocoder_name, vocoder in storage.list_vocoder_directories(directory).items():
        target = output_directory / storage.VOCODERS_DIRECTORY / vocoder_name
        write_info(target, storage.read_vocoder_info(vocoder))
        _write_graphs(vocoder, target, [GraphName.VOCODE], exact)


def _write_graphs(source: Path, target: Path, names: Sequence[GraphName], exact: bool) -> None:
    for name in names:
        save_graph(build_graph(source, name, exact), target / f"{name}{GRAPH_SUFFIX}")


def _load_model(directory: Path, runtime_name: RuntimeName, threads: int | None, encoder: str | None = None) -> Model:
    runtime = open_runtime(
        directory, "cpu", threads, None, runtime_name, lambda *key: build_graph(*key).SerializeToString(), encoder
    )
    return Model(runtime, VoiceStore(None))


def _list_replaceable_files(target: Path) -> list[Path]:
    """Return the files in `target`. Raise unless it is absent, empty or a bundle without other files."""
    if target.exists() and not storage.is_bundle(target) and (target.is_file() or any(target.iterdir())):
        raise JointError(f"{target} exists and is not a bundle: choose another --out")
    paths = [*filter(Path.is_file, target.rglob("*"))]
    for path in paths:
        filenames = _ENCODER_FILES if path.parents[1] == target / storage.ENCODERS_DIRECTORY else _BUNDLE_FILES
        is_known = path.name in filenames or path == target / SPEAKER_CALIBRATION_FILE
        if not is_known and path.suffix not in (GRAPH_SUFFIX, storage.GRAPH_WEIGHTS_SUFFIX):
            raise JointError(f"{path} is not part of a bundle, and would be lost: move it, or change --out")
    return paths
