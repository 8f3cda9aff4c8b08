"""An ensemble of separately trained speaker heads in one model directory."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from msgspec.structs import replace

from joint.errors import JointError
from joint.models.network import concatenate_embeddings
from joint.models.weights import read_weights
from joint.storage import model_directory
from joint.storage.model_directory import MODEL_WEIGHTS, Thresholds, VectorTable
from joint.train.speaker_head import write_with_speaker_weights


def join_panel(model: Path, others: Sequence[Path], out: Path) -> None:
    """Write the model directory `model` to `out`, with the speaker heads of the directories `others` added.

    The ensemble's cosine score and thresholds are the means of the heads'. If the heads held out different
    speakers, the thresholds are calibrated on all of those, and every speaker has trained some head.
    """
    directories = [model, *others]
    infos = [model_directory.read_model_info(directory) for directory in directories]
    base_info, head = infos[0], infos[0].config.speaker
    for directory, info in zip(directories, infos, strict=True):
        speaker = info.config.speaker
        if speaker.extra_head_count or not head.mel or speaker.without_other_heads() != head.without_other_heads():
            raise JointError(
                f"{directory}: an ensemble needs single heads with the same model.speaker, with model.speaker.mel set"
            )
    weights, *extra_weights = (read_weights(directory / MODEL_WEIGHTS) for directory in directories)
    means = [table for _, table in map(model_directory.read_tables, directories, infos)]
    speakers = [name for name in means[0] if all(name in table for table in means)]
    ensemble_means = concatenate_embeddings([_stack_rows(x, speakers) for x in means]).numpy() if speakers else ()
    for index, head_weights in enumerate(extra_weights):
        weights |= {
            name.replace("speaker.", f"panel.{index}.", 1): tensor
            for name, tensor in head_weights.items()
            if name.startswith("speaker.")
        }
    ensemble_config = replace(base_info.config, speaker=replace(head, extra_head_count=len(others)))
    ensemble_info = replace(base_info, speakers=(), config=ensemble_config)
    if thresholds := [info.thresholds for info in infos if info.thresholds]:
        verify, identify = fmean(x.verify for x in thresholds), fmean(x.identify for x in thresholds)
        ensemble_info = replace(ensemble_info, thresholds=Thresholds(round(verify, 4), round(identify, 4)))
    write_with_speaker_weights(model, out, ensemble_info, weights, dict(zip(speakers, ensemble_means, strict=True)))


def _stack_rows(table: VectorTable, names: Sequence[str]) -> torch.Tensor:
    return torch.from_numpy(np.stack([table[name] for name in names]))
