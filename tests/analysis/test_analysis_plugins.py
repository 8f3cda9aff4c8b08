"""Gradient analysis of the example plugin head and loss."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.colors import to_hex

import joint
from analysis.cosines import BETWEEN_TASKS, SAME_TASK, SHUFFLED_LABELS
from analysis.gradients import GradientWatch, gradients
from joint.data.lists import read_lists
from joint.plugins import import_plugins
from joint.registry import LOSSES, Registration
from joint.train.run import train

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugin"
GENDER_HEAD = str(EXAMPLES / "gender_head.py")
MEL_SPEAKER_HEAD = "model.speaker.mel={window: 512, hop: 160}"


@pytest.fixture(scope="module")
def manifest(tone_manifest, write_jsonl_manifest, tmp_path_factory):
    rows = [json.loads(line) for line in tone_manifest.read_text().splitlines()]
    rows = [
        row | {"wav": tone_manifest.parent / row["wav"], "gender": "m" if row["speaker"] == "low" else "f"}
        for row in rows
    ]
    return write_jsonl_manifest(tmp_path_factory.mktemp("gender") / "manifest.jsonl", rows)


@pytest.fixture
def train_with_plugin(manifest, tmp_path):
    """Return a function that trains one step into `tmp_path / "run"`, and returns its `GradientWatch`."""
    import_plugins([GENDER_HEAD, str(EXAMPLES / "contrastive_loss.py")])

    def train_one_step(*overrides, config=EXAMPLES / "gender.yaml"):
        overrides = [f"data.cache={tmp_path / 'cache'}", "data.batch_seconds=4", "train.steps=1", *overrides]
        watch = GradientWatch(tmp_path / "report", every=1, batches=2)
        train(str(config), [manifest], manifest, tmp_path / "run", overrides=overrides, device="cpu", callbacks=[watch])
        return watch

    return train_one_step


@pytest.mark.slow
def test_plugin_task_appears_in_tables_and_legends(train_with_plugin):
    report = train_with_plugin("train.weights.contrastive=1").report
    assert {"asr / gender", "speaker / gender", "match / gender"} < set(report.tables["modules"]["pair"])
    for figure in report.figures.values():
        colors = {line.get_label(): to_hex(line.get_color()) for line in figure.legends[0].legend_handles}
        assert SAME_TASK.format("gender") in colors and len(set(colors.values())) == len(colors) == 7
        assert colors[SAME_TASK.format("gender")] in {to_hex(x.get_color()) for axes in figure.axes for x in axes.lines}


@pytest.mark.parametrize("overrides", [[], ["data.crop_seconds=0.5"]], ids=["utterances", "crops"])
def test_plugin_head_is_only_second_task(train_with_plugin, manifest, tmp_path, overrides):
    """Without the plugin, a speaker head that reads the mel shares no layer, and would be frozen."""
    train_with_plugin("model.tasks=[speaker]", MEL_SPEAKER_HEAD, *overrides)
    for best in (False, True):
        layers = gradients(read_lists([manifest]), tmp_path / "run", batches=2, best=best, device="cpu").tables[
            "layers"
        ]
        assert (set(layers["pair"]), set(layers["module"])) == ({"speaker / gender"}, {"speaker"})
    with pytest.raises(joint.JointError, match="no layer"):
        gradients(read_lists([manifest]), tmp_path / "run", overrides=["train.weights.gender=0"], device="cpu")


@pytest.mark.slow
def test_plugin_loss_on_model_without_speaker_head(train_with_plugin, manifest, tmp_path, monkeypatch):
    """With one-character transcripts, only the extra field differs in the shuffled-label control."""

    def compute_loss(output: joint.ForwardOutput):
        return sum(1.0 if label == "f" else -1.0 for label in output.get_field("gender")) * output["z_speech"].std()

    monkeypatch.setitem(LOSSES, "sign", Registration(compute_loss, {"sign": "sign"}, ["gender"]))
    train_with_plugin("model.tasks=[asr]", "train.weights={sign: 1, speaker_adversary: 1}", config="tiny")
    utterances = [replace(utterance, text="a") for utterance in read_lists([manifest])]
    for best in (False, True):
        modules = gradients(utterances, tmp_path / "run", best=best, device="cpu").tables["modules"]
        cosines = modules.query("pair == 'asr / sign' and module == 'all'").set_index("comparison")["cosine"]
        assert cosines[SHUFFLED_LABELS] != pytest.approx(cosines[BETWEEN_TASKS], abs=1e-4)


@pytest.mark.slow
def test_command_line_imports_plugin(train_with_plugin, manifest, tmp_path):
    train_with_plugin(MEL_SPEAKER_HEAD)
    command = [sys.executable, "-m", "analysis", "gradients", "--model", tmp_path / "run", "--data", manifest]
    subprocess.run([*command, "--out", tmp_path, "--batches=2", "--device=cpu", "--plugin", GENDER_HEAD], check=True)
    assert "speaker / gender" in set(pd.read_csv(tmp_path / "gradients-modules.csv")["pair"])
