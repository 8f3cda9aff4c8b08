"""Registered heads, losses, encoders and strategies, including the examples run from outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import joint
from joint.plugins import import_plugins
from joint.registry import ENCODERS, HEADS, LOSSES, Registry
from joint.train.run import train

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugin"
GENDER = ["--plugin", EXAMPLES / "gender_head.py"]
GENDER_CONFIG = EXAMPLES / "gender.yaml"


@pytest.fixture(scope="module")
def gender_manifest(tone_manifest, tmp_path_factory):
    rows = [json.loads(line) for line in tone_manifest.read_text().splitlines()]
    for row in rows:
        row |= {"wav": str(tone_manifest.parent / row["wav"]), "gender": "m" if row["speaker"] == "low" else "f"}
    path = tmp_path_factory.mktemp("gender") / "manifest.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def gender_arguments(train_arguments, gender_manifest):
    def build_arguments(output_directory, *overrides):
        arguments = train_arguments(output_directory, *overrides, config=GENDER_CONFIG, data=gender_manifest)
        return [*arguments, "--valid", gender_manifest, *GENDER]

    return build_arguments


@pytest.fixture
def restore_registries():
    saved = [(registry, dict(registry)) for registry in (ENCODERS, HEADS, LOSSES)]
    yield
    for registry, entries in saved:
        registry.clear()
        registry.update(entries)


def read_history(directory, phase):
    rows = map(json.loads, (directory / "history.jsonl").read_text().splitlines())
    return [row for row in rows if row["phase"] == phase]


def test_examples_are_under_40_lines():
    line_counts = {path.name: len(path.read_text().splitlines()) for path in EXAMPLES.glob("*.py")}
    assert len(line_counts) == 3 and max(line_counts.values()) < 40


@pytest.mark.slow
def test_examples_train_and_load_outside_the_checkout(gender_manifest, tone_manifest, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)

    def run_cli(*arguments):  # -P: as the console script, without the working directory on sys.path
        command = [sys.executable, "-P", "-m", "joint", *map(str, arguments), "--device", "cpu"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    plugins = ["--plugin=gender_head", "--plugin=contrastive_loss", "--plugin=random_weighting"]
    settings = ["train.steps=30", "train.warmup=3", "data.batch_seconds=6", "train.weights.contrastive=0.1"]
    settings += ["train.losses.contrastive.stride=4", "train.remedy=random", "train.strategies.random.std=0.5"]
    data = ["--train", gender_manifest, "--valid", gender_manifest, "--out", "run"]
    result = run_cli("train", "--config", "gender.yaml", *data, *plugins, *(f"--set={x}" for x in settings))
    assert result.returncode == 0, result.stderr
    steps, (validation,) = read_history(tmp_path / "run", "train"), read_history(tmp_path / "run", "valid")
    assert validation["gender_accuracy"] == 100 and validation["gender"] < 0.5
    assert all(step["contrastive"] > 0 for step in steps) and validation["contrastive"] > 0
    assert load_file(tmp_path / "run" / "model.safetensors")["gender.classifier.0.weight"].shape == (32, 64)
    assert "gender_head" not in (tmp_path / "run" / "model.json").read_text()

    embed = ["speaker", "embed", tone_manifest.parent / "0.wav", "-o", "embedding.npy", "--model", "run"]
    result = run_cli(*embed)
    assert result.returncode == 2 and "unknown head 'gender'" in result.stderr and "--plugin" in result.stderr
    assert run_cli(*embed, "--plugin=gender_head").returncode == 0 and (tmp_path / "embedding.npy").exists()


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["uncertainty", "pcgrad"])
def test_plugin_head_resumes_exactly_under_strategies(cli, gender_arguments, tmp_path, strategy):
    settings = (f"train.remedy={strategy}", "train.steps=2", "train.average=0")
    assert cli(*gender_arguments(tmp_path / "resumed", *settings), "--minutes", "1e-9").status == 0
    first = load_file(tmp_path / "resumed" / "checkpoint.safetensors")
    for name in ("resumed", "uninterrupted"):
        assert cli(*gender_arguments(tmp_path / name, *settings)).status == 0
    resumed, expected = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("resumed", "uninterrupted"))
    torch.testing.assert_close(resumed, expected, atol=0, rtol=0)
    trained = ["weights/network.gender.classifier.0.weight"] + ["remedy/log_variances.gender"] * (strategy != "pcgrad")
    assert not any(first[key].equal(expected[key]) for key in trained)


def test_plugin_head_is_a_task_of_the_alternate_strategy(cli, gender_arguments, tmp_path):
    assert cli(*gender_arguments(tmp_path, "train.remedy=alternate", "train.steps=5")).status == 0
    assert ["gender" in step for step in read_history(tmp_path, "train")] == [False] * 4 + [True]


def test_init_model_gains_a_plugin_head(cli, gender_arguments, tiny_model, tmp_path):
    assert cli(*gender_arguments(tmp_path, "train.steps=1"), "--init", tiny_model).status == 0
    assert "gender.classifier.2.bias" in load_file(tmp_path / "model.safetensors")


def test_imported_but_unused_plugin_changes_no_weight(cli, train_arguments, tiny_model, tmp_path):
    assert cli(*train_arguments(tmp_path), *GENDER, "--plugin", EXAMPLES / "contrastive_loss.py").status == 0
    actual, expected = (load_file(directory / "model.safetensors") for directory in (tmp_path, tiny_model))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.heads.gender.hiden_dim=8", "head 'gender': Object contains unknown field `hiden_dim`"),
        ("model.heads.gender.hidden_dim=wide", "head 'gender': Expected `int`"),
        ("model.tasks=[asr]", "gives no tensor 'embedding'"),
    ],
)
def test_invalid_plugin_config_is_refused(cli, gender_arguments, tmp_path, override, message):
    result = cli(*gender_arguments(tmp_path, override))
    assert result.status == 2 and message in result.err


def test_missing_manifest_field_is_refused_before_training(cli, train_arguments, tmp_path):
    result = cli(*train_arguments(tmp_path, config=GENDER_CONFIG), *GENDER)
    assert result.status == 2 and "lack the manifest field 'gender': u0" in result.err
    assert not (tmp_path / "history.jsonl").exists()


def test_changed_labels_change_the_run_identity(cli, gender_arguments, gender_manifest, tmp_path):
    arguments, relabelled = gender_arguments(tmp_path / "run", "train.steps=1"), tmp_path / "relabelled.jsonl"
    relabelled.write_text(gender_manifest.read_text().replace('"gender": "m"', '"gender": "f"', 1))
    assert cli(*arguments).status == 0
    result = cli(*arguments, "--train", relabelled)
    assert result.status == 2 and "--train (different content)" in result.err


def test_registered_encoder_trains_and_runs_in_both_runtimes(
    cli, train_arguments, tone_manifest, tmp_path, restore_registries
):
    @joint.register_encoder("strided")
    class StridedEncoder(torch.nn.Module):
        def __init__(self, config, *, bias: bool = True):
            super().__init__()
            self.conv = torch.nn.Conv1d(1, config.channels, 320, 320, bias=bias)

        def forward(self, waveform, sample_lengths):
            return self.conv(waveform[:, None]).transpose(1, 2)

    settings = ("model.speech.encoder=strided", "model.speech.options.bias=false", "model.tasks=[asr]")
    assert cli(*train_arguments(tmp_path, *settings)).status == 0
    assert [key for key in load_file(tmp_path / "model.safetensors") if "trunk" in key] == ["trunk.convs.conv.weight"]
    audio = tone_manifest.parent / "0.wav"
    expected, actual = (joint.load(tmp_path, runtime=name).embed_speech(audio) for name in ("torch", "onnx"))
    assert actual.shape == expected.shape and abs(actual - expected).mean() < 0.1 * abs(expected).mean()


def test_undeclared_head_loss_is_refused(cli, train_arguments, tmp_path, restore_registries):
    @joint.register_head("probe")
    class MisspeltLoss(joint.Head):
        def forward(self, output):
            return {"prboe": output["z_speech"].mean()}

    result = cli(*train_arguments(tmp_path, "model.heads.probe={}"))
    assert result.status == 2 and "does not declare the losses ['prboe']" in result.err


def test_callbacks_read_the_losses_of_each_step(tone_manifest, tmp_path):
    recorded, overrides = [], [f"data.cache={tmp_path / 'cache'}", "data.batch_seconds=4", "train.steps=2"]
    callbacks = [lambda task, step: recorded.append(dict(task.losses))]
    train(
        "tiny", [tone_manifest], tone_manifest, tmp_path / "run", overrides=overrides, device="cpu", callbacks=callbacks
    )
    history = read_history(tmp_path / "run", "train")
    assert recorded[0] == {} and [losses["ctc"] for losses in recorded[1:]] == [step["ctc"] for step in history]


def test_two_modules_cannot_register_one_name():
    registry = Registry("loss")
    registry.register("name")(json.dumps)
    with pytest.raises(joint.JointError, match="both json and shutil register the loss 'name'"):
        registry.register("name")(shutil.copy)


@pytest.mark.parametrize(("plugin", "message"), [("no_such_plugin", "No module named"), ("json.py", "is taken")])
def test_unimportable_plugin_is_named(plugin, message):
    with pytest.raises(joint.JointError, match=f"--plugin {plugin}: .*{message}"):
        import_plugins([plugin])
