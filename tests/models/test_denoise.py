"""Spectral subtraction, on mels with known noise."""

import math

import pytest
import torch
from safetensors.torch import load_file

from joint.models.tts.denoise import denoise_mel, match_noise_floor
from joint.nn.layers import make_length_mask

NEPERS_PER_DB = math.log(10) / 20
PAUSE, SPEECH = slice(0, 28), slice(32, 98)


@pytest.fixture
def mel():
    """A pause, then speech 30 dB above noise whose level decreases with frequency."""
    torch.manual_seed(0)
    mel = torch.linspace(-4, -6, 80) + 0.1 * torch.randn(1, 100, 80)
    mel[:, 30:] += 30 * NEPERS_PER_DB
    return mel


def make_full_mask(mel):
    return torch.ones(mel.shape[:2], dtype=torch.bool)


@pytest.mark.parametrize("max_attenuation_db", [6, 15])
def test_denoise_attenuates_pause_and_preserves_speech(mel, max_attenuation_db):
    attenuation = (mel - denoise_mel(mel, make_full_mask(mel), max_attenuation_db))[0] / NEPERS_PER_DB
    assert (attenuation[PAUSE] - max_attenuation_db).abs().max() < 0.01
    assert attenuation[SPEECH].abs().max() < 0.1


def test_noise_estimate_excludes_padding(mel):
    padded = torch.cat([mel, torch.full_like(mel, -9)], 1)
    denoised = denoise_mel(padded, make_length_mask(torch.tensor([100]), 200), 15)
    assert denoised.isfinite().all()
    torch.testing.assert_close(denoised[:, :99], denoise_mel(mel, make_full_mask(mel), 15)[:, :99])


def test_match_noise_floor_adds_only_missing_noise(mel):
    mask = make_full_mask(mel)
    error = (match_noise_floor(denoise_mel(mel, mask, 15), mel, mask) - mel)[0] / NEPERS_PER_DB
    assert error[PAUSE].mean().abs() < 1 and error[SPEECH].abs().max() < 0.1
    torch.testing.assert_close(match_noise_floor(mel + 1, mel, mask), mel + 1)


def test_denoise_setting_affects_decoder_but_not_aligner(cli, train_arguments, tmp_path, tiny_model):
    assert cli(*train_arguments(tmp_path, "train.denoise=15")).status == 0
    denoised, baseline = (load_file(directory / "model.safetensors") for directory in (tmp_path, tiny_model))
    assert not torch.equal(denoised["decoder.output.weight"], baseline["decoder.output.weight"])
    torch.testing.assert_close(
        denoised["aligner.embedding.weight"], baseline["aligner.embedding.weight"], atol=1e-3, rtol=0
    )
