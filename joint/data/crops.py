"""Batches of fixed-length random crops, for the speaker head and the vocoders."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from joint.audio.augment import augment_waveform, change_speed
from joint.audio.level import Samples
from joint.audio.pitch import interpolate_unvoiced
from joint.config import FRAME_RATE, HOP_LENGTH
from joint.data.batches import Batch
from joint.data.cache import Arrays
from joint.data.examples import NO_USABLE_UTTERANCE, Example, ExampleLoader
from joint.data.noise import NoiseAugmenter
from joint.data.utterance import Utterance, sum_speaker_durations
from joint.errors import JointError

_MAX_DRAWS_PER_CROP = 50  # allows for utterances that fail to load


class CropBatches:
    """Random crops of `data.crop_seconds` from `utterances`. A batch depends only on its index and `seed`.

    Keys: `waveform` (augmented) and `clean_waveform` [batch, samples]; `f0` and its interpolated `contour` [batch,
    frames]; `speakers` and `sample_lengths` [batch]; and the list `utterances`. At `data.speeds[k]`, speaker index
    s becomes s + k * len(speaker_indices). If set, `load_frame_features` returns further arrays [frames, ...] of an
    utterance, which are cropped with its audio.
    """

    def __init__(
        self, utterances: Sequence[Utterance], loader: ExampleLoader, speaker_indices: Mapping[str, int], seed: int = 0
    ) -> None:
        self.load_frame_features: Callable[[Utterance], Arrays] | None = None
        self.utterances, self.loader, self.speaker_indices, self.seed = utterances, loader, speaker_indices, seed
        self.add_noise = NoiseAugmenter(utterances, loader)
        data = self.data = loader.data
        self.frame_count = max(round(data.crop_seconds * FRAME_RATE), 1)
        self.batch_size = max(round(data.batch_seconds / data.crop_seconds), 1)
        seconds = sum_speaker_durations(utterances)
        weights = [u.duration / seconds[u.speaker] ** data.balance * data.repeat.get(u.speaker, 1) for u in utterances]
        self.cumulative_weights = np.cumsum(weights) / sum(weights)
        self.batches_per_epoch = math.ceil(sum(seconds.values()) / (data.crop_seconds * self.batch_size))

    def __getitem__(self, index: int) -> Batch:
        rng = np.random.default_rng([self.seed, index])
        rows = np.searchsorted(self.cumulative_weights[:-1], rng.random(self.batch_size * _MAX_DRAWS_PER_CROP))
        usable = filter(None, (self.loader.load(self.utterances[row]) for row in rows))
        examples = list(islice(usable, self.batch_size))
        if not (crops := [self._crop(example, int(rng.integers(len(self.data.speeds))), rng) for example in examples]):
            raise JointError(NO_USABLE_UTTERANCE)
        return self._collate(examples, crops, [self._augment(crop["clean_waveform"], rng) for crop in crops])

    def _collate(self, examples: Sequence[Example], crops: Sequence[Arrays], waveforms: Sequence[Samples]) -> Batch:
        return {name: torch.from_numpy(np.stack([crop[name] for crop in crops])) for name in crops[0]} | {
            "waveform": torch.from_numpy(np.stack(waveforms)),
            "utterances": [example.utterance for example in examples],
            "sample_lengths": torch.full((len(crops),), self.frame_count * HOP_LENGTH),
        }

    def _augment(self, waveform: Samples, rng: np.random.Generator) -> Samples:
        return self.add_noise(augment_waveform(waveform, self.data.augment, rng), rng)

    def _draw_start(self, f0: NDArray[np.float32], frame_count: int, rng: np.random.Generator) -> int:
        """Return the first of `frame_count` frames within `f0` [frames]."""
        return int(rng.integers(len(f0) - frame_count + 1))

    def _crop(self, example: Example, speed_index: int, rng: np.random.Generator) -> Arrays:
        speed = self.data.speeds[speed_index]
        source_frames = min(math.ceil(self.frame_count * speed), len(example.f0))
        start = self._draw_start(example.f0, source_frames, rng)
        waveform = example.waveform[start * HOP_LENGTH : (start + source_frames) * HOP_LENGTH]
        waveform = np.resize(waveform if speed == 1 else change_speed(waveform, speed), self.frame_count * HOP_LENGTH)
        frame_indices = start + np.minimum((np.arange(self.frame_count) + 0.5) * speed, source_frames - 1).astype(int)
        speaker = self.speaker_indices.get(example.utterance.speaker, 0) + speed_index * len(self.speaker_indices)
        crop = {
            "clean_waveform": waveform,
            "f0": example.f0[frame_indices] * speed,
            "contour": interpolate_unvoiced(example.f0)[frame_indices] * speed,
            "speakers": np.array(speaker),
        }
        features = self.load_frame_features(example.utterance) if self.load_frame_features else {}
        return crop | {name: array[frame_indices] for name, array in features.items()}
