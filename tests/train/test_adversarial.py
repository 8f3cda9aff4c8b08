"""The discriminators' optimizer, gradient clipping and weight file, for vocoders and the TTS decoder."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook

from joint.train.checkpoint import CHECKPOINT, DISCRIMINATOR_WEIGHTS, select_by_prefix
from joint.train.run import train
from tests.fixtures.format1.outputs import FIXTURE_DIRECTORY

PRESET_OVERRIDES = {"tiny": ["train.aligner_steps=0"], "tiny_vocoder": ["train.discriminators=spectrogram"]}
NO_GAN_UPDATE = ("train.adversarial_after=1", "train.seed=5")  # discriminators exist, but the only step skips them


@pytest.fixture
def train_one_step(tone_manifest, tmp_path):
    def run_training(preset, name, *overrides, **options):
        settings = [f"data.cache={tmp_path / 'cache'}", "data.batch_seconds=2", "train.steps=1", "train.warmup=0"]
        settings += ["train.adversarial_after=0", *PRESET_OVERRIDES[preset], *overrides]
        train(preset, [tone_manifest], tone_manifest, tmp_path / name, overrides=settings, device="cpu", **options)
        return tmp_path / name

    return run_training


@pytest.mark.parametrize("preset", PRESET_OVERRIDES)
def test_discriminators_are_optimized_and_clipped_separately(train_one_step, preset):
    tasks, updates = [], []

    def record_update(optimizer, *_):
        parameters = {x for group in optimizer.param_groups for x in group["params"]}
        updates.append((parameters, torch.nn.utils.get_total_norm([x.grad for x in parameters if x.grad is not None])))

    with register_optimizer_step_pre_hook(record_update):
        overrides = ["train.optimizer=adam", "train.clip=0.001"]
        train_one_step(preset, "run", *overrides, callbacks=[lambda task, _: tasks.append(task)])
    (generator_parameters, generator_norm), (discriminator_parameters, discriminator_norm) = updates
    expected = {x for name, x in tasks[0].objective.named_parameters() if "discriminators." in name}
    assert discriminator_parameters == expected and generator_parameters.isdisjoint(expected)
    assert [generator_norm.item(), discriminator_norm.item()] == pytest.approx([0.001, 0.001], rel=1e-3)


@pytest.mark.parametrize("preset", PRESET_OVERRIDES)
def test_discriminators_survive_init_without_a_checkpoint(train_one_step, preset):
    first = train_one_step(preset, "first")
    weights = load_file(first / DISCRIMINATOR_WEIGHTS)
    trained = select_by_prefix(load_file(first / CHECKPOINT), "weights/")
    expected = {name.partition("discriminators.")[2]: x for name, x in trained.items() if "discriminators." in name}
    torch.testing.assert_close(weights, expected, atol=0, rtol=0)
    assert DISCRIMINATOR_WEIGHTS in (first / ".gitignore").read_text().splitlines()

    (first / CHECKPOINT).unlink()
    second = train_one_step(preset, "second", *NO_GAN_UPDATE, init=first)
    torch.testing.assert_close(load_file(second / DISCRIMINATOR_WEIGHTS), weights, atol=0, rtol=0)


def test_discriminators_of_another_kind_are_not_loaded(train_one_step):
    first = train_one_step("tiny_vocoder", "first")
    second = train_one_step("tiny_vocoder", "second", *NO_GAN_UPDATE, "train.discriminators=waveform", init=first)
    assert all(name.startswith("scales.") for name in load_file(second / DISCRIMINATOR_WEIGHTS))


@pytest.mark.parametrize(("preset", "run_name"), [("tiny", "joint_run"), ("tiny_vocoder", "vocoder_run")])
def test_discriminators_load_from_a_format1_checkpoint(train_one_step, tmp_path, preset, run_name):
    init = shutil.copytree(FIXTURE_DIRECTORY / run_name, tmp_path / "init")
    expected = select_by_prefix(load_file(init / CHECKPOINT), "weights/discriminators.")
    run = train_one_step(preset, "run", *NO_GAN_UPDATE, init=init)
    torch.testing.assert_close(load_file(run / DISCRIMINATOR_WEIGHTS), expected, atol=0, rtol=0)
