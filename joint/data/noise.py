"""Additive noise augmentation."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from joint.audio.augment import generate_colored_noise, mix_at_snr
from joint.audio.discovery import find_audio_files
from joint.audio.io import read_audio, read_duration
from joint.audio.level import Samples
from joint.config import SAMPLE_RATE
from joint.data.examples import ExampleLoader
from joint.data.utterance import Utterance

_BABBLE_TALKER_RANGE = (3, 8)  # the upper bound is exclusive
_MAX_CACHED_SECONDS = 10

_read_cached = lru_cache(1024)(read_audio)


class NoiseRecordings:
    """The recording `path`, or those in the directory `path`."""

    def __init__(self, path: Path) -> None:
        self.files = find_audio_files(path) if path.is_dir() else [path]
        self.durations = np.array([read_duration(file) for file in self.files])

    def crop_noise(self, sample_count: int, rng: np.random.Generator) -> Samples:
        """Return `sample_count` samples from a random position. A shorter recording is repeated."""
        index = rng.choice(len(self.files), p=self.durations / self.durations.sum())
        file, seconds = self.files[index], sample_count / SAMPLE_RATE
        start = rng.uniform(0, max(self.durations[index] - seconds, 0))
        if self.durations[index] > _MAX_CACHED_SECONDS:
            return np.resize(read_audio(file, start, start + seconds), sample_count)
        return np.resize(_read_cached(file)[int(start * SAMPLE_RATE) :], sample_count)


class NoiseAugmenter:
    """Adds noise from the files in `data.noise_from`, or else coloured noise or babble mixed from `utterances`."""

    def __init__(self, utterances: Sequence[Utterance], loader: ExampleLoader) -> None:
        self.utterances, self.loader, self.data = utterances, loader, loader.data
        self.recordings = NoiseRecordings(Path(self.data.noise_from)) if self.data.noise_from else None

    def __call__(self, waveform: Samples, rng: np.random.Generator) -> Samples:
        """With probability `data.noise`, mix noise into `waveform` [samples] at an SNR in `data.snr` dB.

        A mixture is level-normalised. Otherwise the result is `waveform` itself.
        """
        if not self.data.noise or rng.random() >= self.data.noise:
            return waveform
        if self.recordings:
            noise = self.recordings.crop_noise(len(waveform), rng)
        else:
            noise = (generate_colored_noise if rng.random() < 0.5 else self._mix_babble)(len(waveform), rng)
        return mix_at_snr(waveform, noise, rng.uniform(*self.data.snr))

    def _mix_babble(self, sample_count: int, rng: np.random.Generator) -> Samples:
        babble = np.zeros(sample_count, np.float32)
        for index in rng.integers(len(self.utterances), size=rng.integers(*_BABBLE_TALKER_RANGE)):
            if example := self.loader.load(self.utterances[index]):
                babble += np.resize(np.roll(example.waveform, rng.integers(len(example.waveform))), sample_count)
        return babble
