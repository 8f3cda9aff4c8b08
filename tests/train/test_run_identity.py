"""Which commands may resume, repeat or replace a run."""

import json
import os
import shutil

import msgspec
import pytest
import soundfile
from safetensors.torch import load_file

from joint.data.lists import read_lists
from joint.train.joint.task import JointTask
from joint.train.metrics_logger import MetricsLogger
from joint.train.resume.digests import hash_utterances, hash_value
from joint.train.resume.run_directory import read_run_config
from joint.train.task import ValidationResult
from joint.train.vocoder.task import VocoderTask

ONE_STEP = ("--minutes", "1e-9")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_steps(directory, name="model.json"):
    return json.loads((directory / name).read_text())["steps"]


@pytest.fixture
def finished_run(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "run")


@pytest.fixture
def other_manifest(tone_manifest, tmp_path, write_jsonl_manifest):
    return write_jsonl_manifest(tmp_path / "other.jsonl", read_lists([tone_manifest])[:-1])


@pytest.fixture
def assert_refused(cli):
    def assert_unchanged(directory, arguments, expected):
        before = read_files(directory)
        result = cli(*arguments)
        assert result.status == 2 and expected in result.err
        assert read_files(directory) == before

    return assert_unchanged


@pytest.mark.parametrize("has_run_json", [True, False])
def test_finished_run_is_a_no_op_after_it_and_its_data_moved(
    cli, train_arguments, finished_run, tone_manifest, tmp_path, monkeypatch, has_run_json
):
    if not has_run_json:
        (finished_run / "run.json").unlink()
    data = shutil.copytree(tone_manifest.parent, tmp_path / "data", copy_function=shutil.copyfile) / tone_manifest.name
    monkeypatch.delattr(JointTask, "setup_training")
    before = read_files(finished_run)
    result = cli(*train_arguments(finished_run, f"data.cache={tmp_path}", "data.workers=2", data=data))
    assert result.status == 0 and "already finished" in result.err and read_files(finished_run) == before


@pytest.mark.parametrize("has_run_json", [True, False])
@pytest.mark.parametrize("override", ["train.lr=0.5", "train.steps=3", "data.max_seconds=9", "train.patience=0"])
def test_finished_run_refuses_other_settings(assert_refused, train_arguments, finished_run, override, has_run_json):
    if not has_run_json:
        (finished_run / "run.json").unlink()
    assert_refused(finished_run, train_arguments(finished_run, override), override.partition("=")[0])


@pytest.mark.parametrize("has_run_json", [True, False])
@pytest.mark.parametrize("override", ["train.lr=0.5", "data.max_seconds=9", "train.patience=1", "train.average=0.123"])
def test_extending_a_finished_run_allows_no_other_change(
    assert_refused, train_arguments, finished_run, override, has_run_json
):
    if not has_run_json:
        (finished_run / "run.json").unlink()
    arguments = train_arguments(finished_run, "train.steps=6", override)
    assert_refused(finished_run, arguments, f"a finished run with another {override.partition('=')[0]} (")


@pytest.mark.slow
def test_run_finished_by_epochs_is_recognized_without_run_json(cli, assert_refused, train_arguments, tmp_path):
    assert cli(*train_arguments(tmp_path, "train.steps=null", "train.epochs=1")).status == 0
    (tmp_path / "run.json").unlink()
    extended = ["train.steps=null", "train.epochs=2"]
    assert_refused(
        tmp_path, train_arguments(tmp_path, *extended, "train.lr=0.5"), "a finished run with another train.lr"
    )
    assert cli(*train_arguments(tmp_path, *extended)).status == 0


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [("adam", "muon"), ("muon", "adam")])
def test_resume_with_another_optimizer(cli, train_arguments, tmp_path, before, after):
    assert cli(*train_arguments(tmp_path, f"train.optimizer={before}"), *ONE_STEP).status == 0
    assert cli(*train_arguments(tmp_path, f"train.optimizer={after}")).status == 0
    tensors = load_file(tmp_path / "checkpoint.safetensors")
    assert any(key.endswith("/momentum_buffer") for key in tensors) == (after == "muon")
    adam_steps = {x.item() for key, x in tensors.items() if key.endswith("/step")}
    assert adam_steps == ({4} if after == "muon" else {3, 4})  # only the matrices lose their state


