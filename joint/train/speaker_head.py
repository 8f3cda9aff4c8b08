"""Replacement of a model's speaker head, without a change to its voices."""

from collections.abc import Mapping
from pathlib import Path

import torch
from msgspec.structs import replace

from joint.errors import JointError
from joint.files import StrPath
from joint.models.network import JointNetwork
from joint.models.weights import read_weights, save_weights, set_weights
from joint.storage import model_directory
from joint.storage.encoders import copy_encoders
from joint.storage.model_directory import MODEL_WEIGHTS, SPEAKER_KEY_PREFIXES, VOICE_TABLE_KEY, ModelInfo, VectorTable
from joint.storage.speaker_calibration import SPEAKER_CALIBRATION_FILE, copy_calibration
from joint.train.checkpoint import select_by_prefix
from joint.train.gitignore import write_gitignore
from joint.train.reporting.model_card import write_model_card


def replace_speaker_head(model: StrPath, head: StrPath, out: StrPath) -> None:
    """Write the model `model` to the directory `out`, with the speaker recognition of the model `head`.

    The thresholds, calibration and speaker table come from `head`. Synthesis keeps the head that it was trained
    with, as `voice_head`. `model` and `head` are values of `--model`.
    """
    source, donor = map(model_directory.resolve_model_directory, (model, head))
    output_directory = Path(out)
    if output_directory.exists() and any(map(output_directory.samefile, (source, donor))):
        raise JointError(f"out={out} would overwrite an input: choose another directory")
    info, donor_info = map(model_directory.read_model_info, (source, donor))
    config, donor_config = info.config.speaker, donor_info.config.speaker
    for directory, tasks in ((source, info.config.tasks), (donor, donor_info.config.tasks)):
        if "speaker" not in tasks:
            raise JointError(f'{directory}: model.tasks={list(tasks)} lacks "speaker"')
    if not config.mel or config.without_other_heads() != donor_config.without_other_heads():
        raise JointError(f"{donor}: its model.speaker must equal that of {source}, with model.speaker.mel set")

    stored, donor_weights = (read_weights(directory / MODEL_WEIGHTS) for directory in (source, donor))
    weights = {name: x for name, x in stored.items() if not name.startswith(SPEAKER_KEY_PREFIXES)}
    weights |= {name: x for name, x in donor_weights.items() if name.startswith(SPEAKER_KEY_PREFIXES)}
    if not config.has_voice_head:
        weights |= {f"voice_head.{name}": x for name, x in select_by_prefix(stored, "speaker.").items()}
    new_config = replace(info.config, speaker=replace(donor_config, has_voice_head=True))
    new_info = replace(info, config=new_config, speakers=(), thresholds=donor_info.thresholds)
    speakers = model_directory.read_tables(donor, donor_info)[1]
    write_with_speaker_weights(source, output_directory, new_info, weights, speakers)
    (output_directory / SPEAKER_CALIBRATION_FILE).unlink(missing_ok=True)
    copy_calibration(donor, output_directory)


def write_with_speaker_weights(
    source: Path, output_directory: Path, info: ModelInfo, weights: Mapping[str, torch.Tensor], speakers: VectorTable
) -> None:
    """Write the model `source` to `output_directory` with other `info`, network `weights` and `speakers` centroids."""
    network = JointNetwork(info)
    set_weights(network, weights, source)
    voice_table = model_directory.read_tables(source, model_directory.read_model_info(source))[0]
    voices = [*map(torch.from_numpy, voice_table.values())]
    write_gitignore(output_directory)
    model_directory.copy_auxiliary_files(source, output_directory)
    copy_encoders(source, output_directory)
    model_directory.write_speaker_table(output_directory, speakers)
    save_weights(output_directory / MODEL_WEIGHTS, network, {VOICE_TABLE_KEY: torch.stack(voices)} if voices else {})
    model_directory.write_info(output_directory, info)
    write_model_card(output_directory)
