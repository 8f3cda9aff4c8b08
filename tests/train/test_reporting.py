"""Experiment trackers and the model card."""

import json
import shutil

import pytest
from huggingface_hub import ModelCard
from msgspec.structs import replace

from joint.storage.model_directory import read_model_info, write_info
from joint.train import gitignore
from joint.train.reporting import trackers
from joint.train.reporting.history import read_history
from joint.train.reporting.model_card import write_model_card
from joint.train.trainer import Trainer


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """MLflow with a file store in `tmp_path`."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return pytest.importorskip("mlflow")


@pytest.mark.slow
def test_interrupted_and_extended_run_is_one_mlflow_run(cli, mlflow, train_arguments, tmp_path, monkeypatch):
    directory, train_step = tmp_path / "run", Trainer._train_step
    settings = ["train.trackers=[mlflow,tensorboard]", "train.save_every=1", "model.tasks=[asr]"]

    def fail_second_step(trainer, *arguments):
        return train_step(trainer, *arguments) if not trainer.state.step else 1 / 0

    def get_run():
        (run,) = mlflow.search_runs(experiment_names=["joint"], output_format="list")
        return run

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "_train_step", fail_second_step)
        cli(*train_arguments(directory, *settings, "train.steps=2"))
    assert get_run().info.status == "FAILED"
    assert cli(*train_arguments(directory, *settings, "train.steps=3")).status == 0
    run, history = get_run(), list(read_history(directory))
    assert (run.info.status, run.info.run_name) == ("FINISHED", "run")
    assert run.data.params["train.steps"] == "2"
    assert {key: x for key, x in run.data.tags.items() if "resumed" in key} == {"resumed.train.steps": "3"}
    points = mlflow.MlflowClient().get_metric_history(run.info.run_id, "train/loss")
    assert sorted((x.step, x.value) for x in points) == [(row["step"], row["loss"]) for row in history[:3]]
    assert run.data.metrics["valid/score"] == history[3]["score"]

    assert "already finished" in cli(*train_arguments(directory, *settings[1:], "train.steps=3")).err
    (directory / "trackers.json").write_text(json.dumps({"mlflow": "0" * 32}))
    result = cli(*train_arguments(directory, *settings, "train.steps=4"))
    assert result.status == 2 and f"remove {directory / 'trackers.json'}" in result.err


@pytest.mark.parametrize(("name", "expected"), [("wandb", "pip install wandb"), ("wanbd", "wanbd")])
def test_unavailable_tracker_is_refused_before_any_output(cli, train_arguments, tmp_path, monkeypatch, name, expected):
    monkeypatch.setattr(trackers, "get_available_trackers", list)
    result = cli(*train_arguments(tmp_path / "run", f"train.trackers=[{name}]"))
    assert result.status == 2 and expected in result.err and not (tmp_path / "run").exists()


def test_model_card_has_hub_metadata_and_metrics_but_no_path_or_speaker(tiny_model):
    card = ModelCard.load(tiny_model / "README.md")
    assert (card.data.pipeline_tag, card.data.language) == ("automatic-speech-recognition", "en")
    *_, validation = read_history(tiny_model)
    assert f"{validation['score']:.4g}" in card.text and "8 utterances, 2 labelled speakers" in card.text
    assert not {"low", "high"} & set(card.content.replace(",", " ").split())
    assert str(tiny_model.parent) not in card.content and tiny_model.name not in card.content


@pytest.fixture
def directory(tiny_model, tmp_path):
    shutil.copy(tiny_model / "model.json", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("checkpoint", "expected"), [("org/encoder", ["org/encoder"]), ("/home/ada/encoder", None), ("ada/encoder", None)]
)
def test_model_card_names_only_hub_checkpoints(directory, monkeypatch, checkpoint, expected):
    monkeypatch.chdir(directory)
    (directory / "ada" / "encoder").mkdir(parents=True)
    info = read_model_info(directory)
    speech = type(info.config.speech)(checkpoint=checkpoint)
    write_info(directory, replace(info, config=replace(info.config, speech=speech)))
    write_model_card(directory)
    card = ModelCard.load(directory / "README.md")
    assert card.data.base_model == expected and "ada/" not in card.content


def test_model_card_is_rewritten_until_it_is_edited(directory):
    path = directory / "README.md"
    for wer in (11.5, 9.25):
        write_model_card(directory, metrics={"wer": wer})
        assert str(wer) in path.read_text()
    for edited in (path.read_text().replace("---\n", "---\nlicense: mit\n", 1), path.read_text() + "Notes\n", ""):
        path.write_text(edited)
        write_model_card(directory, metrics={"wer": 1.0})
        assert path.read_text() == edited


def test_generated_gitignore_of_an_earlier_release_is_extended(tmp_path):
    (tmp_path / ".gitignore").write_text("\n".join(gitignore._EARLIER_PATTERNS) + "\n")
    gitignore.write_gitignore(tmp_path)
    assert {"analysis/", "decode/", "trackers.json"} <= set((tmp_path / ".gitignore").read_text().split())
