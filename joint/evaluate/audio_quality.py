"""Objective quality metrics for 16 kHz waveforms [samples]: MCD and DNSMOS. They need the `recipes` extra."""

import importlib.util
import warnings
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from joint.audio.level import Samples, normalize_level
from joint.audio.pitch import interpolate_unvoiced, track_pitch
from joint.audio.waveform import from_pcm16, to_pcm16
from joint.config import SAMPLE_RATE
from joint.runtime.protocol import Runtime

INSTALL_QUALITY_METRICS = 'pip install ".[recipes]"'


def has_mcd() -> bool:
    """Return whether the packages that `compute_mcd` needs are installed."""
    return all(importlib.util.find_spec(name) for name in ("pymcd", "pkg_resources"))


def resynthesize_waveform(runtime: Runtime, samples: Samples, sample_rate: int = SAMPLE_RATE) -> Samples:
    """Return the copy synthesis of `samples` at `sample_rate` Hz: the vocoder's bound on synthesis quality."""
    f0 = track_pitch(samples)
    mel = runtime.compute_mel(samples)
    return normalize_level(runtime.run_vocoder(mel, interpolate_unvoiced(f0), f0 > 0, sample_rate))


def compute_mel_cepstra(samples: Samples) -> NDArray[np.float64]:
    """Return `pymcd`'s mel cepstra [frames, coefficients] of `samples`, after 16-bit quantization."""
    calculator, quantized = _create_mcd_calculator(), from_pcm16(to_pcm16(samples))
    return np.asarray(calculator.wav2mcep_numpy(soxr.resample(quantized, SAMPLE_RATE, calculator.SAMPLING_RATE)))


def compute_mcd(reference: NDArray[np.float64], synthesized: NDArray[np.float64]) -> float:
    """Return the mel-cepstral distortion in dB between `reference` and `synthesized` [frames, coefficients].

    This is `pymcd`'s DTW mode, the paper's variant. ESPnet's scale differs.
    """
    from fastdtw import fastdtw

    calculator, path = _create_mcd_calculator(), fastdtw(reference[:, 1:], synthesized[:, 1:], dist=2)[1]
    frame_count, distance = calculator.calculate_mcd_distance(reference, synthesized, path)
    return float(calculator.log_spec_dB_const * distance / frame_count)


def predict_mos(samples: Samples) -> tuple[float, float]:
    """Return DNSMOS overall and P.808 scores (1 to 5) of `samples`. These rate noise and distortion, not prosody."""
    from speechmos import dnsmos

    scores = dnsmos.run(samples.clip(-1, 1), SAMPLE_RATE)
    return float(scores["ovrl_mos"]), float(scores["p808_mos"])


def _create_mcd_calculator() -> Any:
    with warnings.catch_warnings(action="ignore"):  # its dependencies import a deprecated part of setuptools
        from pymcd.mcd import Calculate_MCD

    return Calculate_MCD("dtw")
