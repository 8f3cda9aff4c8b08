"""The curves, final metrics and differing settings of several training runs."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from analysis.figures import add_legend, create_step_grid, set_log_scale
from analysis.report import Report
from joint.errors import JointError
from joint.files import StrPath
from joint.train.checkpoint import CHECKPOINT, read_trainer_state
from joint.train.reporting.history import read_history
from joint.train.reporting.settings import flatten_settings
from joint.train.resume.run_directory import read_stored_settings
from joint.train.resume.run_identity import VALID

MAX_RUNS = 20  # one color each
_COLORS = [colormaps["tab20"](index) for index in (*range(0, MAX_RUNS, 2), *range(1, MAX_RUNS, 2))]
_MAX_CURVE_POINTS = 300
_MIN_LOG_SCALE_RATIO = 20  # of the highest to the lowest value in a subplot


@dataclass(frozen=True)
class _Run:
    """`train` and `valid` have one column per metric, and the step as their index."""

    settings: dict[str, str]  # by dotted key, and the inputs' digests by option
    train: pd.DataFrame
    valid: pd.DataFrame
    best_step: int | None  # of the exported weights


def compare(runs: Sequence[StrPath]) -> Report:
    """Compare the run directories `runs`, which may be unfinished. Their plugins are not needed."""
    paths = list(dict.fromkeys(Path(os.path.abspath(run)) for run in runs))
    if not 1 <= len(paths) <= MAX_RUNS:
        raise JointError(f"{len(paths)} runs: expected 1 to {MAX_RUNS}")
    parent = os.path.commonpath([path.parent for path in paths])
    by_name = {os.path.relpath(path, parent): _read_run(path) for path in paths}
    settings = _join_columns("setting", {name: run.settings for name, run in by_name.items()})
    differences = settings[settings.iloc[:, 1:].nunique(axis=1, dropna=False) > 1]

    report = Report("compare")
    if VALID in differences["setting"].values:
        report.notes.append("The runs have different validation data, so their metrics may not be comparable.")
    if differences["setting"].str.startswith(("train.weights.", "model.tasks")).any():
        report.notes.append("The runs have different tasks or loss weights, so `score` and `loss` are not comparable.")
    caption = "Validation metrics of the exported weights, which had the lowest score. Rates are in percent."
    best = {name: _get_metrics(run, run.best_step) for name, run in by_name.items()}
    report.add_section("best", caption, _join_columns("metric", best))
    last = {name: _get_metrics(run, max(run.valid.index, default=None)) for name, run in by_name.items()}
    report.add_section("last", "Metrics of each run's last validation.", _join_columns("metric", last))
    caption = "The settings that differ. An input such as --train shows the start of its content's digest."
    report.add_section("settings", caption if len(differences) else "No setting or input differs.", differences)
    if figure := _plot_curves({name: run.valid for name, run in by_name.items()}):
        report.add_section("validation", "Each validation metric by step.", figure=figure)
    if figure := _plot_curves({name: run.train for name, run in by_name.items()}):
        caption = f"Weighted training losses and the learning rate, averaged into at most {_MAX_CURVE_POINTS} points."
        report.add_section("training", caption, figure=figure)
    return report


def _read_run(directory: Path) -> _Run:
    config, inputs = read_stored_settings(directory)
    settings = {key: json.dumps(value, ensure_ascii=False) for key, value in flatten_settings(config).items()}
    settings |= {option: digest[:12] for option, digest in inputs.items() if digest}
    rows: dict[str, list[dict[str, Any]]] = {"train": [], "valid": []}
    for row in read_history(directory):
        rows.get(row.pop("phase"), []).append(row)
    train, valid = (_build_table(phase_rows) for phase_rows in rows.values())
    # The checkpoint takes precedence: after a change of settings, the lowest score may be outdated.
    best_step = read_trainer_state(directory / CHECKPOINT).best_step if (directory / CHECKPOINT).exists() else None
    if best_step is None and "score" in valid and valid["score"].notna().any():
        best_step = int(valid.index[valid["score"] == valid["score"].min()].max())
    return _Run(settings, train, valid, best_step)


def _build_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Index `rows` by step. A value that is not finite becomes NaN."""
    table = pd.DataFrame(rows or {"step": []}).drop_duplicates("step", keep="last").set_index("step")
    return table.select_dtypes("number").replace([np.inf, -np.inf], np.nan)


def _get_metrics(run: _Run, step: int | None) -> dict[str, Any]:
    if step is None or step not in run.valid.index:
        return {}
    return {"step": step} | {str(name): values[step] for name, values in run.valid.items()}


def _join_columns(key_column: str, columns: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """Return a table with the keys of all `columns` in `key_column`, and then each run's values."""
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    rows = [[key, *(column.get(key, np.nan) for column in columns.values())] for key in keys]
    names = [f"./{name}" if name == key_column else name for name in columns]
    return pd.DataFrame(rows, columns=[key_column, *names], dtype=object)


def _plot_curves(tables: Mapping[str, pd.DataFrame]) -> Figure | None:
    """Plot each metric of the runs' `tables` by step. None if they have no metric."""
    if not (metrics := list(dict.fromkeys(metric for table in tables.values() for metric in table.columns))):
        return None
    figure, colors = create_step_grid(metrics), dict(zip(tables, _COLORS, strict=False))
    for axes, metric in zip(figure.axes, metrics, strict=True):
        for name, table in tables.items():
            if metric in table:
                curve = _downsample_curve(table[metric])
                marker = "." if len(curve) < 50 else ""
                axes.plot(curve["step"], curve[metric], color=colors[name], marker=marker, linewidth=1)
        low, high = axes.dataLim.intervaly
        if metric != "lr" and 0 < _MIN_LOG_SCALE_RATIO * low < high:
            set_log_scale(axes, low / 1.2, high * 1.2)
    return add_legend(figure, colors)


def _downsample_curve(values: "pd.Series[float]") -> pd.DataFrame:
    """Average the steps and `values` in consecutive groups of equal size."""
    group_size = math.ceil(len(values) / _MAX_CURVE_POINTS)
    return values.reset_index().groupby(np.arange(len(values)) // group_size).mean()
