"""Training and scoring of the study's runs in worker processes, with stored results."""

import json
import logging
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import torch

from egs.driver.runs import BASELINES
from egs.multitask.shared_space import compute_probe_accuracy, compute_retrieval_accuracy, compute_speech_mel_error
from joint.config import load_config
from joint.config.joint_training import JointRunConfig
from joint.config.loading import parse_config
from joint.data.batches import UtteranceBatches
from joint.data.examples import ExampleLoader
from joint.data.features import open_audio_cache
from joint.data.lists import read_lists
from joint.errors import JointError
from joint.files import write_text
from joint.nn.device import has_fast_bf16
from joint.storage.model_directory import MODEL_JSON, read_model_info
from joint.train.joint.data import check_extra_fields
from joint.train.joint.objective import JointObjective
from joint.train.joint.validation import validate_joint
from joint.train.metrics_logger import HISTORY
from joint.train.resume.digests import hash_model, hash_utterances
from joint.train.resume.run_directory import read_run_config
from joint.train.resume.run_identity import INIT, TRAIN, VALID, RunIdentity, hash_referenced_files
from joint.train.run import train

log = logging.getLogger("egs")

METRICS = ("wer", "eer", "mel")
Row = dict[str, Any]
Stage = Literal["fit", "score"]  # also the stem of the result file in a run's directory
_CPU = torch.device("cpu")


