"""Shared embedding to waveform: the stages that TTS and voice conversion have in common."""

from numbers import Integral

import numpy as np

from joint.audio.pitch import F0_MAX_HZ, F0_MIN_HZ
from joint.errors import JointError
from joint.runtime.protocol import BoolArray, FloatArray, Runtime
from joint.runtime.voice import Voice
from joint.tasks.synthesis.loudness import normalize_loudness

MAX_SEMITONES = 12
MIN_OUTPUT_RATE_HZ, MAX_OUTPUT_RATE_HZ = 8_000, 48_000
_MAX_LOG_F0_SCALE = 1.5
_FADE_SECONDS = 0.005


def check_pitch_shift(semitones: float) -> None:
    """Raise `JointError` if `semitones` is NaN or exceeds `MAX_SEMITONES` in magnitude."""
    if not abs(semitones) <= MAX_SEMITONES:
        raise JointError(f"pitch must be between -{MAX_SEMITONES} and {MAX_SEMITONES} semitones, not {semitones:g}")


def check_output_rate(sample_rate: object) -> None:
    """Raise `JointError` unless `sample_rate` is a supported whole number of Hz."""
    if not (isinstance(sample_rate, Integral) and MIN_OUTPUT_RATE_HZ <= int(sample_rate) <= MAX_OUTPUT_RATE_HZ):
        limits = f"{MIN_OUTPUT_RATE_HZ} to {MAX_OUTPUT_RATE_HZ} Hz"
        raise JointError(f"sample_rate must be an integer from {limits}, not {sample_rate!r}")


def render_waveform(
    runtime: Runtime, z: FloatArray, voice: Voice, f0: FloatArray, voiced: BoolArray, semitones: float, sample_rate: int
) -> FloatArray:
    """Synthesize a waveform [samples] from `z` [frames, dim], continuous `f0` [frames] in Hz and `voiced` [frames]."""
    f0 = adapt_f0(f0, voiced, voice, semitones)
    samples = vocode_mel(runtime, runtime.decode_mel(z, voice, f0 * voiced), f0, voiced, sample_rate)
    return fade_edges(samples, sample_rate)


def adapt_f0(
    f0: FloatArray, voiced: BoolArray, voice: Voice, semitones: FloatArray | float, range_scale: FloatArray | float = 1
) -> FloatArray:
    """Map log F0 to the mean and deviation of `voice`: a source speaker's differ, and predictions are oversmoothed.

    The mean is then shifted by `semitones`, and the deviation multiplied by `range_scale`. Both may be [frames].
    """
    log_f0 = np.log(f0)
    voiced_log_f0 = log_f0[voiced] if voiced.any() else log_f0
    mean = voiced_log_f0.mean()
    std = np.abs(voiced_log_f0 - mean).mean() * (np.pi / 2) ** 0.5  # from the mean absolute deviation
    deviation = (log_f0 - mean) * min(voice.log_f0_std / (std + 1e-6), _MAX_LOG_F0_SCALE) * range_scale
    return np.asarray(np.exp(voice.log_f0_mean + deviation) * 2 ** (semitones / 12)).clip(F0_MIN_HZ, F0_MAX_HZ)


def vocode_mel(runtime: Runtime, mel: FloatArray, f0: FloatArray, voiced: BoolArray, sample_rate: int) -> FloatArray:
    """Return the waveform [samples] of `mel` [frames, bins] at `sample_rate` Hz, at the target loudness."""
    return normalize_loudness(runtime.run_vocoder(mel, f0, voiced, sample_rate), sample_rate)


def fade_edges(samples: FloatArray, sample_rate: int) -> FloatArray:
    """Fade both ends of `samples` in place, so that concatenation causes no click, and return them."""
    ramp = np.linspace(0, 1, min(round(_FADE_SECONDS * sample_rate), len(samples)), dtype=np.float32)
    samples[: len(ramp)] *= ramp
    samples[len(samples) - len(ramp) :] *= ramp[::-1]
    return samples
