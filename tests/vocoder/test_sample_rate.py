"""Vocoders whose output sample rate differs from the model's."""

import json

import numpy as np
import pytest
import soundfile
import soxr
import torch
from msgspec.structs import replace

import joint
from joint.audio.noise_excitation import generate_noise_excitation
from joint.config import load_config
from joint.data.lists import read_lists
from joint.data.utterance import Utterance
from joint.models.weights import build_vocoder, load_vocoder
from joint.nn.mel import LogMel
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY, read_vocoder_info
from joint.train.vocoder.bandwidth import extend_bandwidth
from joint.train.vocoder.task import VocoderTask

SOURCE_FILTER = ["vocoder.sample_rate=24000"]
MELGAN = [*SOURCE_FILTER, "vocoder.melgan={channels: 16, upsampling: [5, 4, 6], layers: 2}"]


def compute_harmonic_ratio(samples, sample_rate, f0):
    power, hz = np.abs(np.fft.rfft(samples)) ** 2, np.fft.rfftfreq(len(samples), 1 / sample_rate)
    return power[np.abs(hz - f0 * (hz / f0).round()) < 8].sum() / power.sum()


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("tiny_vocoder", [*SOURCE_FILTER, "train.discriminators=spectrogram"]),
        ("melgan", MELGAN),
        ("melgan_correction", [*MELGAN, "train.discriminators=periods"]),
    ],
)
def test_24khz_vocoder_trains_and_speaks_at_its_own_rate(cli, train_arguments, tiny_model, tmp_path, preset, overrides):
    settings = ["train.steps=3", "train.adversarial_after=2", "data.crop_seconds=0.5", "data.batch_seconds=0.5"]
    result = cli(*train_arguments(tmp_path, *overrides, *settings, config=preset))
    assert result.status == 0, result.err
    rows = map(json.loads, (tmp_path / "history.jsonl").read_text().splitlines())
    assert ["discriminator" in row for row in rows] == [False, False, True, False]
    expected = joint.load(tiny_model, runtime="torch").speak("Hello.")
    model = joint.load(tiny_model, vocoder=tmp_path, runtime="torch")
    audio = model.speak("Hello.")
    assert (model.sample_rate, audio.rate, audio.duration) == (24_000, 24_000, expected.duration)
    power = np.abs(np.fft.rfft(audio.samples)) ** 2
    assert power[len(power) * 3 // 4 :].sum() > 1e-6 * power.sum()  # above 9 kHz, so not upsampled from 16 kHz
    assert sum(map(len, model.speak_pieces("Hello."))) == len(expected.samples)
    options = ["--model", tiny_model, "--vocoder", tmp_path, "--runtime=torch"]
    assert cli("tts", "Hello.", "-o", tmp_path / "a.wav", *options).status == 0
    assert soundfile.info(tmp_path / "a.wav").samplerate == 24_000

    inputs = np.full((25, 80), -3, np.float32), np.full(25, 137, np.float32), np.ones(25, bool)
    for runtime in ("torch", "onnx"):
        samples = joint.load(tiny_model, vocoder=tmp_path, runtime=runtime).runtime.run_vocoder(*inputs)
        assert samples.shape == (25 * 320,)
        assert preset == "melgan" or compute_harmonic_ratio(samples, 16_000, 137) > 0.8


def test_targets_keep_the_high_band_and_match_the_mel_input(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 48_000)
    low_band = np.fft.irfft(np.fft.rfft(noise) * (np.fft.rfftfreq(48_000, 1 / 48_000) < 6000))
    tone = low_band.std() * 2**0.5 * np.sin(2 * np.pi * 10_000 * np.arange(48_000) / 48_000)
    soundfile.write(tmp_path / "a.wav", low_band + tone, 48_000)
    utterances = [Utterance("a", tmp_path / "a.wav", "", "a", 0.8, start=0.1, end=0.9)]
    config = load_config("tiny_vocoder", [*SOURCE_FILTER, f"data.cache={tmp_path}", "data.crop_seconds=0.5"])
    task = VocoderTask(config, utterances, utterances, None, torch.device("cpu"))
    batch = task.batches[0]
    mel_input = torch.fft.rfft(batch["waveform"], norm="forward")  # 2 Hz per bin
    target = torch.fft.rfft(batch["target"].flatten(1).float(), norm="forward")
    assert (target - torch.nn.functional.pad(mel_input, (0, 2000)))[:, :3000].norm() < 0.05 * mel_input.norm()
    assert target[:, 5000].norm().item() == pytest.approx(mel_input.norm().item(), rel=0.1)
    generated, trimmed_target, _ = task.objective.generate(batch)
    assert generated.shape == trimmed_target.shape == (len(target), (25 - 4) * 480)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (SOURCE_FILTER, "must multiply to 120 at `sample_rate`=24000"),
        (MELGAN[1:], "must multiply to 80 at `sample_rate`=16000"),
        (["vocoder.sample_rate=22050"], "multiple of 2000"),
        ([*MELGAN, "data.noise=0.5"], "not augmented"),
    ],
)
def test_inconsistent_sample_rate_settings_are_refused(overrides, message):
    with pytest.raises(joint.JointError, match=message):
        load_config("melgan", overrides)


