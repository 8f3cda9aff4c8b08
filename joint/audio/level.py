"""Level normalization that is independent of gain, DC offset and the proportion of silence."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

SPEECH_RMS = 0.07
SILENCE_RMS = 1e-6
_BLOCK_SAMPLES = 320


def compute_block_power(samples: Samples) -> Samples:
    """Return the mean power [blocks] of the complete 320-sample blocks of `samples`."""
    blocks = samples[: len(samples) // _BLOCK_SAMPLES * _BLOCK_SAMPLES].reshape(-1, _BLOCK_SAMPLES)
    return np.asarray(np.einsum("ij,ij->i", blocks, blocks) / _BLOCK_SAMPLES)


def compute_percentile(values: Samples, percent: float) -> float:
    """Return `np.percentile(values, percent)`, without its lazy import, which takes longer than a short job."""
    return float(np.interp(percent / 100 * (len(values) - 1), np.arange(len(values)), np.sort(values)))


def select_active_powers(samples: Samples) -> Samples:
    """Return the powers of the active blocks of `samples`: those at most 15 dB below the mean power."""
    power = compute_block_power(samples)
    return power[power >= power.mean() * 10**-1.5] if len(power) else power


def compute_active_rms(samples: Samples) -> float:
    """Return the RMS of the active blocks of `samples`."""
    power = select_active_powers(samples)
    return float(np.sqrt(power.mean())) if len(power) else 0.0


def normalize_level(samples: Samples) -> Samples:
    """Return `samples` without DC offset, scaled to an active RMS of `SPEECH_RMS`. Silence becomes zeros."""
    centered = samples - (samples.mean() if len(samples) else 0)
    rms = compute_active_rms(centered)
    centered *= np.float32(SPEECH_RMS / rms if rms > SILENCE_RMS else 0.0)
    return centered
