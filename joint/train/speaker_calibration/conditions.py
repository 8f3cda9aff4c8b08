"""Simulated recording conditions: random durations, rooms, noise, equalization and telephone lines."""

import zlib
from pathlib import Path

import numpy as np
import soxr
from msgspec.structs import replace

from joint.audio.augment import mix_at_snr
from joint.audio.channel import TELEPHONE_RATE
from joint.audio.level import Samples, compute_block_power, normalize_level
from joint.config import HOP_LENGTH, SAMPLE_RATE
from joint.config.channel import ChannelDataConfig
from joint.data.augmentation import ChannelAugmenter
from joint.data.noise import NoiseRecordings

ORIGINAL = "original"  # the condition of a recording as it is
_CROP_SECONDS = (0.8, 8.0)  # log-uniform
_ROOM_PROBABILITY, _NOISE_PROBABILITY, _AUGMENT_PROBABILITY = 0.3, 0.3, 0.4
_RESAMPLING_PROBABILITY = 0.4  # to 8 kHz with no other change, as in a call over the internet
_SNR_DB = (5.0, 25.0)


class ConditionSimulator:
    """Adds the recordings in the directories `noise_from` and `rooms_from`, if given, to synthetic noise and rooms."""

    def __init__(self, noise_from: Path | None, rooms_from: Path | None) -> None:
        self._noise = NoiseRecordings(noise_from) if noise_from else None
        channel = ChannelDataConfig(augment=_AUGMENT_PROBABILITY)
        if rooms_from:
            channel = replace(channel, rooms=_ROOM_PROBABILITY, rooms_from=str(rooms_from))
        self._degrade = ChannelAugmenter(channel, self._add_noise)
        self._degrade_by_telephone = ChannelAugmenter(replace(channel, telephone=1.0), self._add_noise)

    def simulate_conditions(self, samples: Samples, seed: str) -> dict[str, Samples]:
        """Return versions of the level-normalized `samples` by the name of their condition, as `seed` determines."""
        rng = np.random.default_rng(zlib.crc32(seed.encode()))
        conditions = {
            ORIGINAL: samples,
            "degraded": self._degrade(_crop_speech(samples, rng), rng),
            "telephone": self._degrade_by_telephone(_crop_speech(samples, rng), rng),
        }
        if rng.random() < _RESAMPLING_PROBABILITY:
            narrow = soxr.resample(samples, SAMPLE_RATE, TELEPHONE_RATE)
            conditions["resampled"] = normalize_level(soxr.resample(narrow, TELEPHONE_RATE, SAMPLE_RATE))
        return conditions

    def _add_noise(self, samples: Samples, rng: np.random.Generator) -> Samples:
        if not self._noise or rng.random() >= _NOISE_PROBABILITY:
            return samples
        return mix_at_snr(samples, self._noise.crop_noise(len(samples), rng), rng.uniform(*_SNR_DB))


def _crop_speech(samples: Samples, rng: np.random.Generator) -> Samples:
    """Return a crop of random duration around a frame that is drawn in proportion to its amplitude."""
    length = min(round(np.exp(rng.uniform(*np.log(_CROP_SECONDS))) * SAMPLE_RATE), len(samples))
    amplitudes = np.sqrt(compute_block_power(samples), dtype=np.float64)
    center = rng.choice(len(amplitudes), p=amplitudes / amplitudes.sum()) * HOP_LENGTH
    start = np.clip(center - length // 2, 0, len(samples) - length)
    return samples[start : start + length]
