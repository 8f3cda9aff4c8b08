"""Crops for the speaker head: mostly voiced speech, each through its own simulated channel."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from joint.audio.level import Samples
from joint.config import HOP_LENGTH
from joint.config.channel import ChannelDataConfig
from joint.data.augmentation import ChannelAugmenter
from joint.data.batches import Batch
from joint.data.cache import Arrays
from joint.data.crops import CropBatches
from joint.data.examples import Example, ExampleLoader
from joint.data.utterance import Utterance, group_by_speaker


class SpeakerCropBatches(CropBatches):
    """`CropBatches` that avoid silence, in which only the channel identifies a speaker.

    An utterance that is shorter than the crop is continued with others of its speaker, and then repeated.
    """

    def __init__(
        self, utterances: Sequence[Utterance], loader: ExampleLoader, speaker_indices: Mapping[str, int], seed: int = 0
    ) -> None:
        super().__init__(utterances, loader, speaker_indices, seed)
        assert isinstance(self.data, ChannelDataConfig)
        self.apply_channel = ChannelAugmenter(self.data, self.add_noise)
        self.utterances_by_speaker = group_by_speaker(utterances)

    def iterate_classes(self) -> Iterator[Batch]:
        """Yield batches without augmentation that hold one crop of each speaker at each of `data.speeds`."""
        rng, speed_indices = np.random.default_rng(self.seed), range(len(self.data.speeds))
        groups = self.utterances_by_speaker.values()
        examples = filter(None, (next(filter(None, map(self.loader.load, group)), None) for group in groups))
        classes = ((example, speed_index) for example in examples for speed_index in speed_indices)
        for pairs in batched(classes, self.batch_size):
            crops = [self._crop(example, speed_index, rng) for example, speed_index in pairs]
            yield self._collate([example for example, _ in pairs], crops, [crop["clean_waveform"] for crop in crops])

    def _augment(self, waveform: Samples, rng: np.random.Generator) -> Samples:
        return self.apply_channel(waveform, rng)

    def _crop(self, example: Example, speed_index: int, rng: np.random.Generator) -> Arrays:
        frame_count = self.frame_count * self.data.speeds[speed_index]
        if len(example.f0) < frame_count:
            example = self._extend(example, frame_count, rng)
        return super()._crop(example, speed_index, rng)

    def _extend(self, example: Example, frame_count: float, rng: np.random.Generator) -> Example:
        """Append random utterances of the same speaker to `example`, until it has `frame_count` frames."""
        group, parts = self.utterances_by_speaker[example.utterance.speaker], [example]
        others = (group[index] for index in rng.permutation(len(group)) if group[index] is not example.utterance)
        for part in filter(None, map(self.loader.load, others)):
            parts.append(part)
            if sum(len(part.f0) for part in parts) >= frame_count:
                break
        waveform = np.concatenate([part.waveform[: len(part.f0) * HOP_LENGTH] for part in parts])
        return example._replace(waveform=waveform, f0=np.concatenate([part.f0 for part in parts]))

    def _draw_start(self, f0: NDArray[np.float32], frame_count: int, rng: np.random.Generator) -> int:
        """Draw in proportion to the fourth power of the crop's voiced frame count."""
        totals = np.cumsum(np.append(0, f0 > 0))
        weights = (totals[frame_count:] - totals[:-frame_count] + 1.0) ** 4
        return int(rng.choice(len(weights), p=weights / weights.sum()))