def test_resume_with_a_new_ema_and_strategy_starts_from_the_checkpoint(cli, train_arguments, tmp_path):
    assert cli(*train_arguments(tmp_path, "train.average=0", "train.warmup=0"), *ONE_STEP).status == 0
    expected = load_file(tmp_path / "checkpoint.safetensors")["weights/network.ctc.weight"]
    overrides = ["train.average=0.9", "train.remedy=uncertainty", "train.lr=1e-9"]
    assert cli(*train_arguments(tmp_path, *overrides), *ONE_STEP).status == 0
    assert load_file(tmp_path / "checkpoint.safetensors")["average/network.ctc.weight"].allclose(expected, atol=1e-6)


def test_finished_run_refuses_other_inputs(assert_refused, train_arguments, finished_run, other_manifest, tiny_model):
    for option, value in (("--train", other_manifest), ("--valid", other_manifest), ("--init", tiny_model)):
        for overrides in ((), ("train.steps=6",)):
            arguments = [*train_arguments(finished_run, *overrides), option, value]
            assert_refused(finished_run, arguments, f"{option} (different content)")


def test_model_without_checkpoint_is_not_replaced(assert_refused, train_arguments, finished_run):
    (finished_run / "checkpoint.safetensors").unlink()
    assert_refused(finished_run, train_arguments(finished_run), "already holds a model")


def test_output_directory_cannot_be_init(assert_refused, train_arguments, finished_run, tmp_path):
    (tmp_path / "link").symlink_to(finished_run)
    arguments = [*train_arguments(finished_run, "train.steps=6"), "--init", tmp_path / "link"]
    assert_refused(finished_run, arguments, "would overwrite --init")


@pytest.mark.parametrize("name", ["config.yaml", "history.jsonl", "run.json", "model.safetensors"])
def test_unrelated_file_in_output_directory_is_kept(assert_refused, train_arguments, tmp_path, name):
    (tmp_path / name).write_text('{"step": 7}\n')
    assert_refused(tmp_path, train_arguments(tmp_path), str(tmp_path))


def test_manifest_named_like_the_history_is_kept(
    assert_refused, train_arguments, tone_manifest, tmp_path, write_jsonl_manifest
):
    manifest = write_jsonl_manifest(tmp_path / "history.jsonl", read_lists([tone_manifest]))
    assert_refused(tmp_path, train_arguments(tmp_path, data=manifest), "not from a training run")


def test_user_config_in_output_directory_is_kept(cli, train_arguments, tmp_path):
    content = b"# my notes\r\nextends: tiny\r\ntrain: {lr: 0.003}\r\n"
    (tmp_path / "config.yaml").write_bytes(content)
    assert cli(*train_arguments(tmp_path, config=tmp_path / "config.yaml"), *ONE_STEP).status == 0
    assert (read_run_config(tmp_path).train.lr, read_run_config(tmp_path).train.steps) == (0.003, 4)
    assert cli(*train_arguments(tmp_path, "train.lr=0.001")).status == 0
    assert read_run_config(tmp_path).train.lr == 0.001 and (tmp_path / "config.yaml").read_bytes() == content


