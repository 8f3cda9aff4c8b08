"""The noise excitation of the source-filter vocoder."""

from functools import cache

import numpy as np

from joint.audio.level import Samples

NOISE_PERIOD_SAMPLES = 2**15
_WINDOW_LENGTHS, _ITERATION_COUNT = (1024, 512, 256), 3


def generate_noise_excitation(length: int, start: int = 0) -> Samples:
    """Return `length` samples, from offset `start`, of periodic unit-variance noise with nearly flat STFT magnitudes.

    A mel spectrogram already contains the random spectral peaks of the recorded noise. Gaussian noise would add
    more, which makes breath and background noise uneven.
    """
    return np.resize(np.roll(_generate_period(), -start), length)


@cache
def _generate_period() -> Samples:
    noise = np.random.default_rng(0).standard_normal(NOISE_PERIOD_SAMPLES, np.float32)
    for length in _WINDOW_LENGTHS * _ITERATION_COUNT:
        offsets = range(0, length, length // 4)
        noise = np.sum([np.roll(_whiten_blocks(np.roll(noise, -offset), length), offset) for offset in offsets], 0)
    return np.asarray(noise / noise.std())


def _whiten_blocks(noise: Samples, window_length: int) -> Samples:
    """Set the magnitude spectrum of each windowed block to 1, and keep its phase."""
    window = np.hanning(window_length).astype(np.float32)
    spectra = np.fft.rfft(noise.reshape(-1, window_length) * window, norm="forward")  # twice as fast as unscaled
    return np.asarray((np.fft.irfft(spectra / np.abs(spectra)) * window).ravel())
