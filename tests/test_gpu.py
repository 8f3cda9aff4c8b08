"""Training, analysis and inference on a GPU. `JOINT_TEST_DEVICE=cpu make test-gpu` runs the same paths without one."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import joint
from analysis.gradients import gradients
from joint.data.lists import read_lists

pytestmark = pytest.mark.gpu

DEVICE = os.environ.get("JOINT_TEST_DEVICE", "cuda")
PLUGINS = Path(__file__).parents[1] / "examples" / "plugin"
CROPS = ("data.crop_seconds=0.6", "data.batch_seconds=2")


@pytest.fixture
def run_training(cli, train_arguments, tmp_path):
    """Train into `tmp_path / name`, check that every step was finite, and return that directory."""

    def run(config, *overrides, name="run", options=()):
        result = cli(*train_arguments(tmp_path / name, *overrides, config=config), "--device", DEVICE, *options)
        assert result.status == 0, result.err
        rows = [json.loads(line) for line in (tmp_path / name / "history.jsonl").read_text().splitlines()]
        *steps, validation = rows
        assert [row["step"] for row in steps if row["phase"] == "train"] == [*range(1, validation["step"] + 1)]
        assert math.isfinite(validation["score"])
        return tmp_path / name

    return run


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("tiny", ("data.noise=0.5", "data.speeds=[1, 1.1]", "data.workers=2")),
        ("tiny", ("train.adversarial_after=1", "train.denoise=15", "train.weights.speaker_adversary=1")),
        ("paper", ()),
        ("transformer", ()),
        ("transformer_small", ()),
        ("base_speaker", (*CROPS, "train.weights.speaker_teacher=0")),
        ("source_filter_sharp", (*CROPS, "data.mels_from=base", "data.speeds=[1]")),
        ("melgan", (*CROPS, "train.adversarial_after=1")),
        ("melgan_gpu", (*CROPS, "data.workers=0")),
    ],
)
def test_preset_trains(run_training, config, overrides):
    assert list(run_training(config, *overrides).glob("*.json"))


@pytest.mark.parametrize("strategy", ["sum", "uncertainty", "pcgrad", "mgda", "alternate", "curriculum", "random"])
def test_strategy_trains(run_training, strategy):
    options = [f"--plugin={PLUGINS / name}.py" for name in ("random_weighting", "contrastive_loss")]
    directory = run_training("tiny", f"train.remedy={strategy}", "train.weights.contrastive=1", options=options)
    assert "contrastive" in (directory / "history.jsonl").read_text()


def test_frozen_encoder_trains_and_is_distilled_and_pruned(run_training, tmp_path):
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 32}
    Wav2Vec2Model(Wav2Vec2Config(conv_dim=[16] * 7, **sizes)).save_pretrained(tmp_path / "encoder")
    speech = {"checkpoint": str(tmp_path / "encoder"), "revision": None, "channels": 32, "layers": [1, 2]}
    overrides = (f"model.speech={json.dumps(speech)}", "train.weights.distil=0", "train.aligner_steps=1")
    model = run_training("base", *overrides, "data.noise=0.5")
    extractor = (*CROPS, "front_end.channels=[8, 8, 8, 8, 8, 16, 16]")
    distilled = run_training("front_end", *extractor, name="distilled", options=["--init", model])
    pruned = run_training("prune", *extractor, "front_end.depth=2", name="pruned", options=["--init", distilled])
    assert (pruned / "pruning.safetensors").exists()


def test_resumed_run_matches_an_uninterrupted_one(run_training):
    settings = ("tiny", "train.precision=fp32", "train.optimizer=adam", "train.average=0")
    run_training(*settings, name="resumed", options=["--minutes", "1e-9"])
    resumed, expected = (run_training(*settings, name=name) for name in ("resumed", "uninterrupted"))
    resumed, expected = (load_file(path / "model.safetensors") for path in (resumed, expected))
    torch.testing.assert_close(resumed, expected, atol=5e-3, rtol=1e-2)  # CUDA's CTC kernel is not deterministic


def test_trained_model_matches_the_cpu_and_is_analysed(run_training, tone_manifest):
    directory, utterances = run_training("tiny"), read_lists([tone_manifest])
    actual, expected = (joint.load(directory, device=name, runtime="torch") for name in (DEVICE, "cpu"))
    audio = utterances[0].wav
    np.testing.assert_allclose(actual.embed_speech(audio), expected.embed_speech(audio), atol=0.05)
    assert actual.transcribe(audio).duration == expected.transcribe(audio).duration
    assert actual.convert(audio).duration == expected.convert(audio).duration
    assert gradients(utterances, directory, batches=2, device=DEVICE).tables["layers"]["cosine"].abs().max() <= 1


@pytest.mark.parametrize("vocoder", ["source-filter", "melgan"])
def test_shipped_model_speaks_and_recognizes_speakers_as_on_the_cpu(vocoder):
    actual, expected = (joint.load(device=name, runtime="torch", vocoder=vocoder) for name in (DEVICE, "cpu"))
    text = "Please bring the green box to the kitchen this evening."
    audio, reference = actual.speak(text), expected.speak(text)
    assert audio.duration == pytest.approx(reference.duration, abs=0.05)
    assert actual.embed_speaker(audio) @ expected.embed_speaker(reference) > 0.95
    assert [word.text for word in actual.align(audio, text)] == text.split()


def test_whisper_transcribes_a_batch_as_on_the_cpu():
    actual, expected = (joint.load(device=name, runtime="torch", encoder="whisper-base") for name in (DEVICE, "cpu"))
    sentences = [
        expected.speak(text, sample_rate=16_000).samples
        for text in ("We should leave before the rain.", "Bring the tools.")
    ]
    audio = joint.Audio(np.concatenate([sentences[0], np.zeros(48000), sentences[1]]), 16000)
    assert actual.transcribe(audio).text == expected.transcribe(audio).text != ""
