"""Gradient conflict of a stored model, or of a run during training."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import torch
from tqdm import tqdm

from analysis.conflict.plots import plot_layers, plot_modules, plot_training
from analysis.conflict.restore import restore_objective
from analysis.conflict.summary import summarize_layers, summarize_modules
from analysis.cosines import VOCODER_ERROR, measure
from analysis.report import Report, list_report_files
from joint.data.batches import BatchSource
from joint.data.utterance import Utterance, sample_evenly
from joint.errors import JointError
from joint.files import StrPath
from joint.nn.device import select_device
from joint.outputs import check_replaceable
from joint.storage.model_directory import resolve_model_directory
from joint.train.joint.objective import JointObjective
from joint.train.task import TrainingTask

log = logging.getLogger(__name__)

_REPORT_NAME = "gradients"
_NO_GRADIENTS_ERROR = "no batch gave two tasks a finite gradient in the same layer"
_TRAINING_NOTE = "Measured in training, on the same batches at each step."  # also identifies existing reports
_MAX_UTTERANCES_PER_BATCH = 64  # bounds the sample, so the rest of a long manifest is never read
_BAND_NOTE = "The band is the interval between tasks; the tables also have those of the controls."
_METHOD_NOTE = (
    "Two gradients conflict in a layer if their cosine is negative, which holds for half of all unrelated "
    "gradients. Compare each value with its controls: one task on two batches shows how consistent that task's "
    "gradient is, and shuffled labels show how the two losses relate without true labels. Confidence intervals "
    "are 95%, over batches. The norm ratio is the geometric mean of the first task's norm over the second's."
)

Tables = dict[str, pd.DataFrame]


def gradients(
    utterances: Sequence[Utterance],
    model: StrPath | None = None,
    *,
    batches: int = 16,
    best: bool = False,
    config: str | None = None,
    overrides: Sequence[str] = (),
    device: str | None = None,
) -> Report:
    """Measure gradient conflict on `batches` batches of `utterances`, in the model or run directory `model`.

    A run's checkpoint is used, or with `best` its exported weights. `config` and its `overrides` give the loss
    weights and the batch size; the default is the run's config, or else `base`.
    """
    utterances = sample_evenly(utterances, _MAX_UTTERANCES_PER_BATCH * batches)
    with tempfile.TemporaryDirectory() as cache, torch.random.fork_rng(devices=[]):
        overrides = [f"data.cache={msgspec.json.encode(cache).decode()}", *overrides]
        directory = resolve_model_directory(model)
        restored = restore_objective(directory, utterances, config, overrides, best, select_device(device))
        tables = _measure_tables(restored.objective, restored.batches, batches, restored.step)
    if not tables:
        raise JointError(_NO_GRADIENTS_ERROR)
    return _build_report(tables, restored.notes)


class GradientWatch:
    """A callback for `joint.train.run.train` that measures gradient conflict at the start and `every` N steps.

    Each measurement uses the run's first `batches` batches, and saves the cumulative `report` in the directory `out`.
    """

    def __init__(self, out: StrPath, every: int, batches: int = 8) -> None:
        if min(every, batches) < 1:
            raise JointError(f"every={every} and batches={batches} must be above 0")
        self.output_directory, self.interval_steps, self.batch_count = Path(out), every, batches
        self.report: Report | None = None
        self.html_path: Path | None = None
        self._history: Tables | None = None

    def __call__(self, task: TrainingTask[Any, Any], step: int) -> None:
        if not isinstance(task.objective, JointObjective):
            raise JointError(VOCODER_ERROR)
        if self._history is None:
            self._history = self._read_history(step)
        elif step % self.interval_steps:
            return
        if tables := _measure_tables(task.objective, task.batches, self.batch_count, step):
            self._history = {
                name: pd.concat([self._history.get(name), table], ignore_index=True) for name, table in tables.items()
            }
            self.report = _build_report(self._history, [_TRAINING_NOTE])
            self.html_path = self.report.save(self.output_directory)
        else:
            log.warning("step %d: %s", step, _NO_GRADIENTS_ERROR)

    def check_existing_report(self, overwrite: bool) -> None:
        """Without `overwrite`, raise if the output directory has report files that no training run wrote."""
        html_path = self.output_directory / f"{_REPORT_NAME}.html"
        if not (html_path.is_file() and _TRAINING_NOTE.encode() in html_path.read_bytes()):
            check_replaceable(dict.fromkeys(list_report_files(self.output_directory, _REPORT_NAME)), overwrite)

    def _read_history(self, step: int) -> Tables:
        """Return a resumed run's measurements before `step`."""
        paths = {name: self.output_directory / f"{_REPORT_NAME}-{name}.csv" for name in ("modules", "layers")}
        if not step or not all(path.exists() for path in paths.values()):
            return {}
        try:
            return {name: pd.read_csv(path).query(f"step < {step}") for name, path in paths.items()}
        except (ValueError, NameError, TypeError):
            raise JointError(f"{self.output_directory}: cannot resume from its CSV files: remove them") from None


def _measure_tables(objective: JointObjective, batches: BatchSource, batch_count: int, step: int) -> Tables:
    """Measure at most one epoch, because a repeated batch would narrow the confidence intervals."""
    indices = range(min(batch_count, batches.batches_per_epoch))
    progress = tqdm(indices, _REPORT_NAME, unit="batch", leave=False, disable=None)
    cosines = measure(objective, (batches[index] for index in progress), step, getattr(batches, "utterances", ()))
    tables = {} if cosines.empty else {"modules": summarize_modules(cosines), "layers": summarize_layers(cosines)}
    for table in tables.values():
        table.insert(0, "step", step)
    return tables


def _build_report(tables: Tables, notes: list[str]) -> Report:
    modules, layers = tables["modules"], tables["layers"]
    step, report = modules["step"].max(), Report(_REPORT_NAME, [*notes, _METHOD_NOTE])
    if modules["step"].nunique() > 1:
        report.add_section(
            "training", f"The proportion of conflicting layers by step. {_BAND_NOTE}", None, plot_training(modules)
        )
    caption = f"The proportion of conflicting layers and their mean cosine. The plot shows step {step}."
    report.add_section("modules", caption, modules, plot_modules(modules[modules["step"] == step]))
    caption = f"Each shared layer, in the order of the table. The plot shows step {step}. {_BAND_NOTE}"
    report.add_section("layers", caption, layers, plot_layers(layers[layers["step"] == step]))
    return report
