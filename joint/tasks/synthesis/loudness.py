"""Loudness normalization after ITU-R BS.1770, with a look-ahead peak limiter."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from joint.audio.level import SILENCE_RMS, Samples

TARGET_LUFS = -18.0
MAX_AMPLITUDE = 0.84  # -1.5 dBFS: headroom for peaks between samples and for lossy codecs
# The standard's two K-weighting biquads at 48 kHz, as (numerator, denominator).
_K_WEIGHTING_RATE_HZ = 48_000
_K_WEIGHTING_FILTERS = (
    ((1.53512485958697, -2.69169618940638, 1.19839281085285), (1.0, -1.69065929318241, 0.73248077421585)),
    ((1.0, -2.0, 1.0), (1.0, -1.99004745483398, 0.99007225036621)),
)
_OFFSET_DB, _RELATIVE_GATE_RATIO = -0.691, 0.1
_STEPS_PER_SECOND, _STEPS_PER_BLOCK = 10, 4  # gating blocks of 400 ms that overlap by 75%
_LIMITER_BLOCK_SECONDS, _LIMITER_WINDOW_BLOCKS = 0.005, 5
_MAX_PASS_COUNT, _TOLERANCE_DB = 3, 0.25  # a further pass makes up for the loudness that the limiter removed


def normalize_loudness(samples: Samples, sample_rate: int) -> Samples:
    """Return `samples` without DC offset, at `TARGET_LUFS` and within `MAX_AMPLITUDE`. Silence becomes zeros."""
    centered = samples - samples.mean()
    if (power := _measure_gated_power(centered, sample_rate)) < SILENCE_RMS**2:
        return np.zeros_like(samples)
    gain, target_power = 1.0, 10 ** ((TARGET_LUFS - _OFFSET_DB) / 10)
    for _ in range(_MAX_PASS_COUNT):
        gain *= (target_power / power) ** 0.5
        limited = limit_peaks(scaled := centered * np.float32(gain), sample_rate)
        if limited is scaled:
            break
        if (power := _measure_gated_power(limited, sample_rate)) > target_power * 10 ** (-_TOLERANCE_DB / 10):
            break
    return limited


def limit_peaks(samples: Samples, sample_rate: int) -> Samples:
    """Return `samples` with a smooth gain reduction around each peak above `MAX_AMPLITUDE`."""
    magnitudes = np.abs(samples)
    if magnitudes.max() <= MAX_AMPLITUDE:
        return samples
    block_length = int(_LIMITER_BLOCK_SECONDS * sample_rate)
    peaks = np.maximum.reduceat(magnitudes, np.arange(0, len(samples), block_length))
    gains = np.pad(MAX_AMPLITUDE / peaks.clip(min=MAX_AMPLITUDE), _LIMITER_WINDOW_BLOCKS, "edge")
    # The gain at a block boundary is a mean of minima that each include both adjacent blocks.
    minima = sliding_window_view(gains, _LIMITER_WINDOW_BLOCKS + 1).min(1)
    boundary_gains = sliding_window_view(minima, _LIMITER_WINDOW_BLOCKS).mean(1)
    ramp = np.arange(block_length, dtype=np.float32) / block_length
    envelope = boundary_gains[:-1, None] + np.diff(boundary_gains)[:, None] * ramp
    return np.asarray(samples * envelope.ravel()[: len(samples)])


def _measure_gated_power(samples: Samples, sample_rate: int) -> float:
    """Return the K-weighted mean square of the blocks above the relative gate, from their spectra.

    The absolute gate is omitted, since the level before normalization is arbitrary.
    """
    step_length = sample_rate // _STEPS_PER_SECOND
    steps = np.pad(samples, (0, -len(samples) % step_length)).reshape(-1, step_length)
    step_powers = np.abs(np.fft.rfft(steps, norm="forward")) ** 2 @ _compute_bin_weights(step_length, sample_rate)
    powers = sliding_window_view(step_powers, min(_STEPS_PER_BLOCK, len(steps))).mean(1)
    return float(powers[powers >= _RELATIVE_GATE_RATIO * powers.mean()].mean())


@lru_cache(maxsize=8)
def _compute_bin_weights(fft_size: int, sample_rate: int) -> Samples:
    """Return the power response of K-weighting at each bin, doubled for the negative frequencies."""
    z = np.exp(2j * np.pi * np.fft.rfftfreq(fft_size, 1 / sample_rate) / _K_WEIGHTING_RATE_HZ)
    responses = [np.polyval(zeros, z) / np.polyval(poles, z) for zeros, poles in _K_WEIGHTING_FILTERS]
    return np.asarray(2 * np.abs(np.prod(responses, 0)) ** 2, np.float32)
