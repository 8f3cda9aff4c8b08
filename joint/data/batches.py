"""Length-bucketed batches of whole utterances. A batch depends only on its index and the seed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from joint.audio.augment import change_speed
from joint.config import FRAME_RATE, HOP_LENGTH
from joint.data.examples import NO_USABLE_UTTERANCE, Example, ExampleLoader
from joint.data.noise import NoiseAugmenter
from joint.data.utterance import Utterance
from joint.errors import JointError

Batch = dict[str, Any]  # tensors, and the lists `utterances` and `augmented`

# Padding to these multiples limits the distinct shapes, so that compiled CPU kernels are reused.
_FRAME_MULTIPLE, _SYMBOL_MULTIPLE = 32, 16


class BatchSource(Protocol):
    """An infinite, deterministic sequence of batches."""

    batches_per_epoch: int

    def __getitem__(self, index: int) -> Batch: ...


class UtteranceBatches:
    """Padded batches of `utterances`, of at most `data.batch_seconds` unless one utterance is longer.

    Keys: `waveform` [batch, samples], `f0` [batch, frames], `characters`, `tokens` and `marks` [batch, symbols];
    `sample_lengths`, `character_lengths`, `token_lengths` and `speakers` [batch]; the lists `utterances` and
    `augmented`; and with `data.noise`, `noisy_waveform` beside the clean `waveform`. `speakers` holds
    `speaker_indices`, -1 for an unknown speaker, offset per speed as in `CropBatches`. Untranscribed utterances
    have batches of their own, with 0 symbols.
    """

    def __init__(
        self, utterances: Sequence[Utterance], loader: ExampleLoader, speaker_indices: Mapping[str, int], seed: int = 0
    ) -> None:
        data = loader.data
        self.utterances = [u for u in utterances for _ in range(data.repeat.get(u.speaker, 1))]
        self.loader, self.speaker_indices, self.seed = loader, speaker_indices, seed
        self.add_noise = NoiseAugmenter(utterances, loader)
        self.padded_lengths = np.array([round_up(u.frame_count + 1, _FRAME_MULTIPLE) for u in self.utterances])
        self.is_untranscribed = np.array([*map(loader.is_untranscribed, self.utterances)], bool)
        self.batch_starts, transcribed_count = [0], int((~self.is_untranscribed).sum())
        for position, length in enumerate(self.padded_lengths[self._sort_rows(0)].tolist()):
            count = position + 1 - self.batch_starts[-1]
            if count > 1 and (count * length > data.batch_seconds * FRAME_RATE or position == transcribed_count):
                self.batch_starts.append(position)
        self.batches_per_epoch = len(self.batch_starts)
        self._cached_epoch: tuple[int, list[NDArray[np.intp]]] = (-1, [])

    def get_utterances(self, index: int) -> list[Utterance]:
        """Return the utterances of batch `index`, without loading audio."""
        epoch, position = divmod(index, self.batches_per_epoch)
        if self._cached_epoch[0] != epoch:
            rng = np.random.default_rng([self.seed, epoch])
            groups = np.split(self._sort_rows(rng.random(len(self.utterances))), self.batch_starts[1:])
            self._cached_epoch = (epoch, [groups[group] for group in rng.permutation(len(groups))])
        return [self.utterances[row] for row in self._cached_epoch[1][position]]

    def iterate_epoch(self) -> Iterator[Batch]:
        """Yield the batches of the first epoch, except those without a usable example."""
        is_empty = True
        for examples in filter(None, map(self._load_examples, range(self.batches_per_epoch))):
            is_empty = False
            yield self._collate(examples, np.random.default_rng(0))
        if is_empty:
            raise JointError(NO_USABLE_UTTERANCE)

    def __getitem__(self, index: int) -> Batch:
        """Return batch `index`, or the next batch that has a usable example."""
        for examples in filter(None, map(self._load_examples, range(index, index + 2 * self.batches_per_epoch))):
            return self._collate(examples, np.random.default_rng([self.seed, index, 1]))
        raise JointError(NO_USABLE_UTTERANCE)

    def _sort_rows(self, tie_breakers: NDArray[np.float64] | float) -> NDArray[np.intp]:
        """Return the rows by length plus `tie_breakers` in [0, 1), with the untranscribed ones last."""
        return np.lexsort((self.padded_lengths + tie_breakers, self.is_untranscribed))

    def _load_examples(self, index: int) -> list[Example]:
        return list(filter(None, map(self.loader.load, self.get_utterances(index))))

    def _perturb_speed(self, example: Example, rng: np.random.Generator) -> tuple[Example, int]:
        """Return `example` at a random one of `data.speeds`, and its speaker index at that speed."""
        speeds, speaker = self.loader.data.speeds, self.speaker_indices.get(example.utterance.speaker, -1)
        speed = speeds[speed_index := int(rng.integers(len(speeds)))]
        if speed == 1 or len(example.f0) / speed <= max(len(example.tokens), len(example.characters)) + 1:
            return example, speaker
        waveform = change_speed(example.waveform, speed)
        frame_indices = ((np.arange(len(waveform) // HOP_LENGTH) + 0.5) * speed).astype(int)
        f0 = example.f0.take(frame_indices, mode="clip") * speed
        return example._replace(waveform=waveform, f0=f0), speaker + speed_index * len(self.speaker_indices)

    def _collate(self, originals: Sequence[Example], rng: np.random.Generator) -> Batch:
        examples, speakers = zip(*(self._perturb_speed(example, rng) for example in originals), strict=True)
        noisy_waveforms = [self.add_noise(example.waveform, rng) for example in examples]
        frame_count = round_up(max(len(example.f0) for example in examples) + 1, _FRAME_MULTIPLE)
        batch: Batch = {
            "utterances": [example.utterance for example in examples],
            "augmented": [row is not example.waveform for row, example in zip(noisy_waveforms, originals, strict=True)],
            "waveform": pad_rows([example.waveform for example in examples], frame_count * HOP_LENGTH),
            "sample_lengths": torch.tensor([len(example.waveform) for example in examples]),
            "f0": pad_rows([example.f0 for example in examples], frame_count),
            "speakers": torch.tensor(speakers),
        }
        if self.loader.data.noise:
            batch["noisy_waveform"] = pad_rows(noisy_waveforms, frame_count * HOP_LENGTH)
        for name in ("characters", "tokens"):
            rows = [np.array(getattr(example, name)) for example in examples]
            batch[name] = pad_rows(rows, round_up(max(map(len, rows)), _SYMBOL_MULTIPLE)).long()
            batch[f"{name[:-1]}_lengths"] = torch.tensor([len(row) for row in rows])
        batch["marks"] = pad_rows([np.array(example.marks) for example in examples], batch["tokens"].shape[1]).long()
        return batch


def round_up(size: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `size`."""
    return -(-size // multiple) * multiple


def pad_rows(rows: Sequence[NDArray[Any]], length: int) -> Tensor:
    """Stack `rows` as float32 [rows, `length`, ...], padded with zeros."""
    stacked = np.zeros((len(rows), length, *rows[0].shape[1:]), np.float32)
    for target, row in zip(stacked, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(stacked)
