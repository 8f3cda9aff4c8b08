"""Locating the speaker calibration of a model: beside the voice store, or else in the model directory."""

import zlib
from pathlib import Path

import numpy as np
from safetensors import safe_open

from joint.errors import JointError
from joint.runtime.graph_names import GraphName
from joint.storage import model_directory
from joint.storage.speaker_calibration import SPEAKER_CALIBRATION_FILE, SpeakerCalibration, read_calibration
from joint.storage.voice_store import VoiceStore


def compute_head_checksum(directory: Path) -> int:
    """Return a checksum of the speaker head in a model `directory` or bundle, equal for every runtime and format."""
    if model_directory.is_bundle(directory):
        return zlib.crc32((directory / f"{GraphName.EMBED_SPEAKER}{model_directory.GRAPH_WEIGHTS_SUFFIX}").read_bytes())
    reads_encoder = model_directory.read_model_info(directory).config.speaker_reads_encoder
    prefixes = (*model_directory.SPEAKER_KEY_PREFIXES, *(("trunk.", "standardize.") if reads_encoder else ()))
    with safe_open(directory / model_directory.MODEL_WEIGHTS, "numpy") as file:
        tensors = (file.get_tensor(key) for key in [*file.keys()] if key.startswith(prefixes))
        return sum(zlib.crc32(tensor.astype(np.float32).tobytes()) for tensor in tensors) % 2**32


def get_store_calibration_path(store: VoiceStore, head_checksum: int) -> Path:
    """Return the path beside `store` of the user's calibration for the speaker head with `head_checksum`."""
    return store.path.parent / f"{store.path.name}.{head_checksum:08x}.calibration"


def load_calibration(directory: Path, store: VoiceStore | None = None) -> SpeakerCalibration | None:
    """Return the calibration of `store` for the model in `directory`, else that model's own, else None."""
    checksum = compute_head_checksum(directory)
    store_paths = [get_store_calibration_path(store, checksum)] if store else []
    for path in filter(Path.exists, [*store_paths, directory / SPEAKER_CALIBRATION_FILE]):
        if (calibration := read_calibration(path)).head_checksum != checksum:
            advice = "delete it, or run `joint speaker calibrate --save-in model --overwrite`"
            raise JointError(f"{path}: this calibration was fitted to another speaker head: {advice}")
        return calibration
    return None
