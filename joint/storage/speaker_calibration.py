"""The file that holds a speaker calibration: statistics of a corpus, and no speaker's id or embedding."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from joint.errors import JointError
from joint.storage.model_directory import copy_file

FORMAT = 1
# In a subdirectory, since the files at the top of a model directory are part of the ONNX graph cache's key.
SPEAKER_CALIBRATION_FILE = Path("calibration", "speaker.safetensors")
TRIAL_TYPE_COUNT = 3  # a trial's type is the number of its narrowband sides
LOG_P_VALUES = np.log(np.r_[1 - 1e-3, 0.9, 0.75, np.geomspace(0.5, 1e-9, 30)])


class SpeakerCalibration(NamedTuple):
    """A scoring back end and its impostor distributions, for the speaker head whose weights have `head_checksum`."""

    projection: NDArray[np.float32]  # [embedding_dim, projected_dim]; stored as float16
    duration_weights: NDArray[np.float32]  # [trial types, 2, duration features], of the scores' mean and deviation
    quantiles: NDArray[np.float32]  # [trial types, len(LOG_P_VALUES)], of the standardized scores
    head_checksum: int


def encode_calibration(calibration: SpeakerCalibration) -> bytes:
    """Return `calibration` as the content of a safetensors file."""
    fields = calibration._asdict() | {"projection": calibration.projection.astype(np.float16), "format": FORMAT}
    return save({name: np.ascontiguousarray(value) for name, value in fields.items()})


def read_calibration(path: Path) -> SpeakerCalibration:
    """Read the file `path`, which holds the result of `encode_calibration`."""
    try:
        tensors = load(path.read_bytes())
        if (version := tensors["format"].item()) > FORMAT:
            raise JointError(f"{path}: format {version} is newer than this release reads: upgrade joint")
        projection, head_checksum = tensors["projection"].astype(np.float32), tensors["head_checksum"].item()
        return SpeakerCalibration(projection, tensors["duration_weights"], tensors["quantiles"], head_checksum)
    except (OSError, SafetensorError, KeyError) as error:
        raise JointError(f"{path}: not a readable speaker calibration: {error}") from None


def copy_calibration(source: Path, target: Path) -> None:
    """Copy the calibration of the model directory `source`, if it has one, to a `target` with the same speaker head."""
    if (source / SPEAKER_CALIBRATION_FILE).exists():
        copy_file(source / SPEAKER_CALIBRATION_FILE, target / SPEAKER_CALIBRATION_FILE)