def test_higher_rate_from_init_keeps_the_low_band(tone_manifest):
    directory = SHIPPED_MODEL_DIRECTORY / "vocoders" / "source-filter"
    config, original = read_vocoder_info(directory).config, load_vocoder(directory)
    extended = build_vocoder(replace(config, sample_rate=48_000)).requires_grad_(False)
    extended.load_state_dict(extend_bandwidth(original.state_dict(), config.sample_rate, extended.source_filter))
    log_mel, levels = LogMel(config.mel), []
    mel = log_mel(torch.from_numpy(read_lists([tone_manifest])[0].load_audio())[None])
    f0 = torch.full(mel.shape[:2], 110.0)
    for vocoder in (original, extended):
        rate = vocoder.source_filter.sample_rate
        noise = torch.from_numpy(generate_noise_excitation(mel.shape[1] * rate // 50))[None]
        samples = soxr.resample(vocoder(mel, f0, f0 > 0, noise)[0][0].numpy(), rate, 16_000)
        levels.append(log_mel(torch.from_numpy(samples)[None])[0].exp().mean(0).log())
    assert (levels[0] - levels[1]).abs().mean() < 0.1  # without the gain correction it is 0.35


def test_init_takes_only_a_higher_sample_rate(cli, train_arguments, tmp_path):
    def train_vocoder(name, sample_rate, *options):
        overrides = ["train.steps=1", f"vocoder.sample_rate={sample_rate}"]
        return cli(*train_arguments(tmp_path / name, *overrides, config="tiny_vocoder"), *options)

    assert train_vocoder("init", 16_000).status == 0
    assert train_vocoder("higher", 32_000, "--init", tmp_path / "init").status == 0
    assert read_vocoder_info(tmp_path / "higher").config.sample_rate == 32_000
    result = train_vocoder("lower", 24_000, "--init", tmp_path / "higher")
    assert result.status == 2 and "vocoder.sample_rate=24000, but --init" in result.err


@pytest.mark.parametrize("vocoder", ["source-filter", "melgan"])
def test_shipped_vocoders_put_sibilants_above_8_khz(vocoder):
    model = joint.load(device="cpu", vocoder=vocoder)
    ratios = []
    for text in ("Six sisters sit.", "Well, we were all alone."):
        audio = model.speak(text)
        power = np.abs(np.fft.rfft(audio.samples)) ** 2
        ratios.append(power[len(power) * 17 // 24 :].sum() / power.sum())
    assert audio.rate == 24_000 and ratios[0] > 3e-3 and ratios[0] > 10 * ratios[1]
