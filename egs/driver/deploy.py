"""Stages 10 and 12: the packed model directory, and an ONNX bundle that runs without torch."""

import logging
import shutil
from pathlib import Path

from msgspec.structs import replace

from egs.driver.workspace import Workspace
from joint.data.utterance import sample_evenly
from joint.storage.model_directory import (
    CHARACTER_NGRAM,
    MODEL_JSON,
    MODEL_WEIGHTS,
    SPEAKER_TABLE_FILE,
    VOCODERS_DIRECTORY,
    copy_file,
    copy_vocoder,
    read_model_info,
    write_info,
)
from joint.storage.speaker_calibration import copy_calibration
from joint.train.gitignore import write_gitignore
from joint.train.reporting.model_card import write_model_card

log = logging.getLogger(__name__)

_PARITY_UTTERANCES = 100


def pack_model(workspace: Workspace) -> None:
    """Pack the joint model, its vocoders and the language model into one directory."""
    directory, vocoders = workspace.packed_model, workspace.select_vocoders()
    if directory.exists():
        shutil.rmtree(directory)
    for name, source in vocoders.items():
        copy_vocoder(source, directory / VOCODERS_DIRECTORY / name)
    model_files = [workspace.joint_model / name for name in (CHARACTER_NGRAM, MODEL_WEIGHTS, SPEAKER_TABLE_FILE)]
    write_gitignore(directory)
    for path in filter(Path.exists, [workspace.lm, *model_files]):
        copy_file(path, directory / path.name)
    copy_calibration(workspace.joint_model, directory)
    write_info(directory, replace(read_model_info(workspace.joint_model), vocoder=next(iter(vocoders), None)))
    write_model_card(directory, workspace.sets["train"])
    log.info("use it with --model %s", directory)


def export_onnx_bundle(workspace: Workspace) -> None:
    """Export an ONNX bundle, and check its parity with torch on the validation set."""
    from joint.export.bundle import export_bundle

    last_model, directory = workspace.list_run_directories("distillation", "adapter")[-1], workspace.exp / "bundle"
    source = last_model if (last_model / MODEL_JSON).exists() else workspace.packed_model
    for check in export_bundle(source, directory, sample_evenly(workspace.sets["valid"], _PARITY_UTTERANCES)):
        log.info("%s", check)
    log.info("use it with --model %s", directory)
