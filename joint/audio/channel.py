"""Simulation of recording channels: a measured room, a telephone line and a lossy codec."""

import math
from typing import Any

import av
import numpy as np
import soxr

from joint.audio.augment import compute_spectrum
from joint.audio.level import Samples
from joint.config import SAMPLE_RATE

_MAX_RESPONSE_SAMPLES, _DIRECT_SAMPLES = SAMPLE_RATE, 40
_FFT_SIZE_MULTIPLE = 8192
_DIRECT_TO_REVERBERANT_DB = (0.0, 15.0)
TELEPHONE_RATE, _MU = 8000, 255
_LOG_MU = math.log1p(_MU)  # a Python float keeps the samples in float32
_LOW_CUTOFF_HZ, _HIGH_CUTOFF_HZ = (80.0, 350.0), (3200.0, 3900.0)
# By FFmpeg encoder: its bit rates in kbit/s, and the options of its fastest mode.
_CODECS = {
    "libopus": ((6, 8, 12, 16), {"compression_level": "0"}),
    "libmp3lame": ((16, 24, 32), {"compression_level": "9"}),
    "aac": ((16, 24, 32), {"aac_coder": "fast"}),
}


def apply_room(samples: Samples, impulse_response: Samples, rng: np.random.Generator) -> Samples:
    """Convolve `samples` with `impulse_response` from its peak on, so without delay, at a random distance."""
    response = impulse_response[np.abs(impulse_response).argmax() :][:_MAX_RESPONSE_SAMPLES].copy()
    direct, tail = response[:_DIRECT_SAMPLES], response[_DIRECT_SAMPLES:]
    tail *= (
        np.linalg.norm(direct) / (np.linalg.norm(tail) + 1e-9) * 10 ** (-rng.uniform(*_DIRECT_TO_REVERBERANT_DB) / 20)
    )
    size = math.ceil((len(samples) + len(response)) / _FFT_SIZE_MULTIPLE) * _FFT_SIZE_MULTIPLE
    spectrum = compute_spectrum(samples, size) * compute_spectrum(response, size)
    return np.fft.irfft(spectrum)[: len(samples)].astype(np.float32)


def apply_telephone(samples: Samples, rng: np.random.Generator) -> Samples:
    """Pass `samples` through a random telephone band and 8-bit µ-law at 8 kHz. The length and rate stay."""
    narrow = soxr.resample(samples, SAMPLE_RATE, TELEPHONE_RATE)
    size = 1 << len(narrow).bit_length()
    hz = np.linspace(1, TELEPHONE_RATE / 2 + 1, size // 2 + 1, dtype=np.float32)
    gain = ((1 + (rng.uniform(*_LOW_CUTOFF_HZ) / hz) ** 6) * (1 + (hz / rng.uniform(*_HIGH_CUTOFF_HZ)) ** 24)) ** -0.5
    narrow = np.fft.irfft(compute_spectrum(narrow, size) * gain)[: len(narrow)]
    full_scale = np.abs(narrow).max() * rng.uniform(1, 8) + 1e-9
    codes = np.rint(np.log1p(_MU * np.abs(narrow) / full_scale) / _LOG_MU * 127)
    narrow = np.sign(narrow) * np.expm1(codes / 127 * _LOG_MU) / _MU * full_scale
    wide = soxr.resample(narrow.astype(np.float32), TELEPHONE_RATE, SAMPLE_RATE)[: len(samples)]
    return np.pad(wide, (0, len(samples) - len(wide)))


def apply_codec(samples: Samples, rng: np.random.Generator) -> Samples:
    """Encode and decode `samples` with a random lossy codec. The length stays; the delay is under 5 ms."""
    name = str(rng.choice([*_CODECS]))
    kilobit_rates, options = _CODECS[name]
    encoder: Any = av.CodecContext.create(name, "w")
    encoder.sample_rate, encoder.layout, encoder.bit_rate = SAMPLE_RATE, "mono", 1000 * int(rng.choice(kilobit_rates))
    encoder.format = next(format for format in encoder.codec.audio_formats if format.name.startswith("flt"))
    encoder.options = dict(options)
    gain = 0.5 / (np.abs(samples).max() + 1e-9)
    frame = av.AudioFrame.from_ndarray((samples[None] * gain).astype(np.float32), "flt", "mono")
    frame.sample_rate = SAMPLE_RATE
    packets = encoder.encode(frame) + encoder.encode(None)
    decoder: Any = av.CodecContext.create(encoder.codec.canonical_name, "r")
    decoder.sample_rate, decoder.layout, decoder.extradata = SAMPLE_RATE, "mono", encoder.extradata
    frames = [frame for packet in (*packets, None) for frame in decoder.decode(packet)]
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    decoded = [part.to_ndarray()[0] for frame in (*frames, None) for part in resampler.resample(frame)]
    return np.resize(np.concatenate(decoded), len(samples)) / gain
