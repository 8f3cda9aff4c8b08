"""The MOS predictors of the recipes."""

import numpy as np
import pytest
import torch

from joint import JointError
from joint.evaluate.mos import load_mos_predictor


def build_random_weights():
    """Seeded tensors with the keys and shapes of `nisqa_tts.tar`."""
    shapes = {"cnn.model.fc_out.weight": (20, 768), "cnn.model.fc_out.bias": (20,)}
    shapes |= {"pool.model.linear.weight": (1, 256), "pool.model.linear.bias": (1,)}
    channels = (1, 16, 32, 64, 64, 64, 64)
    for index in range(1, 7):
        shapes[f"cnn.model.conv{index}.weight"] = (channels[index], channels[index - 1], 3, 3)
        for name in ("conv{}.bias", "bn{}.weight", "bn{}.bias", "bn{}.running_mean", "bn{}.running_var"):
            shapes[f"cnn.model.{name.format(index)}"] = (channels[index],)
    for name, shape in {"weight_ih": (512, 20), "weight_hh": (512, 128), "bias_ih": (512,), "bias_hh": (512,)}.items():
        shapes |= {f"time_dependency.model.lstm.{name}_l0{suffix}": shape for suffix in ("", "_reverse")}
    rng = np.random.RandomState(0)
    arrays = {
        key: rng.normal(size=shape) / shape[-1] ** 0.5 / (8 if len(shape) == 4 else 1) for key, shape in shapes.items()
    }
    return {
        key: torch.tensor(x + (len(x.shape) == 1 and key.endswith(("weight", "var")))).float()
        for key, x in arrays.items()
    }


def build_chirp():
    time = np.arange(8000) / 16_000
    return (0.3 * np.sin(2 * np.pi * 6000 * time**2)).astype(np.float32)


def test_nisqa_matches_the_reference_implementation(tmp_path):
    torch.save({"model_state_dict": build_random_weights()}, tmp_path / "weights.tar")
    predictor = load_mos_predictor(tmp_path / "weights.tar")
    expected = -1.09902  # the output of the authors' code for these weights and this waveform
    assert predictor.predict_mos(build_chirp()) == pytest.approx(expected, abs=1e-4)
    assert np.isfinite(predictor.predict_mos(build_chirp()[:100]))


def test_missing_or_foreign_nisqa_weights_are_refused(tmp_path):
    (tmp_path / "page.tar").write_text("<html>")
    torch.save({"model_state_dict": {"pool_layers.0.model.linear1.bias": torch.ones(1)}}, tmp_path / "nisqa.tar")
    for name, cause in {"gone.tar": "No such file", "page.tar": "nisqa_tts.tar", "nisqa.tar": "nisqa_tts.tar"}.items():
        with pytest.raises(JointError, match=f"{name}: .*{cause}"):
            load_mos_predictor(tmp_path / name)


@pytest.mark.slow
def test_distill_mos_prefers_clean_speech_and_prints_nothing(sentence, capsys):
    pytest.importorskip("distillmos")
    predictor, clean = load_mos_predictor(None), sentence.audio.samples
    noisy = clean + np.random.default_rng(0).normal(0, clean.std(), len(clean)).astype(np.float32)
    assert 1 <= predictor.predict_mos(noisy) < predictor.predict_mos(clean) - 1 <= 4
    assert not capsys.readouterr().out
