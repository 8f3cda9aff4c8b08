"""Pitch tracking: windowed autocorrelation with a Viterbi path through its peaks (Boersma, 1993)."""

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from joint.audio.level import Samples, compute_percentile
from joint.config import HOP_LENGTH, SAMPLE_RATE

F0_MIN_HZ, F0_MAX_HZ = 60.0, 600.0

_ANALYSIS_RATE_HZ = 8000
_ANALYSIS_HOP_LENGTH = HOP_LENGTH * _ANALYSIS_RATE_HZ // SAMPLE_RATE
_WINDOW_LENGTH = 300  # over two periods of the lowest F0; a longer window misses fast glides
_FFT_SIZE = 480
_CANDIDATE_COUNT = 5
_VOICING_THRESHOLD = 0.25  # low, since a missed frame is synthesized as a whisper
_SILENCE_THRESHOLD = 0.02
_OCTAVE_COST = 0.04
_OCTAVE_JUMP_COST = 0.35
_VOICING_TRANSITION_COST = 0.1
_DEVIATION_COST, _DEVIATION_TOLERANCE_OCTAVES = 0.5, 0.4
_MIN_CONFIDENT_STRENGTH = 0.5  # the minimum strength at which a frame contributes to the local mean F0
_SMOOTHING_KERNEL = np.exp(-np.abs(np.arange(-100, 101)) / 10)


def track_pitch(samples: Samples) -> Samples:
    """Return F0 in Hz [len(samples) // 320] of 16 kHz `samples`, with 0 in unvoiced frames."""
    frame_count = len(samples) // HOP_LENGTH
    if not frame_count:
        return np.zeros(0, np.float32)
    f0, strength = _find_candidates(soxr.resample(samples, SAMPLE_RATE, _ANALYSIS_RATE_HZ), frame_count)
    return f0[np.arange(frame_count), _search_viterbi_path(f0, strength)].astype(np.float32)


def interpolate_unvoiced(f0: Samples) -> Samples:
    """Return `f0` [frames], in Hz, with its zeros filled by linear interpolation of log F0."""
    voiced = np.flatnonzero(f0)
    if not len(voiced):
        return np.full_like(f0, 150.0)
    return np.exp(np.interp(np.arange(len(f0)), voiced, np.log(f0[voiced]))).astype(np.float32)


def _compute_autocorrelation(windows: Samples, lag_count: int) -> Samples:
    spectrum = np.fft.rfft(windows, _FFT_SIZE)
    correlation = np.fft.irfft(spectrum.real**2 + spectrum.imag**2, _FFT_SIZE)
    return np.asarray(correlation[..., :lag_count] / (correlation[..., :1] + 1e-12))


def _find_candidates(samples: Samples, frame_count: int) -> tuple[Samples, Samples]:
    """Return F0 and strength, both [frames, candidates]. Column 0 is the unvoiced candidate."""
    padded = np.pad(samples, ((_WINDOW_LENGTH - _ANALYSIS_HOP_LENGTH) // 2, _WINDOW_LENGTH))
    windows = sliding_window_view(padded, _WINDOW_LENGTH)[::_ANALYSIS_HOP_LENGTH][:frame_count]
    hann_window = np.hanning(_WINDOW_LENGTH).astype(np.float32)
    windows = (windows - windows.mean(1, keepdims=True)) * hann_window
    min_lag, max_lag = int(_ANALYSIS_RATE_HZ / F0_MAX_HZ), int(_ANALYSIS_RATE_HZ / F0_MIN_HZ)
    correlation = _compute_autocorrelation(windows, max_lag + 2) / _compute_autocorrelation(hann_window, max_lag + 2)

    before, center, after = correlation[:, min_lag - 1 : -2], correlation[:, min_lag:-1], correlation[:, min_lag + 1 :]
    is_peak = (center > before) & (center >= after)
    shift = np.where(is_peak, 0.5 * (before - after) / np.minimum(before - 2 * center + after, -1e-9), 0)
    f0 = _ANALYSIS_RATE_HZ / (np.arange(min_lag, max_lag + 1, dtype=np.float32) + shift)
    height = np.minimum(center - 0.25 * (before - after) * shift, 1.0)
    strength = np.where(is_peak, height - _OCTAVE_COST * np.log2(F0_MAX_HZ / f0), -10.0)
    peak: Samples = np.abs(windows).max(1, keepdims=True)
    loudness = peak / (compute_percentile(peak[:, 0], 98) + 1e-9)
    strength -= _DEVIATION_COST * _compute_deviation(np.log2(f0), strength, loudness[:, 0])
    best = np.argpartition(-strength, _CANDIDATE_COUNT, axis=1)[:, :_CANDIDATE_COUNT]

    unvoiced = _VOICING_THRESHOLD + np.maximum(0, 2 - loudness * (1 + _VOICING_THRESHOLD) / _SILENCE_THRESHOLD)
    return (
        np.hstack([np.zeros_like(peak), np.take_along_axis(f0, best, 1)]),
        np.hstack([unvoiced, np.take_along_axis(strength, best, 1)]),
    )


def _compute_deviation(octave: Samples, strength: Samples, loudness: Samples) -> Samples:
    """Return each candidate's distance from the local mean F0, in octaves beyond the tolerance, clipped to 1.

    At the edge of a vowel, a ringing formant is often more periodic than the voice.
    """
    best = np.arange(len(octave)), strength.argmax(1)
    weight = np.maximum(strength[best] - _MIN_CONFIDENT_STRENGTH, 0) ** 2 * loudness + 1e-12
    weighted_sum, weight_sum = (np.convolve(values, _SMOOTHING_KERNEL) for values in (weight * octave[best], weight))
    local_mean = (weighted_sum / weight_sum)[len(_SMOOTHING_KERNEL) // 2 :][: len(octave), None].astype(np.float32)
    return np.asarray((np.abs(octave - local_mean) - _DEVIATION_TOLERANCE_OCTAVES).clip(0, 1))


def _search_viterbi_path(f0: Samples, strength: Samples) -> list[int]:
    octave = np.log2(np.maximum(f0, 1.0))
    cost = _OCTAVE_JUMP_COST * np.abs(octave[1:, :, None] - octave[:-1, None, :])  # [step, to, from]
    cost[:, 0, 1:] = cost[:, 1:, 0] = _VOICING_TRANSITION_COST
    gains = strength[1:, :, None] - cost
    score = strength[0]
    for gain in gains:
        gain += score
        score = gain.max(1)
    path = [int(score.argmax())]
    for backpointers in gains.argmax(2)[::-1].tolist():
        path.append(backpointers[path[-1]])
    return path[::-1]