class Variant(NamedTuple):
    """A `method` with its `settings` by display name, and the config `overrides` that implement both."""

    method: str
    settings: tuple[tuple[str, float], ...] = ()
    overrides: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The row label in tables, such as `weights, ctc 8, speaker 1, mel 4`."""
        return ", ".join([self.method, *(f"{key} {value}" for key, value in self.settings)])


@dataclass(frozen=True)
class Experiment:
    """A `config` and a `directory` that holds train.jsonl, valid.jsonl, test.jsonl and the runs.

    `overrides` apply to all runs, and `joint_overrides` to all but the baselines. `init` is a model directory.
    """

    config: Path
    directory: Path
    overrides: Sequence[str]
    init: Path | None = None
    joint_overrides: Sequence[str] = ()

    def get_run_directory(self, variant: Variant, seed: int) -> Path:
        """Return the output directory of `variant` with `seed`, such as `weights-8-1-4-seed0`."""
        values = [f"lr-{value}" if key == "lr" else str(value) for key, value in variant.settings]
        return self.directory / "-".join([*variant.method.split(), *values, f"seed{seed}"])

    def get_overrides(self, variant: Variant, seed: int) -> list[str]:
        """Return all config overrides of `variant` with `seed`."""
        joint_overrides = () if variant.method in BASELINES else self.joint_overrides
        return [*self.overrides, *joint_overrides, *variant.overrides, f"train.seed={seed}"]


def run_stage(
    pool: Executor, stage: Stage, experiment: Experiment, runs: Iterable[tuple[Variant, int]]
) -> pd.DataFrame:
    """Train (`stage="fit"`) or score each variant and seed of `runs` in `pool`, and return one row per run."""
    rows = []
    for row in pool.map(partial(_run_cached, stage, experiment), runs):
        log.info("%s", json.dumps(row))
        rows.append(row)
    return pd.DataFrame(rows)


def train_variant(experiment: Experiment, variant: Variant, seed: int) -> Row:
    """Train `variant` with `seed`. Return its best validation metrics and CPU ms per step with warm caches."""
    directory, cpu_times = experiment.get_run_directory(variant, seed), []
    train(
        str(experiment.config),
        [experiment.directory / "train.jsonl"],
        experiment.directory / "valid.jsonl",
        directory,
        init=experiment.init,
        overrides=experiment.get_overrides(variant, seed),
        device="cpu",
        callbacks=[lambda *_: cpu_times.append(time.process_time())],
    )
    history = map(json.loads, (directory / HISTORY).read_text().splitlines())
    best = min((row for row in history if row["phase"] == "valid"), key=lambda row: row["score"])
    step_seconds = np.diff(cpu_times[len(cpu_times) // 5 :])
    return _select_metrics(best) | ({"step_ms": 1000 * float(step_seconds.mean())} if len(step_seconds) else {})


@torch.no_grad()
def score_variant(experiment: Experiment, variant: Variant, seed: int) -> Row:
    """Return the validation metrics of a trained run on test.jsonl, and the scores of its shared space."""
    directory = experiment.get_run_directory(variant, seed)
    config, info = read_run_config(directory), read_model_info(directory)
    assert isinstance(config, JointRunConfig)
    objective = JointObjective.load_model(directory, info, config.train, config.data.cache, _CPU)
    loader = ExampleLoader(open_audio_cache(Path(config.data.cache)), config.data.without_augmentation(), info)
    utterances = read_lists([experiment.directory / "test.jsonl"])
    check_extra_fields(config, utterances)
    batches = UtteranceBatches(loader.filter_usable("test", utterances), loader, {})
    with torch.autocast("cpu", torch.bfloat16, has_fast_bf16(_CPU)):
        row = _select_metrics(validate_joint(objective, batches).metrics)
        if "asr" in objective.heads:
            row["probe"] = compute_probe_accuracy(objective, batches)
        if "asr" in objective.heads and "decoder" in objective.heads:
            row["speech_mel"] = compute_speech_mel_error(objective, batches)
    if "speech_mel" in row:
        row["retrieval"] = compute_retrieval_accuracy(directory, batches.utterances)
    return row


def _select_metrics(metrics: dict[str, float]) -> Row:
    return {name: metrics[name] for name in METRICS if name in metrics}


class _StoredResult(msgspec.Struct):
    config: dict[str, Any]
    row: Row
    inputs: dict[str, str | None] = {}  # as in `RunIdentity`; empty in results of release 0.5.1
    scored_inputs: dict[str, str | None] = {}  # hashes of the test manifest and the weights, in the stage `score`


def _hash_manifest(path: Path) -> str | None:
    return hash_utterances(read_lists([path])) if path.exists() else None


def _run_cached(stage: Stage, experiment: Experiment, run: tuple[Variant, int]) -> Row:
    """Reuse a stored result. Raise if its training inputs differ, and recompute if its scored inputs differ."""
    variant, seed = run
    directory = experiment.get_run_directory(*run)
    path = directory / f"{stage}.json"
    config = load_config(str(experiment.config), experiment.get_overrides(*run))
    inputs = hash_referenced_files(config) | {
        TRAIN: _hash_manifest(experiment.directory / "train.jsonl"),
        VALID: _hash_manifest(experiment.directory / "valid.jsonl"),
        INIT: hash_model(experiment.init) if experiment.init else None,
    }
    scored_inputs: dict[str, str | None] = {}
    if stage == "score":
        scored_inputs["test"] = _hash_manifest(experiment.directory / "test.jsonl")
        scored_inputs["model"] = hash_model(directory) if (directory / MODEL_JSON).exists() else None
    stored = msgspec.json.decode(path.read_bytes(), type=_StoredResult) if path.exists() else None
    if stored:
        stored_identity = RunIdentity(parse_config(stored.config), stored.inputs)
        if differences := stored_identity.find_differences(RunIdentity(config, inputs)):
            details = ", ".join(differences.values())
            raise JointError(f"{directory} holds a run with other settings: {details}: remove it, or change --workdir")
    if stored and stored.scored_inputs in ({}, scored_inputs):
        row = stored.row
    else:
        torch.set_num_threads(1)
        row = (train_variant if stage == "fit" else score_variant)(experiment, *run)
    if not stored or (stored.inputs, stored.scored_inputs) != (inputs, scored_inputs):
        result = _StoredResult(msgspec.to_builtins(config), row, inputs, scored_inputs)
        write_text(path, [msgspec.json.encode(result).decode()])
    return {"name": variant.name, "method": variant.method, "seed": seed} | row
