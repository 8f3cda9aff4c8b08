"""The chain of augmentations that simulates a recording channel."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from joint.audio.augment import augment_waveform
from joint.audio.channel import apply_codec, apply_room, apply_telephone
from joint.audio.discovery import find_audio_files
from joint.audio.io import read_audio
from joint.audio.level import Samples, normalize_level
from joint.config.channel import ChannelDataConfig
from joint.errors import JointError

Augmenter = Callable[[Samples, np.random.Generator], Samples]

_read_response = lru_cache(512)(partial(read_audio, end=10.0))


class ChannelAugmenter:
    """Applies a room, `add_noise`, a microphone, a telephone line and a codec, with the probabilities in `data`."""

    def __init__(self, data: ChannelDataConfig, add_noise: Augmenter) -> None:
        self.data, self.add_noise = data, add_noise
        self.rooms = find_audio_files(Path(data.rooms_from)) if data.rooms_from else []
        if data.rooms and not self.rooms:
            raise JointError(f"data.rooms_from={data.rooms_from}: not a directory with audio files")

    def __call__(self, waveform: Samples, rng: np.random.Generator) -> Samples:
        """Return `waveform` [samples] through a random channel, level-normalized, with the same length."""
        data = self.data
        if rng.random() < data.rooms:
            waveform = apply_room(waveform, _read_response(self.rooms[rng.integers(len(self.rooms))]), rng)
        waveform = augment_waveform(self.add_noise(waveform, rng), data.augment, rng)
        if rng.random() < data.telephone:
            waveform = apply_telephone(waveform, rng)
        if rng.random() < data.codec:
            waveform = apply_codec(waveform, rng)
        return normalize_level(waveform.astype(np.float32))
