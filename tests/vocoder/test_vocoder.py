"""Vocoders, their losses and their training."""

import numpy as np
import pytest
import torch

import joint
from joint.audio.noise_excitation import generate_noise_excitation
from joint.audio.pitch import interpolate_unvoiced, track_pitch
from joint.config import MelConfig, load_config
from joint.evaluate import audio_quality
from joint.models.weights import build_vocoder, load_vocoder
from joint.nn.mel import LogMel
from joint.runtime.griffin_lim import griffin_lim
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY, list_vocoder_directories
from joint.train.crop_training import build_crop_batches
from joint.train.vocoder.predicted_mels import open_predicted_mel_cache
from vocoder.discriminators import MultiScaleDiscriminator, PeriodDiscriminators, SpectrogramDiscriminators
from vocoder.losses import (
    FULL_BAND_RESOLUTIONS,
    SUB_BAND_RESOLUTIONS,
    compute_adversarial_losses,
    compute_stft_loss,
    compute_stft_magnitude,
)
from vocoder.pqmf import PQMF


def build_inputs(frames, f0=200.0):
    voiced = torch.ones(1, frames, dtype=torch.bool)
    return torch.full((1, frames, 80), -3.0), f0 * voiced, voiced, torch.randn(1, frames * 320)


def compute_mel(samples):
    return LogMel(MelConfig())(torch.from_numpy(samples)[None])[0].numpy()


def test_pqmf_separates_bands_and_reconstructs():
    pqmf, time = PQMF(), torch.arange(8_000) / 16_000
    tones = torch.stack([(2 * torch.pi * hz * time).sin() for hz in (1_000, 3_000, 5_000, 7_000)])
    power = pqmf.analyze(tones)[..., 20:-20].square().mean(2)
    assert (power.diag() > 0.999 * power.sum(1)).all()
    noise = torch.randn(1, 8_000)
    assert (pqmf.synthesize(pqmf.analyze(noise)) - noise)[:, 64:-64].std() < 0.002


@pytest.mark.parametrize("preset", ["source_filter", "melgan", "melgan_correction"])
@pytest.mark.parametrize("frames", [1, 25])
def test_default_vocoders_output_320_samples_per_frame(preset, frames):
    waveform, _ = build_vocoder(load_config(preset).vocoder)(*build_inputs(frames))
    assert waveform.shape == (1, frames * 320) and waveform.isfinite().all()


@torch.no_grad()
def test_untrained_melgan_correction_keeps_the_draft_and_its_f0():
    vocoder, inputs = build_vocoder(load_config("melgan_correction").vocoder), build_inputs(25, f0=137.0)
    draft, waveform = vocoder.source_filter(*inputs), vocoder(*inputs)[0]
    assert (waveform - draft)[:, 64:-64].std() < 0.005 * draft.std()
    power, hz = torch.fft.rfft(waveform[0]).abs().square(), torch.fft.rfftfreq(8_000, 1 / 16_000)
    assert power[(hz - 137 * (hz / 137).round()).abs() < 8].sum() > 0.9 * power.sum()


@torch.no_grad()
def test_uncorrected_rows_bypass_melgan():
    vocoder, inputs = build_vocoder(load_config("melgan_gpu").vocoder), [torch.cat([x, x]) for x in build_inputs(9)]
    torch.nn.init.normal_(vocoder.melgan.output.weight)
    draft, corrected, mixed = vocoder.source_filter(*inputs), vocoder(*inputs)[0], vocoder(*inputs, 1)[0]
    torch.testing.assert_close(mixed, torch.stack([draft[0], corrected[1]]), atol=1e-4, rtol=0)
    assert (draft - corrected).std() > 0.01


def test_untrained_correction_propagates_mel_and_draft_to_the_last_layer():
    melgan, activations = build_vocoder(load_config("melgan_correction").vocoder).melgan, []
    melgan.output.register_forward_pre_hook(lambda _, inputs: activations.append(inputs[0].detach()))
    mel, draft = torch.randn(1, 20, 80), torch.randn(1, 4, 1600) / 20
    for inputs in ((mel, draft), (-mel, draft), (mel, -draft)):
        melgan(*inputs)
    assert all((other - activations[0]).std() > 0.03 for other in activations[1:])


def test_stft_loss_of_a_halved_signal():
    target = torch.randn(2, 8_000)
    assert compute_stft_loss(target / 2, target, FULL_BAND_RESOLUTIONS).item() == pytest.approx(
        0.5 + np.log(2), abs=1e-3
    )


@pytest.mark.parametrize(
    "discriminator_class", [MultiScaleDiscriminator, SpectrogramDiscriminators, PeriodDiscriminators]
)
def test_gan_losses_reach_only_the_generator_or_only_the_discriminators(discriminator_class):
    discriminators, actual = discriminator_class(), torch.randn(1, 4_000, requires_grad=True)
    losses = compute_adversarial_losses(discriminators, actual, torch.randn(1, 4_000))
    for loss, generator_side in zip(losses, (True, False, True), strict=True):
        inputs = [actual, *discriminators.parameters()]
        first, *others = torch.autograd.grad(loss, inputs, allow_unused=True, retain_graph=True)
        assert (first is not None) == generator_side
        assert all((gradient is None) == generator_side for gradient in others)


@torch.no_grad()
def test_feature_matching_pairs_rows_with_their_targets():
    discriminators, target = PeriodDiscriminators(), torch.randn(2, 4_000) / 20
    assert compute_adversarial_losses(discriminators, target, target).feature_match < 1e-5
    assert compute_adversarial_losses(discriminators, target.flip(0), target).feature_match > 0.1


