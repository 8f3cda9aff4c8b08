"""The study's tables and plots."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from analysis.conflict.intervals import estimate_mean
from egs.multitask.runs import METRICS
from egs.multitask.study import BASELINE_METRICS, StudyResult, compute_paired_differences, compute_relative_gaps
from joint.files import write_text

_TITLES = {
    **{"wer": "WER, %", "eer": "EER, %", "mel": "Mel error", "speech_mel": "Mel error from speech"},
    **{"retrieval": "Retrieval, %", "probe": "Probe, %", "step_ms": "CPU ms per step"},
}
_DECIMALS = {"wer": 2, "eer": 2, "mel": 3, "speech_mel": 3, "retrieval": 1, "probe": 1, "step_ms": 0}
_REFERENCE_GAP_PERCENT = 3


def write_results(directory: Path, result: StudyResult) -> Path:
    """Write `result` to valid.csv, test.csv, gaps.png and RESULTS.md in `directory`, and return the last."""
    legend = "± is the standard deviation over seeds. A gap is relative to the single-task baseline's mean."
    lines = [f"# {directory.name}\n", f"Selected joint model: {result.selected}. {legend}\n"]
    for name, runs in (("valid", result.valid), ("test", result.test)):
        runs.to_csv(directory / f"{name}.csv", index=False)
        lines += [f"## {name}\n", _summarize_runs(runs, result.baselines).to_markdown(disable_numparse=True), ""]
    lines += [
        "## test, paired by seed\n",
        "The difference from the baseline, with its 95% interval. Only an interval that excludes 0 has a verdict.\n",
        _summarize_differences(result).to_markdown(disable_numparse=True),
    ]
    _plot_gaps(result).savefig(directory / "gaps.png", dpi=80)
    write_text(directory / "RESULTS.md", lines)
    return directory / "RESULTS.md"


def write_sizes(directory: Path, sizes: pd.DataFrame) -> Path:
    """Write the table `sizes` to RESULTS.md in `directory`, and return its path."""
    write_text(directory / "RESULTS.md", ["# memory\n", sizes.rename_axis("Size").to_markdown(floatfmt=".1f")])
    return directory / "RESULTS.md"


def _summarize_runs(runs: pd.DataFrame, baselines: dict[str, str]) -> pd.DataFrame:
    groups = runs.groupby("name", sort=False)
    table = pd.DataFrame({"Seeds": groups.size().astype(str)})
    for column, title in _TITLES.items():
        if column in runs:
            rows = groups[column].agg(["mean", "std"]).itertuples(index=False)
            table[title] = [" ± ".join(f"{x:.{_DECIMALS[column]}f}" for x in row if pd.notna(x)) for row in rows]
    gaps = compute_relative_gaps(runs, baselines).groupby(runs["name"]).mean().dropna()  # only joint models remain
    for metric in METRICS:
        table[f"{_TITLES[metric].removesuffix(', %')} gap, %"] = gaps[metric].map("{:+.1f}".format)
    return table.fillna("").rename_axis("Model")


def _summarize_differences(result: StudyResult) -> pd.DataFrame:
    groups = compute_paired_differences(result.test, result.baselines).groupby("name", sort=False)
    table = pd.DataFrame({_TITLES[x]: groups[x].agg(_format_difference, _DECIMALS[x]) for x in METRICS})
    return table[groups.size() > 1].rename_axis("Model")


def _format_difference(differences: pd.Series, decimals: int) -> str:
    mean, low, high = estimate_mean(differences)
    verdict = ", better" if high < 0 else ", worse" if low > 0 else ""
    return f"{mean:+.{decimals}f} ({low:+.{decimals}f} to {high:+.{decimals}f}){verdict}"


def _plot_gaps(result: StudyResult) -> Figure:
    """Plot each run's test metrics relative to the baselines' means."""
    runs = result.test
    runs = runs[~runs["method"].isin(BASELINE_METRICS) | runs["name"].isin(result.baselines.values())]
    names = runs["name"].where(~runs["method"].isin(BASELINE_METRICS), "single-task baselines")
    gaps = compute_relative_gaps(runs, result.baselines)
    colors = ["C1" if name == result.selected else "C0" for name in names]
    positions, labels = pd.factorize(names)  # a categorical axis fails if all gaps are NaN, as with a baseline at 0
    figure = Figure((10, 1.2 + 0.3 * len(labels)), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(METRICS), sharey=True), METRICS, strict=True):
        axes.scatter(gaps[metric], positions, c=colors, alpha=0.8)
        axes.axvline(0, color="gray")
        axes.axvline(_REFERENCE_GAP_PERCENT, color="gray", linestyle=":")
        axes.set(title=_TITLES[metric].removesuffix(", %"), ylim=(len(labels) - 0.5, -0.5))
        axes.set_yticks(range(len(labels)), labels)
        axes.grid(axis="y", alpha=0.3)
    label = f"Percent above the baseline's mean, one point per seed. Dotted line: {_REFERENCE_GAP_PERCENT}%"
    figure.supxlabel(label, fontsize="medium")
    return figure
