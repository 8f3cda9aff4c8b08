"""`joint-analyze compare`."""

import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest

from analysis.cli import main
from analysis.compare import compare
from joint import JointError


def write_run(directory, config, scores, valid_digest="a" * 64):
    """A run without a checkpoint that validated every 400 steps, and is writing a row."""
    directory.mkdir(parents=True)
    record = {"format": 1, "digest": "", "finished": False, "owns_config_file": True, "config": config}
    (directory / "run.json").write_text(json.dumps(record | {"inputs": {"--valid": valid_digest, "--init": None}}))
    rows = [{"step": step, "phase": "train", "loss": 2.0 * step} for step in range(1, 400 * len(scores) + 1)]
    rows += [{"step": 400 * index, "phase": "valid", "score": x, "wer": 10 * x} for index, x in enumerate(scores, 1)]
    (directory / "history.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"step": 9')
    return directory


def test_best_and_last_metrics_curves_and_differing_settings(tmp_path):
    first = write_run(tmp_path / "a/run", {"train": {"lr": 1e-5, "seed": 0}}, [3.0, 1.0, 2.0])
    plugin_config = {"train": {"lr": 2e-5, "seed": 0, "weights": {"unregistered": 1.0}}}
    second = write_run(tmp_path / "b/run", plugin_config, [4.0, math.nan, -math.inf], "b" * 64)
    report = compare([first, second, first])
    assert list(report.tables["best"]) == ["metric", "a/run", "b/run"]
    assert report.tables["best"].values.tolist() == [["step", 800, 400], ["score", 1, 4], ["wer", 10, 40]]
    assert report.tables["last"]["a/run"].tolist() == [1200, 2, 20]
    assert report.tables["settings"].fillna("").values.tolist() == [
        ["train.lr", "1e-05", "2e-05"],
        ["--valid", "a" * 12, "b" * 12],
        ["train.weights.unregistered", "", "1.0"],
    ]
    assert len(report.notes) == 2
    assert report.figures["validation"].axes[1].lines[0].get_xydata().tolist() == [[400, 30], [800, 10], [1200, 20]]
    steps, losses = report.figures["training"].axes[0].lines[0].get_data()
    assert len(steps) == 300 and steps[0] == 2.5 and (losses == 2 * steps).all()


def test_command_writes_one_page_and_escapes_run_names(tmp_path, capsys):
    runs = [write_run(tmp_path / name, {}, scores) for name, scores in (("_<b>$x^$", [1.0]), ("metric", []))]
    assert main(["compare", *map(str, runs), "--out", str(tmp_path / "out")]) == 0
    page = Path(capsys.readouterr().out.strip()).read_text()
    assert page.count("data:image/png") == 2 and "_&lt;b&gt;" in page and "<b>" not in page
    assert pd.read_csv(tmp_path / "out/compare-best.csv").iloc[2, :2].tolist() == ["wer", 10]


def test_trained_run_is_compared_with_one_of_release_0_5_1(tiny_model, tmp_path):
    old_run = shutil.copytree(Path(__file__).parents[1] / "fixtures/format1/finished_run", tmp_path / "old")
    best = compare([tiny_model, old_run]).tables["best"].set_index("metric")
    for column, run in zip(best, (tiny_model, old_run), strict=True):
        assert best.loc["ctc", column] == json.loads((run / "history.jsonl").read_text().splitlines()[-1])["ctc"]


def test_invalid_run_is_refused(tmp_path):
    with pytest.raises(JointError, match="not a run directory"):
        compare([tmp_path])
    (write_run(tmp_path / "a", {}, []) / "history.jsonl").write_text("[1]\n")
    with pytest.raises(JointError, match="history.jsonl:1: not a JSON object"):
        compare([tmp_path / "a"])
