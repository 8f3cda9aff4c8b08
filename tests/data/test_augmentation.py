"""Added noise, speed perturbation and SpecAugment."""

import numpy as np
import pytest
import torch

import joint
from joint.audio.augment import compute_spectrum
from joint.audio.channel import apply_codec
from joint.audio.level import compute_active_rms
from joint.audio.pitch import track_pitch
from joint.config import DataConfig, load_config
from joint.data.batches import UtteranceBatches
from joint.data.examples import ExampleLoader
from joint.data.features import open_audio_cache
from joint.data.lists import read_lists
from joint.data.noise import NoiseAugmenter
from joint.storage.model_directory import ModelInfo
from joint.text.symbols import CHARACTERS, TOKENS
from joint.train.joint.encoder_cache import open_encoder_cache
from joint.train.joint.objective import JointObjective

SPEAKERS = {"low": 0, "high": 1}


def compute_snr(clean, noisy):
    gain = noisy @ clean / (clean @ clean)
    return 20 * np.log10(compute_active_rms(gain * clean) / (noisy - gain * clean).std())


def test_generated_noise_snr_is_between_5_and_20_db(valid, tmp_path):
    noise = NoiseAugmenter(valid[1:30], ExampleLoader(open_audio_cache(tmp_path), DataConfig(noise=1)))
    clean = valid[0].load_audio()
    snrs = [compute_snr(clean, noise(clean, np.random.default_rng(seed))) for seed in range(30)]
    assert 4.5 < min(snrs) < 8 and 17 < max(snrs) < 20.5


def test_noise_files_are_resampled_and_looped(sentence, tmp_path):
    tone = np.sin(2 * np.pi * 5000 * np.arange(22_050) / 44_100)
    joint.Audio(tone / 2, 44_100).save(tmp_path / "noise" / "kitchen" / "kettle.flac")
    (tmp_path / "noise" / "._kettle.flac").write_bytes(b"\0\5")
    data = DataConfig(noise=1, noise_from=str(tmp_path / "noise"), snr=(10, 10))
    clean = sentence.audio.samples
    noisy = NoiseAugmenter([], ExampleLoader(open_audio_cache(tmp_path), data))(clean, np.random.default_rng(0))
    assert compute_snr(clean, noisy) == pytest.approx(10, abs=0.2)
    assert np.abs(np.fft.rfft(noisy)).argmax() * 16_000 / len(noisy) == pytest.approx(5000, abs=5)


def test_speed_perturbation_changes_length_f0_and_speaker_index(tone_manifest, tmp_path):
    utterance = read_lists([tone_manifest])[0]
    loader = ExampleLoader(open_audio_cache(tmp_path), DataConfig(speeds=(1, 1.25)))
    batches = [UtteranceBatches([utterance], loader, SPEAKERS)[index] for index in range(20)]
    assert {batch["speakers"].item() for batch in batches} == {0, 2}
    for batch in batches:
        assert batch["utterances"] == [utterance] and batch["augmented"] == [bool(batch["speakers"])]
        speed, f0 = 1.25 if batch["speakers"] else 1, batch["f0"][0].numpy()
        tracked_f0 = track_pitch(batch["waveform"][0].numpy())
        assert batch["sample_lengths"].item() / 16_000 == pytest.approx(utterance.duration / speed, abs=0.01)
        assert [np.median(track[track > 0]) for track in (f0, tracked_f0)] == pytest.approx([110 * speed] * 2, rel=0.02)


def test_frozen_encoder_reads_noisy_waveform_and_target_stays_clean(tone_manifest, tmp_path):
    encoder_cache = open_encoder_cache(tmp_path, load_config("base").model, torch.device("cpu"))
    loaders = (ExampleLoader(open_audio_cache(tmp_path), DataConfig(noise=probability)) for probability in (0, 1))
    clean, noisy = (
        encoder_cache.add_features(UtteranceBatches(read_lists([tone_manifest])[:2], loader, SPEAKERS)[0])
        for loader in loaders
    )
    assert (clean["augmented"], noisy["augmented"]) == ([False, False], [True, True])
    assert noisy["waveform"].equal(clean["waveform"]) and not noisy["noisy_waveform"].equal(clean["waveform"])
    assert not torch.allclose(noisy["features"], clean["features"], atol=0.05)


@pytest.mark.parametrize("preset", ["tiny", "transformer_small"])
@pytest.mark.parametrize("masked", [True, False])
def test_spec_augment_can_be_switched_for_any_speech_encoder(preset, masked):
    config = load_config(preset, [f"train.spec_augment={masked}"])
    info = ModelInfo(config=config.model, characters=CHARACTERS, tokens=TOKENS)
    objective = JointObjective(info, config.train)
    batch = {"waveform": torch.randn(2, 32_000), "sample_lengths": torch.tensor([32_000] * 2)}

    def is_deterministic():
        return objective.run(batch, []).features.equal(objective.run(batch, []).features)

    assert is_deterministic() != masked
    objective.eval()
    assert is_deterministic()


@pytest.mark.parametrize("preset", ["tiny", "tiny_vocoder"])
def test_presets_train_with_all_augmentations(preset, cli, train_arguments, tmp_path):
    settings = ["data.noise=0.5", "data.speeds=[1, 0.9, 1.1]"]
    settings += ["train.spec_augment=true"] * (preset == "tiny")
    assert cli(*train_arguments(tmp_path / "run", *settings, config=preset)).status == 0
    missing = cli(*train_arguments(tmp_path / "other", *settings, "data.noise_from=nowhere", config=preset))
    assert missing.status == 2 and "nowhere" in missing.err


@pytest.mark.slow
def test_frozen_encoder_keeps_the_row_order_of_a_partly_augmented_batch(tone_manifest, tmp_path):
    encoder_cache = open_encoder_cache(tmp_path, load_config("base").model, torch.device("cpu"))
    loader = ExampleLoader(open_audio_cache(tmp_path), DataConfig())
    batch = UtteranceBatches(read_lists([tone_manifest])[:3], loader, SPEAKERS)[0]
    expected, actual = (encoder_cache.add_features(batch | {"augmented": [x, x, False]}) for x in (False, True))
    for row, frame_count in enumerate(batch["sample_lengths"] // 320):
        for key in ("features", "encoder_logits"):
            error = (actual[key] - expected[key])[row, :frame_count]
            assert error.norm() < 0.1 * expected[key][row].norm()


@pytest.mark.parametrize("seed", range(6))
def test_codec_keeps_length_level_and_timing(sentence, seed):
    clean = sentence.audio.samples[:16_000]
    coded = apply_codec(clean, np.random.default_rng(seed))
    correlation = np.fft.irfft(np.fft.rfft(coded) * np.fft.rfft(clean).conj()) / (clean @ clean)
    assert coded.shape == clean.shape and correlation.argmax() < 80 and 0.5 < correlation.max() < 1.2
    assert (coded - clean).std() > 0.01 * clean.std()


def test_spectrum_equals_numpy_in_single_precision():
    samples = np.random.default_rng(0).standard_normal(1000, np.float32)
    for fft_size in (None, 2048):
        spectrum = compute_spectrum(samples, fft_size)
        assert spectrum.dtype == np.complex64
        np.testing.assert_allclose(spectrum, np.fft.rfft(samples, fft_size), atol=1e-3)
