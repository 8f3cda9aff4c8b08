"""Parameters and resident memory of a joint model and its single-task baselines."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd
import torch
from msgspec.structs import replace

from egs.driver.runs import BASELINES
from egs.driver.scoring import measure_footprint
from joint.config import ModelConfig, Task, load_config
from joint.data.utterance import Utterance
from joint.models.network import JointNetwork
from joint.models.weights import load_child_modules, read_weights, save_weights
from joint.storage.model_directory import (
    MODEL_WEIGHTS,
    SHIPPED_MODEL_DIRECTORY,
    list_vocoder_directories,
    read_model_info,
    read_tables,
    write_info,
    write_speaker_table,
)


def extract_shipped_modules(directory: Path, tasks: Sequence[Task], names: Collection[str] | None = None) -> Path:
    """Write the shipped model's modules for `tasks`, or only those in `names`, to `directory`, and return it."""
    info, weights = read_model_info(SHIPPED_MODEL_DIRECTORY), read_weights(SHIPPED_MODEL_DIRECTORY / MODEL_WEIGHTS)
    write_speaker_table(directory, read_tables(SHIPPED_MODEL_DIRECTORY, info)[1])
    info = replace(info, config=replace(info.config, tasks=(*tasks,)), voices=(), front_end=None, encoder=None, steps=0)
    network = JointNetwork(info)
    load_child_modules(network, weights, SHIPPED_MODEL_DIRECTORY)
    modules = {name: module for name, module in network.named_children() if names is None or name in names}
    save_weights(directory / MODEL_WEIGHTS, torch.nn.ModuleDict(modules))
    write_info(directory, info)
    return directory


def measure_sizes(directory: Path, utterance: Utterance) -> pd.DataFrame:
    """Tabulate the shipped model's size after running `utterance` in torch, and the parameters of `paper`.

    Each model has only the modules that its tasks need, and is written to `directory`.
    """
    vocoder, columns = next(iter(list_vocoder_directories(SHIPPED_MODEL_DIRECTORY).values())), {}
    for name, tasks in ({"joint": "[asr, speaker, tts]"} | BASELINES).items():
        paper = load_config("paper", [f"model.tasks={tasks}"]).model
        assert paper
        model_directory = extract_shipped_modules(directory / name, paper.tasks)
        parameter_count, resident_bytes = measure_footprint(model_directory, vocoder, utterance)
        columns[name] = {
            "base, M parameters": parameter_count / 1e6,
            "base, MB resident": resident_bytes / 1e6,
            "paper, M parameters": _count_parameters(paper) / 1e6,
        }
    table = pd.DataFrame(columns)
    table["both"] = table[[*BASELINES]].sum(axis=1)
    table["saved, %"] = 100 * (1 - table["joint"] / table["both"])
    return table


def _count_parameters(config: ModelConfig) -> int:
    network = JointNetwork(replace(read_model_info(SHIPPED_MODEL_DIRECTORY), config=config))
    return sum(parameter.numel() for parameter in network.parameters())
