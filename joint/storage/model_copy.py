"""Copying a model directory, for the training tasks that leave its network unchanged."""

from pathlib import Path

from safetensors.numpy import load_file, save_file

from joint.files import write_atomically
from joint.storage import model_directory
from joint.storage.encoders import copy_encoders
from joint.storage.model_directory import MODEL_WEIGHTS, SPEAKER_TABLE_KEY
from joint.storage.speaker_calibration import copy_calibration


def copy_model_files(source: Path, target: Path, excluded_encoder: str | None = None) -> None:
    """Copy the model `source` to `target`, except its JSON. A speaker table in the weights gets its own file."""
    model_directory.copy_auxiliary_files(source, target)
    copy_encoders(source, target, excluded_encoder)
    copy_calibration(source, target)
    speakers = model_directory.read_tables(source, model_directory.read_model_info(source))[1]
    model_directory.write_speaker_table(target, speakers)
    tensors = {name: x for name, x in load_file(source / MODEL_WEIGHTS).items() if name != SPEAKER_TABLE_KEY}
    with write_atomically(target / MODEL_WEIGHTS) as partial:
        save_file(tensors, partial)
