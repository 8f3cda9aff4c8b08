"""Batches and validation for the tasks that train on crops of untranscribed audio."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from torch import nn

from joint.config import RunConfig
from joint.data.batches import Batch
from joint.data.crops import CropBatches
from joint.data.examples import ExampleLoader
from joint.data.features import open_audio_cache
from joint.data.utterance import Utterance
from joint.train.speaker_names import check_data_speakers

VALIDATION_BATCH_COUNT = 8


def build_crop_batches(
    config: RunConfig, train: Sequence[Utterance], valid: Sequence[Utterance]
) -> tuple[CropBatches, CropBatches]:
    """Return crops of `train` without its held-out speakers, and crops of `valid` without augmentation."""
    audio_cache, data = open_audio_cache(Path(config.data.cache)), config.data
    check_data_speakers(data, train)
    train_loader = ExampleLoader(audio_cache, data)
    valid_loader = ExampleLoader(audio_cache, data.without_augmentation())
    train = [utterance for utterance in train if utterance.speaker not in data.hold_out]
    return (
        CropBatches(train_loader.filter_usable("train", train), train_loader, {}, config.train.seed),
        CropBatches(valid_loader.filter_usable("valid", valid), valid_loader, {}),
    )


def compute_mean_losses(objective: nn.Module, batches: Iterable[Batch], step: int) -> dict[str, float]:
    """Return the losses of `objective` at `step`, averaged over `batches`."""
    losses = [objective(batch, step) for batch in batches]
    return {name: float(np.mean([batch_losses[name].item() for batch_losses in losses])) for name in losses[0]}
