"""The training loop on synthetic recordings: resuming, input checks, output directories and fine-tuning."""

import json
import os
import signal
import subprocess
import sys
import time

import jiwer
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import joint
from joint.config import TrainConfig
from joint.data.batches import UtteranceBatches
from joint.data.lists import read_lists
from joint.train import checkpoint
from joint.train.joint.task import JointTask
from joint.train.optim import Float32Muon, compute_learning_rate
from joint.train.run import train
from joint.train.task import ValidationResult

STOCHASTIC_OVERRIDES = ["train.steps=8", "train.save_every=2", "train.accumulate=2", "model.shared.dropout=0.1"]


def read_history(run_directory, phase="train"):
    rows = map(json.loads, (run_directory / "history.jsonl").read_text().splitlines())
    return [row for row in rows if row["phase"] == phase]


def assert_same_weights(a, b, name="checkpoint.safetensors"):
    torch.testing.assert_close(load_file(a / name), load_file(b / name), atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_float32_muon_matches_torch(shape):
    results = []
    for optimizer_class in (torch.optim.Muon, Float32Muon):
        torch.manual_seed(0)
        matrix = torch.nn.Parameter(torch.randn(shape) / 10)
        optimizer = optimizer_class([matrix], 0.1, 0.5, adjust_lr_fn="match_rms_adamw")
        for _ in range(3):
            matrix.grad = torch.randn(shape)
            optimizer.step()
        results.append((matrix.detach(), optimizer.state[matrix]))
    torch.testing.assert_close(*results, atol=0.005, rtol=0)


@pytest.mark.slow
def test_data_loader_workers_give_the_same_weights(cli, train_arguments, tmp_path):
    for workers in (0, 2):
        assert cli(*train_arguments(tmp_path / str(workers), f"data.workers={workers}")).status == 0
    assert_same_weights(tmp_path / "0", tmp_path / "2")


def test_resume_after_an_interrupted_save_is_exact(cli, train_arguments, tmp_path, monkeypatch):
    assert cli(*train_arguments(tmp_path / "uninterrupted", *STOCHASTIC_OVERRIDES)).status == 0
    save_file, saves = checkpoint.save_file, []

    def fail_on_third_save(tensors, path, metadata):
        saves.append(path)
        if len(saves) == 3:
            path.write_bytes(b"half a file")
            raise KeyboardInterrupt
        save_file(tensors, path, metadata)

    monkeypatch.setattr(checkpoint, "save_file", fail_on_third_save)
    assert cli(*train_arguments(tmp_path / "broken", *STOCHASTIC_OVERRIDES)).status == 130
    assert "resuming at step 4" in cli(*train_arguments(tmp_path / "broken", *STOCHASTIC_OVERRIDES)).err
    assert read_history(tmp_path / "broken") == read_history(tmp_path / "uninterrupted")
    assert_same_weights(tmp_path / "broken", tmp_path / "uninterrupted")
    assert_same_weights(tmp_path / "broken", tmp_path / "uninterrupted", "model.safetensors")


@pytest.mark.slow
def test_resume_after_sigkill_is_exact(train_arguments, tmp_path):
    def start_training(name):
        arguments = train_arguments(tmp_path / name, *STOCHASTIC_OVERRIDES, "train.steps=40", "train.save_every=1")
        return subprocess.Popen([sys.executable, "-m", "joint", *arguments, "--threads", "1"])

    process = start_training("killed")
    while process.poll() is None and not (tmp_path / "killed" / "checkpoint.safetensors").exists():
        time.sleep(0.05)
    os.kill(process.pid, signal.SIGKILL)
    assert [process.wait(), start_training("killed").wait(), start_training("uninterrupted").wait()] == [
        -signal.SIGKILL,
        0,
        0,
    ]
    assert read_history(tmp_path / "killed") == read_history(tmp_path / "uninterrupted")
    assert_same_weights(tmp_path / "killed", tmp_path / "uninterrupted")


def test_time_limit_exports_a_model_and_the_run_resumes(cli, train_arguments, tmp_path, tiny_model):
    assert "--minutes elapsed" in cli(*train_arguments(tmp_path), "--minutes", "1e-9").err
    assert joint.load(tmp_path).runtime.info.steps == 1
    assert cli(*train_arguments(tmp_path)).status == 0
    assert read_history(tmp_path) == read_history(tiny_model)


def test_non_finite_step_is_skipped_without_side_effects(cli, train_arguments, tmp_path, monkeypatch):
    load_batch = UtteranceBatches.__getitem__
    poisoned = {1}

    def load_poisoned_batch(self, index):
        batch = load_batch(self, index)
        return batch | {"waveform": batch["waveform"] * torch.nan} if self.seed == 7 and index in poisoned else batch

    monkeypatch.setattr(UtteranceBatches, "__getitem__", load_poisoned_batch)
    result = cli(*train_arguments(tmp_path / "once", "train.seed=7"))
    assert result.status == 0 and "step 2 skipped" in result.err
    assert [row["step"] for row in read_history(tmp_path / "once")] == [1, 3, 4]
    assert all(x.isfinite().all() for x in load_file(tmp_path / "once" / "checkpoint.safetensors").values())
    assert load_file(tmp_path / "once" / "failed_batch.safetensors")["waveform"].isnan().any()

    poisoned.update(range(20))
    result = cli(*train_arguments(tmp_path / "always", "train.seed=7", "train.steps=20"))
    assert result.status == 2 and "10 steps in a row" in result.err


def test_early_stopping_keeps_the_best_weights(cli, train_arguments, tmp_path, monkeypatch):
    scores = iter([3.0, 1.0, 2.0, 1.5, 0.0])
    monkeypatch.setattr(JointTask, "validate", lambda *_: ValidationResult(next(scores), {}))
    result = cli(*train_arguments(tmp_path, "train.steps=9", "train.validate_every=1", "train.patience=2"))
    assert "stopped at step 4 of 9: validation no longer improves" in result.err
    assert joint.load(tmp_path).runtime.info.steps == 2


def test_tensorboard_has_losses_alignment_and_audio(tiny_model):
    tags = EventAccumulator(str(tiny_model / "tensorboard")).Reload().Tags()
    expected = {f"train/{name}" for name in ("ctc", "speaker", "mel", "match", "align", "duration", "pitch")}
    assert expected | {"valid/cer", "valid/eer", "valid/mel"} <= set(tags["scalars"])
    assert "alignment" in tags["images"] and tags["audio"]


def test_model_without_a_vocoder_runs_all_tasks(tiny_model, tone_manifest):
    model, wav = joint.load(tiny_model), tone_manifest.parent / "0.wav"
    assert set(model.voices) == {"low", "high"} and model.runtime.vocoder is None
    assert model.speak("Hello there.").samples.std() > 0.01
    assert model.convert(wav, "high").duration == model.transcribe(wav).duration
    assert model.verify(wav, wav).score == pytest.approx(1)


def test_single_task_model_names_the_missing_task(cli, train_arguments, tmp_path, tone_manifest):
    assert cli(*train_arguments(tmp_path, "model.tasks=[asr]")).status == 0
    assert cli("asr", tone_manifest.parent / "0.wav", "--model", tmp_path).status == 0
    result = cli("tts", "Hi", "-o", tmp_path / "a.wav", "--model", tmp_path)
    assert (result.status, result.err) == (2, "joint: this model was trained without the task tts\n")


def test_init_finetunes_on_new_speakers(
    cli, train_arguments, tiny_model, tone_manifest, tmp_path, write_jsonl_manifest
):
    rows = [row | {"speaker": "new"} for row in map(json.loads, tone_manifest.read_text().splitlines())]
    data = write_jsonl_manifest(tone_manifest.parent / "new.jsonl", rows)
    arguments = train_arguments(tmp_path, "train.freeze=[speaker, trunk, standardize]", "train.lr=1e-5", data=data)
    assert cli(*arguments, "--init", tiny_model).status == 0
    before, after = (load_file(directory / "model.safetensors") for directory in (tiny_model, tmp_path))
    assert torch.equal(before["speaker.output.weight"], after["speaker.output.weight"])
    assert 0 < (before["ctc.weight"] - after["ctc.weight"]).abs().max() < 1e-3
    assert joint.load(tmp_path).voices == ["new", *joint.load(tiny_model).voices]


@pytest.mark.slow
def test_shipped_model_finetunes_on_one_new_speaker(cli, train_arguments, sentence, tmp_path, write_jsonl_manifest):
    row = {"id": "a", "wav": sentence.path, "text": sentence.text, "speaker": "me", "duration": sentence.audio.duration}
    data = write_jsonl_manifest(tmp_path / "me.jsonl", [row])
    assert cli(*train_arguments(tmp_path / "mine", config="finetune", data=data), "--init", "base").status == 0
    finetuned = joint.load(tmp_path / "mine")
    assert finetuned.voices == ["me", *joint.load().voices] and finetuned.runtime.vocoder is not None
    assert jiwer.cer(sentence.text, finetuned.transcribe(finetuned.speak(sentence.text)).text) < 0.05
    statistics = (
        model.runtime.network.shared.standardize.state_dict() for model in (finetuned, joint.load(runtime="torch"))
    )
    torch.testing.assert_close(*statistics)


def test_directory_of_another_run_or_model_is_not_overwritten(cli, train_arguments, tiny_model, tmp_path):
    result = cli(*train_arguments(tiny_model, "model.shared.blocks=1"))
    assert result.status == 2 and "model.shared.blocks (2, not 1)" in result.err
    (tmp_path / "model.json").write_text("{}")
    assert "already holds a model" in cli(*train_arguments(tmp_path)).err


def test_manifest_errors_stop_training_before_it_starts(
    cli, train_arguments, tone_manifest, tmp_path, write_jsonl_manifest
):
    data = write_jsonl_manifest(tmp_path / "bad.jsonl", [*read_lists([tone_manifest])] * 2)
    result = cli(*train_arguments(tmp_path / "out", data=data))
    assert result.status == 2 and result.err.count("already used") == 8 and not (tmp_path / "out").exists()


def test_train_and_valid_manifest_errors_are_reported_together(tmp_path):
    with pytest.raises(joint.JointError, match=r"a\.jsonl.*\n.*b\.jsonl"):
        train("tiny", [tmp_path / "a.jsonl"], tmp_path / "b.jsonl", tmp_path / "out")


def test_callbacks_get_every_step_and_its_losses_without_changing_the_run(tiny_model, tone_manifest, tmp_path):
    losses_by_step = {}

    def record_losses(task, step):
        losses_by_step[step] = task.losses
        torch.rand(len(task.batches[0]["waveform"]))

    train(
        str(tiny_model / "config.yaml"),
        [tone_manifest],
        tone_manifest,
        tmp_path,
        device="cpu",
        callbacks=[record_losses],
    )
    assert [*losses_by_step] == [0, 1, 2, 3, 4] and read_history(tmp_path) == read_history(tiny_model)
    expected = [
        {name: row[name] for name in row.keys() - {"step", "phase", "loss", "lr"}} for row in read_history(tmp_path)
    ]
    assert [*losses_by_step.values()] == [{}, *expected]


def test_speaker_head_trains_alone_on_crops(cli, train_arguments, tmp_path, tone_manifest):
    assert cli(*train_arguments(tmp_path, "data.crop_seconds=0.8", config="base_speaker")).status == 0
    model = joint.load(tmp_path)
    assert model.verify(tone_manifest.parent / "0.wav", tone_manifest.parent / "2.wav")
    assert not model.verify(tone_manifest.parent / "0.wav", tone_manifest.parent / "1.wav")


@pytest.mark.slow
def test_vocoder_training_lowers_the_score_and_checks_the_mel_config(cli, train_arguments, tiny_model, tmp_path):
    small = ["vocoder.source_filter.channels=64", "train.steps=30", "train.validate_every=10", "train.warmup=5"]
    assert cli(*train_arguments(tmp_path / "v", *small, config="source_filter")).status == 0
    scores = [row["score"] for row in read_history(tmp_path / "v", "valid")]
    assert scores[-1] < 0.9 * scores[0]
    assert joint.load(tiny_model, vocoder=tmp_path / "v").speak("Hello.").samples.std() > 0.01

    assert cli(*train_arguments(tmp_path / "w", "vocoder.mel.fmax=7600", config="source_filter")).status == 0
    with pytest.raises(joint.JointError, match="mel.fmax 7600.0, but the model has 8000.0"):
        joint.load(tiny_model, vocoder=tmp_path / "w")


def test_learning_rate_warmup_plateau_and_decay():
    config = TrainConfig(steps=100, lr=1.0, warmup=9, decay=0.4)
    assert [compute_learning_rate(config, step, 100) for step in (0, 9, 60, 80, 99)] == pytest.approx(
        [0.1, 1, 1, 0.5, 0.025]
    )


@pytest.mark.slow
def test_adversarial_training_changes_the_decoder_but_not_the_weight_keys(cli, train_arguments, tmp_path, tiny_model):
    assert cli(*train_arguments(tmp_path, "train.adversarial_after=2", "train.validate_every=1")).status == 0
    assert ["discriminator" in row for row in read_history(tmp_path)] == [False, False, True, True]
    assert joint.load(tmp_path).runtime.info.steps == 4
    adversarial, baseline = (load_file(directory / "model.safetensors") for directory in (tmp_path, tiny_model))
    assert adversarial.keys() == baseline.keys()
    assert not torch.equal(adversarial["decoder.output.weight"], baseline["decoder.output.weight"])


def test_blended_voice_interpolates_only_the_speaker_embedding(cli, train_arguments, tmp_path, tiny_model):
    assert cli(*train_arguments(tmp_path, "train.blend={low: high}")).status == 0
    blended, baseline = (joint.load(directory).runtime for directory in (tmp_path, tiny_model))
    dim, low, high = (
        baseline.info.config.speaker.dim,
        baseline.voices["low"].to_vector(),
        baseline.voices["high"].to_vector(),
    )
    assert blended.voices["low"].to_vector() == pytest.approx([*(low[:dim] + high[:dim]) / 2, *low[dim:]], abs=1e-3)
    assert blended.voices["high"].to_vector() == pytest.approx(high)