def test_correction_trains_adversarially_on_the_frozen_shipped_vocoder(cli, train_arguments, tmp_path):
    settings = [
        "train.adversarial_after=2",
        "vocoder.melgan.channels=16",
        "data.batch_seconds=1",
        "data.crop_seconds=0.5",
    ]
    init = list_vocoder_directories(SHIPPED_MODEL_DIRECTORY)["source-filter"]
    assert cli(*train_arguments(tmp_path, *settings, config="melgan_correction"), "--init", init).status == 0
    lines = (tmp_path / "history.jsonl").read_text().splitlines()
    assert ["discriminator" in line for line in lines] == [False, False, True, True, False]
    corrected, shipped_vocoder = (
        joint.load(vocoder=directory, runtime="torch").runtime.vocoder for directory in (tmp_path, None)
    )
    torch.testing.assert_close(corrected.source_filter.state_dict(), shipped_vocoder.source_filter.state_dict())
    assert corrected.melgan.output.weight.any()


def test_jointly_trained_draft_is_exported_separately(cli, train_arguments, tmp_path):
    settings = ["train.discriminators=spectrogram", "data.workers=0", "data.crop_seconds=0.5", "train.steps=1"]
    arguments = train_arguments(tmp_path, *settings, "vocoder.melgan.channels=16", config="melgan_gpu")
    assert cli(*arguments).status == 0
    complete, draft = (load_vocoder(directory) for directory in (tmp_path, tmp_path / "draft"))
    assert draft.melgan is None and draft.source_filter.output.weight.any()
    torch.testing.assert_close(draft.source_filter.state_dict(), complete.source_filter.state_dict())


def test_predicted_mel_crops_are_aligned_with_the_audio(valid, tmp_path):
    config = load_config("source_filter_sharp", [f"data.cache={tmp_path}", "data.mels_from=base"])
    crops, _ = build_crop_batches(config, valid[:3], valid[:3])
    crops.load_frame_features = open_predicted_mel_cache(config, torch.device("cpu")).__getitem__
    batch = crops[0]
    target, predicted = LogMel(MelConfig())(batch["waveform"]), batch["predicted"]
    errors = [(target.roll(shift, 1) - predicted)[:, 3:-3].abs().mean() for shift in (0, -1, 1)]
    assert 0.1 < errors[0] < 0.7 and errors[0] == min(errors)


def test_shipped_model_has_both_vocoders_and_a_default(shipped):
    synthesized = {
        name: joint.load(device="cpu", vocoder=name).speak("Hello there.", "slt", sample_rate=16_000).samples
        for name in ("melgan", "source-filter")
    }
    assert np.array_equal(
        shipped.speak("Hello there.", "slt", sample_rate=16_000).samples, synthesized["source-filter"]
    )
    assert 0.002 < np.abs(compute_mel(synthesized["melgan"]) - compute_mel(synthesized["source-filter"])).mean() < 0.5


@pytest.mark.slow
def test_mcd_matches_pymcd(valid, tmp_path):
    waveforms = [utterance.load_audio() for utterance in valid[:2]]
    for index, waveform in enumerate(waveforms):
        joint.Audio(waveform, 16_000).save(tmp_path / f"{index}.wav")
    expected = audio_quality._create_mcd_calculator().calculate_mcd(tmp_path / "0.wav", tmp_path / "1.wav")
    assert audio_quality.compute_mcd(*map(audio_quality.compute_mel_cepstra, waveforms)) == pytest.approx(
        expected, rel=0.005
    )


def test_copy_synthesis_keeps_the_spectrum_and_the_timing(shipped, valid):
    samples = valid[0].load_audio()
    mel, f0 = compute_mel(samples), track_pitch(samples)
    for copy in (shipped.runtime.run_vocoder(mel, interpolate_unvoiced(f0), f0 > 0), griffin_lim(mel, MelConfig())):
        errors = [np.abs(compute_mel(np.roll(copy, shift)) - mel).mean() for shift in (0, -160, 160)]
        assert errors[0] < 0.35 and errors[0] == min(errors)


@pytest.mark.parametrize(("size", "hop", "window"), [*FULL_BAND_RESOLUTIONS, *SUB_BAND_RESOLUTIONS, (128, 40, 128)])
def test_stft_magnitude_and_gradient_match_torch_stft(size, hop, window):
    waveform = torch.randn(2, 3000, generator=torch.Generator().manual_seed(0), requires_grad=True)
    expected = torch.stft(waveform, size, hop, window, torch.hann_window(window), return_complex=True).mT.abs()
    actual = compute_stft_magnitude(waveform, size, hop, window)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(x.sin().mean(), waveform)[0] for x in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-3)


def test_noise_excitation_is_white_and_flatter_than_gaussian_noise():
    actual = torch.from_numpy(generate_noise_excitation(80_000, start=77))[None]
    gaussian = torch.randn(1, 80_000, generator=torch.Generator().manual_seed(0))
    assert actual.std().item() == pytest.approx(1, abs=0.01)
    for size in (256, 512, 1024):
        a, b = (compute_stft_magnitude(noise, size, size // 3, size)[0, 2:-2] for noise in (actual, gaussian))
        assert a.log().std() < 0.8 * b.log().std()
        assert a.square().mean(0)[1:-1].sqrt().std() < 0.05 * a.mean()