def test_generated_config_is_updated_unless_it_is_an_input(cli, train_arguments, finished_run, tmp_path):
    generated, child = finished_run / "config.yaml", tmp_path / "child.yaml"
    before = generated.read_bytes()
    child.write_text("extends: run/config.yaml")
    assert cli(*train_arguments(finished_run, "train.steps=5", config=child)).status == 0
    assert generated.read_bytes() == before
    assert cli(*train_arguments(finished_run, "train.steps=6")).status == 0
    assert msgspec.yaml.decode(generated.read_bytes())["train"]["steps"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("has_run_json", [True, False])
def test_resumed_run_measures_best_score_under_new_weights(cli, train_arguments, tmp_path, has_run_json):
    settings = ["train.validate_every=1", "train.patience=2", "train.warmup=0", "train.steps=5"]
    assert cli(*train_arguments(tmp_path, *settings), *ONE_STEP).status == 0
    if not has_run_json:
        (tmp_path / "run.json").unlink()
    result = cli(*train_arguments(tmp_path, *settings, "train.weights={ctc: 100, mel: 100}"))
    assert result.status == 0 and "no longer improves" not in result.err and read_steps(tmp_path) > 1


@pytest.mark.parametrize(
    ("task_class", "config", "module", "name"),
    [(JointTask, "tiny", "network", "model"), (VocoderTask, "tiny_vocoder", "vocoder", "vocoder")],
)
def test_extended_run_keeps_better_exported_weights(
    cli, train_arguments, tmp_path, monkeypatch, task_class, config, module, name
):
    scores, validated_states = iter([1.0, 2.0, 10.0, 11.0]), []

    def validate(self, objective, step):
        validated_states.append({key: x.clone() for key, x in getattr(objective, module).state_dict().items()})
        return ValidationResult(next(scores), {})

    monkeypatch.setattr(task_class, "validate", validate)
    settings = ["train.validate_every=1", "train.warmup=0", "train.patience=1"]
    assert cli(*train_arguments(tmp_path, *settings, config=config)).status == 0
    exported = load_file(tmp_path / f"{name}.safetensors")
    assert cli(*train_arguments(tmp_path, *settings, "train.steps=9", config=config)).status == 0
    assert len(validated_states) == 4 and read_steps(tmp_path, f"{name}.json") == 1
    assert all(x.equal(exported[key].to(x)) for key, x in validated_states[2].items())


def test_changed_setting_does_not_disturb_the_training_state(cli, train_arguments, tiny_model, tmp_path):
    assert cli(*train_arguments(tmp_path, "train.patience=7"), *ONE_STEP).status == 0
    assert "under the current settings" in cli(*train_arguments(tmp_path)).err
    actual, expected = (load_file(directory / "checkpoint.safetensors") for directory in (tmp_path, tiny_model))
    keys = [key for key in expected if not key.endswith("num_batches_tracked")]  # validations add to these
    assert all(actual[key].equal(expected[key]) for key in keys)


def test_interrupted_export_is_completed(cli, train_arguments, tiny_model, tmp_path, monkeypatch):
    def export_partly(self, objective, step, directory):
        (directory / "model.safetensors").write_bytes(b"without model.json")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(JointTask, "export", export_partly)
        assert cli(*train_arguments(tmp_path)).status == 130
    assert cli(*train_arguments(tmp_path)).status == 0
    for name in ("model.safetensors", "model.json"):
        assert (tmp_path / name).read_bytes() == (tiny_model / name).read_bytes()


def test_history_with_crlf_is_truncated_at_a_row_boundary(tmp_path):
    rows = [b'{"step": %d}\r\n' % step for step in range(1, 6)]
    (tmp_path / "history.jsonl").write_bytes(b"".join(rows) + b'{"st')
    MetricsLogger(tmp_path, 3, 9).close()
    assert (tmp_path / "history.jsonl").read_bytes() == b"".join(rows[:3])


def test_manifest_digest_follows_audio_content(tone_manifest, tmp_path):
    manifest = shutil.copytree(tone_manifest.parent, tmp_path / "copy") / tone_manifest.name
    audio_path, expected = manifest.with_name("0.wav"), hash_utterances(read_lists([tone_manifest]))
    os.utime(audio_path, (1, 1))
    assert hash_utterances(read_lists([manifest])) == expected
    samples, sample_rate = soundfile.read(audio_path)
    soundfile.write(audio_path, samples[::-1], sample_rate)
    assert hash_utterances(read_lists([manifest])) != expected


def test_settings_digest_survives_new_defaults_and_renamed_attributes():
    class Original(msgspec.Struct):
        lr: float = 1.0

    class Extended(msgspec.Struct):
        added: list[int] = []
        learning_rate: float = msgspec.field(default=1.0, name="lr")

    assert hash_value(Original(2.0)) == hash_value(Extended(learning_rate=2.0)) != hash_value(Extended([1], 2.0))
