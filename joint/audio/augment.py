"""Waveform augmentation: reverberation, equalization, additive noise, dynamics and speed perturbation."""

import numpy as np
import soxr

from joint.audio.level import Samples, compute_active_rms, compute_block_power, normalize_level
from joint.config import SAMPLE_RATE

_KNOTS_HZ = np.array([0, 100, 200, 350, 600, 1000, 1600, 2400, 3400, 4600, 6000, 7000, 8000])
_TILT = np.linspace(-1, 1, len(_KNOTS_HZ))


def augment_waveform(samples: Samples, probability: float, rng: np.random.Generator) -> Samples:
    """Apply reverberation, equalization, noise and compression, each with `probability`, at unchanged power."""
    reverberate, equalize, add_noise, compress = is_applied = rng.random(4) < probability
    if not is_applied.any():
        return samples
    spectrum = compute_spectrum(samples)
    if reverberate:
        spectrum *= compute_spectrum(_sample_impulse_response(rng), len(samples))
    if add_noise:
        noise = _sample_noise_spectrum(len(spectrum), rng)
        energy_ratio = _compute_energy(spectrum) / _compute_energy(noise)
        spectrum += noise * (energy_ratio * 10 ** (-rng.uniform(10, 40) / 10)) ** 0.5
    if equalize:
        spectrum *= _interpolate_gains(_sample_equalizer(rng), len(spectrum))
    augmented = np.fft.irfft(spectrum, len(samples)).astype(np.float32)
    if compress:  # a negative exponent is a compressor, and a positive one a noise gate
        level = np.convolve(compute_block_power(augmented), np.hanning(7), "same")
        gain = np.minimum(level / (level.mean() + 1e-12) + 1e-3, 1) ** rng.uniform(-0.12, 0.25)
        augmented *= np.interp(np.linspace(-0.5, len(gain) - 0.5, len(augmented)), np.arange(len(gain)), gain)
    return augmented * (_compute_energy(samples) / _compute_energy(augmented)) ** 0.5


def compute_spectrum(samples: Samples, fft_size: int | None = None) -> np.ndarray:
    """Return `np.fft.rfft(samples, fft_size)` in under half the time: without a `norm`, NumPy computes in float64."""
    return np.fft.rfft(samples, fft_size, norm="forward") * (fft_size or len(samples))


def generate_colored_noise(length: int, rng: np.random.Generator) -> Samples:
    """Return `length` samples of noise with a random spectral envelope and an arbitrary level."""
    fft_size = 1 << length.bit_length()  # other sizes can be far slower
    return np.fft.irfft(_sample_noise_spectrum(fft_size // 2 + 1, rng))[:length].astype(np.float32)


def mix_at_snr(speech: Samples, noise: Samples, snr: float) -> Samples:
    """Add `noise` at `snr` dB below the active level of `speech`, both [samples], and normalize the level."""
    gain = compute_active_rms(speech) / (noise.std() + 1e-6) * 10 ** (-snr / 20)
    return normalize_level(speech + np.float32(gain) * noise)


def change_speed(samples: Samples, speed: float) -> Samples:
    """Resample `samples` to play `speed` times as fast, which also scales the pitch."""
    return soxr.resample(samples, round(SAMPLE_RATE * speed), SAMPLE_RATE, "MQ")


def _sample_noise_spectrum(bin_count: int, rng: np.random.Generator) -> np.ndarray:
    gains_db = rng.normal(0, 4, len(_KNOTS_HZ)) - rng.uniform(0, 20) * _TILT
    return rng.standard_normal(2 * bin_count, np.float32).view(np.complex64) * _interpolate_gains(gains_db, bin_count)


def _compute_energy(values: np.ndarray) -> float:
    return float(np.vdot(values, values).real) + 1e-12


def _interpolate_gains(gains_db: np.ndarray, bin_count: int) -> Samples:
    return np.interp(np.linspace(0, SAMPLE_RATE / 2, bin_count), _KNOTS_HZ, 10 ** (gains_db / 20)).astype(np.float32)


def _sample_equalizer(rng: np.random.Generator) -> np.ndarray:
    """Gains in dB at `_KNOTS_HZ`: ripple, spectral tilt, and random low- and high-frequency roll-off."""
    gains_db = rng.normal(0, 3, len(_KNOTS_HZ)) + rng.normal(0, 5) * _TILT
    gains_db[:3] -= rng.exponential(4) * np.array([3, 1.5, 0.5])
    gains_db[-3:] -= rng.exponential(3) * np.array([0.5, 1.5, 3])
    return gains_db


def _sample_impulse_response(rng: np.random.Generator) -> Samples:
    """A direct impulse and an exponentially decaying noise tail, with an RT60 of 0.05 to 0.5 s."""
    length = int(rng.uniform(0.05, 0.5) * SAMPLE_RATE)
    response = rng.standard_normal(length, np.float32) * np.logspace(0, -3, length, dtype=np.float32)
    response *= 10 ** (-rng.uniform(3, 20) / 20) / np.linalg.norm(response)
    response[0] = 1
    return response
