"""Figures of gradient conflict, from the tables of `analysis.conflict.summary`."""

from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from analysis.conflict.summary import ALL_MODULES
from analysis.cosines import BETWEEN_TASKS, BUILT_IN_TASKS, SAME_TASK, SHUFFLED_LABELS
from analysis.figures import add_legend, create_step_grid, set_log_scale

_TASK_COLORS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9", "navy", "gold", "lime")  # C7 is a control's gray
_RATIO_MARGIN = 1.5  # factor between the outermost mean and the limit of the norm ratio's axis


def plot_modules(modules: pd.DataFrame) -> Figure:
    """Plot the proportion of conflicting layers and their mean cosine, for each task pair and module of `modules`."""
    groups, colors = _group_modules(modules), _assign_colors(modules)
    figure = Figure((9, 1.5 + 0.55 * len(groups)), layout="constrained")
    for axes, column in zip(figure.subplots(1, 2, sharey=True), ("conflict", "cosine"), strict=True):
        for index, group in enumerate(groups.values()):
            axes.axhspan(index - 0.5, index + 0.5, color="black", alpha=0.05 * (index % 2), linewidth=0)
            for offset, row in enumerate(group.to_dict("records")):
                y, color = index + 0.2 * (offset - 1.5), colors[row["comparison"]]
                axes.plot([row[f"{column}_low"], row[f"{column}_high"]], [y, y], color=color)
                axes.plot(row[column], y, "o", color=color, markersize=4)
        axes.axvline(0.5 * (column == "conflict"), color="gray", linestyle=":")
    conflict_axes, cosine_axes = figure.axes
    conflict_axes.set_yticks(range(len(groups)), list(groups))
    conflict_axes.set(xlabel="layers in conflict", xlim=(-0.02, 1.02), ylim=(len(groups) - 0.5, -0.5))
    conflict_axes.xaxis.set_major_formatter(PercentFormatter(1))
    cosine_axes.set_xlabel("mean cosine")
    return add_legend(figure, colors)


def plot_layers(layers: pd.DataFrame) -> Figure:
    """Plot the cosine and the norm ratio of each layer in the table `layers`, with one row per task pair.

    The ratio's axis spans the means: an interval from a few batches can cover many decades.
    """
    pairs, colors = layers.groupby("pair", sort=False), _assign_colors(layers)
    figure = Figure((12, 0.7 + 2.4 * len(pairs)), layout="constrained")
    grid = figure.subplots(len(pairs), 2, squeeze=False)
    for (cosine_axes, ratio_axes), (pair, group) in zip(grid, pairs, strict=True):
        group = group.assign(position=pd.factorize(group["layer"])[0])
        spans = group.groupby("module", sort=False)["position"].agg(["min", "max"])
        for axes, column, reference_level in ((cosine_axes, "cosine", 0), (ratio_axes, "norm_ratio", 1)):
            _plot_curves(axes, group, "position", column, reference_level, colors)
            axes.set_xticks(
                spans.mean(axis=1), spans.index, fontsize=9, rotation=20, ha="right", rotation_mode="anchor"
            )
            axes.tick_params(axis="x", length=0)
            for start in spans["min"].iloc[1:]:
                axes.axvline(start - 0.5, color="gray", linewidth=0.5)
        cosine_axes.set(title=pair, ylabel="cosine")
        ratio_axes.set(title=pair, ylabel="norm ratio")
        ratios = [1, *group["norm_ratio"]]
        set_log_scale(ratio_axes, min(ratios) / _RATIO_MARGIN, max(ratios) * _RATIO_MARGIN)
    return add_legend(figure, colors)


def plot_training(modules: pd.DataFrame) -> Figure:
    """Plot the proportion of conflicting layers against the step, for each task pair and module of `modules`."""
    groups, colors = _group_modules(modules), _assign_colors(modules)
    figure = create_step_grid(list(groups))
    for axes, group in zip(figure.axes, groups.values(), strict=True):
        axes.set_ylim(-0.02, 1.02)
        _plot_curves(axes, group, "step", "conflict", 0.5, colors)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.supylabel("layers in conflict")
    return add_legend(figure, colors)


def _assign_colors(table: pd.DataFrame) -> dict[str, str]:
    """Return a color for each comparison in `table`. Built-in tasks have fixed colors; plugin tasks take the next."""
    tasks = dict.fromkeys([*BUILT_IN_TASKS, *sorted(set(table["pair"].str.split(" / ").explode()))])
    colors = {BETWEEN_TASKS: "black", SHUFFLED_LABELS: "darkgray"}
    colors |= zip(map(SAME_TASK.format, tasks), cycle(_TASK_COLORS))
    return {name: color for name, color in colors.items() if name in table["comparison"].values}


def _group_modules(modules: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Group by pair and module. The pooled rows are dropped where a pair shares only one module."""
    has_several = modules.groupby("pair")["module"].transform("nunique") > 2
    groups = modules[has_several | (modules["module"] != ALL_MODULES)].groupby(["pair", "module"], sort=False)
    return {f"{pair}: {module}": group for (pair, module), group in groups}


def _plot_curves(axes: Axes, table: pd.DataFrame, x: str, y: str, reference: float, colors: dict[str, str]) -> None:
    """Only the comparison between tasks has a band: overlapping bands of the controls would hide the curves."""
    axes.axhline(reference, color="gray", linestyle=":")
    for comparison, group in table.groupby("comparison", sort=False):
        color, zorder = colors[str(comparison)], 3 if comparison == BETWEEN_TASKS else 2
        if comparison == BETWEEN_TASKS:
            axes.fill_between(group[x], group[f"{y}_low"], group[f"{y}_high"], color=color, alpha=0.15, lw=0)
        axes.plot(group[x], group[y], ".-", color=color, lw=1, markersize=4, zorder=zorder)
