"""A training objective and its batches, rebuilt from a model directory or a run's checkpoint."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from msgspec.structs import replace

from analysis.cosines import VOCODER_ERROR, check_shared, is_speaker_shared
from joint.config import ENGLISH, load_config
from joint.config.joint_training import JointRunConfig
from joint.config.loading import parse_config
from joint.data.batches import BatchSource
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.models.weights import read_weights, set_weights
from joint.storage.migrations import migrate_checkpoint_keys
from joint.storage.model_directory import MODEL_JSON, MODEL_WEIGHTS, ModelInfo, read_model_info, read_tables
from joint.train.checkpoint import CHECKPOINT, load_checkpoint
from joint.train.joint.calibration import initialize_centroids
from joint.train.joint.data import JointData
from joint.train.joint.encoder_cache import open_encoder_cache
from joint.train.joint.objective import JointObjective
from joint.train.joint.symbols import build_model_info
from joint.train.resume.run_directory import read_run_config, read_run_record

_MIN_BATCH_COUNT = 8  # a short manifest is split into smaller batches, so that it gives confidence intervals
_PER_CLASS_KEYS = ("weights/heads.speaker.centroids", "weights/heads.speaker_adversary.classifier.2.bias")

_ObjectiveFactory = Callable[[int], JointObjective]  # takes the number of speaker classes
_LoadedObjective = tuple[JointObjective, int, list[str]]  # with its step, and its centroids' speakers if known


class RestoredObjective(NamedTuple):
    """The inputs of `measure`, and report `notes` on the source of the weights and centroids."""

    objective: JointObjective
    batches: BatchSource
    step: int
    notes: list[str]


def restore_objective(
    directory: Path,
    utterances: Sequence[Utterance],
    config_name: str | None,
    overrides: Sequence[str],
    best: bool,
    device: torch.device,
) -> RestoredObjective:
    """Load the checkpoint in `directory`, or the exported weights if there is none or `best` is set.

    `config_name` and `overrides` are as in `analysis.gradients.gradients`. The batches have no augmentation.
    """
    use_checkpoint = not best and (directory / CHECKPOINT).exists()
    weights_path = directory / (CHECKPOINT if use_checkpoint else MODEL_WEIGHTS)
    info = _read_checkpoint_info(directory) if use_checkpoint else read_model_info(directory)
    model_section = {"model": msgspec.to_builtins(info.config)}
    if not config_name and (record := read_run_record(directory)):
        config = parse_config(msgspec.to_builtins(record.identity.config) | model_section, overrides)
        config_name = f"those of the run in {directory}"
    else:
        config = load_config(config_name := config_name or "base", overrides, model_section)
    assert isinstance(config, JointRunConfig)
    check_shared(info.config, config.train)

    seconds = min(config.data.batch_seconds, sum(u.duration for u in utterances) / _MIN_BATCH_COUNT)
    data_config = replace(config.data.without_augmentation(), repeat={}, hold_out=(), batch_seconds=seconds)
    analysis_config = replace(config, data=data_config, train=replace(config.train, seed=0))
    data = JointData(analysis_config, info, utterances, utterances)
    encoder_cache = open_encoder_cache(config.data.cache, info.config, device)
    build_objective = partial(JointObjective, info, config.train, encoder_cache=encoder_cache)
    if use_checkpoint:
        objective, step, speakers = _load_checkpoint(weights_path, build_objective, info, config.data.hold_out)
    else:
        objective, step, speakers = _load_model(weights_path, build_objective, info)
    if has_centroids := data.speaker_indices.keys() <= set(speakers):
        data.speaker_indices.update({name: index for index, name in enumerate(speakers)})  # the batches share it
    else:
        network, objective = objective.network, build_objective(len(data.speaker_indices))
        objective.network = network
    objective.to(device)

    notes = [f"Weights: {weights_path}. Loss weights: {config_name}. Batches hold up to {seconds:.3g} s of audio."]
    if not is_speaker_shared(info.config, config.train):
        if "speaker" in objective.heads:
            objective.freeze("speaker")
            notes.append("The speaker head shares no trained layer with another task.")
    elif not has_centroids:
        initialize_centroids(objective, data.valid.iterate_epoch())
        notes.append("The speaker loss classifies the manifest's speakers, with their mean embeddings as centroids.")
    elif not use_checkpoint:
        notes.append("The speaker loss uses the training speakers' mean embeddings as centroids.")
    return RestoredObjective(objective, data.train, step, notes)


def _read_checkpoint_info(directory: Path) -> ModelInfo:
    """A run has no model.json before its first validation."""
    if (directory / MODEL_JSON).exists():
        return read_model_info(directory)
    if not isinstance(config := read_run_config(directory), JointRunConfig):
        raise JointError(VOCODER_ERROR)
    if config.model.language.code != ENGLISH:
        raise JointError(f"{directory}: its symbols are known only after the run's first validation")
    return build_model_info(config.model, (), None)


def _load_checkpoint(
    path: Path, build: _ObjectiveFactory, info: ModelInfo, held_out: Sequence[str]
) -> _LoadedObjective:
    weights = migrate_checkpoint_keys(read_weights(path))
    objective = build(class_count := max(len(weights.get(key, ())) for key in _PER_CLASS_KEYS))
    step = load_checkpoint(path, {"weights": objective}, ()).step
    speaker_means = read_tables(path.parent, info)[1] if (path.parent / MODEL_JSON).exists() else {}
    speakers = sorted(speaker_means.keys() - held_out)
    return objective, step, speakers if len(speakers) == class_count else []


def _load_model(path: Path, build: _ObjectiveFactory, info: ModelInfo) -> _LoadedObjective:
    """A model directory has no centroids. Mean embeddings replace them, unless whitened or from an ensemble."""
    speaker_means = read_tables(path.parent, info)[1]
    if info.config.speaker.whiten or info.config.speaker.extra_head_count:
        speaker_means = {}
    objective = build(len(speaker_means) or 1)
    set_weights(objective.network, read_weights(path), path)
    for index, mean in enumerate(speaker_means.values()):
        objective.heads.speaker.centroids.data[index] = torch.from_numpy(mean)
    return objective, info.steps, list(speaker_means)
