"""The batches of a joint training run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from joint.config.joint_training import JointRunConfig
from joint.data.batches import Batch, BatchSource, UtteranceBatches
from joint.data.examples import ExampleLoader
from joint.data.features import open_audio_cache
from joint.data.speaker_crops import SpeakerCropBatches
from joint.data.utterance import Utterance, sample_evenly, sample_per_speaker, sum_speaker_durations
from joint.errors import JointError
from joint.storage.model_directory import ModelInfo
from joint.train.speaker_names import check_data_speakers

_MAX_HELD_OUT_UTTERANCES, _MAX_SAMPLED_UTTERANCES = 40, 16  # per speaker
_SAMPLE_SIZE = 3000  # approximate number of utterances behind the whitening and the mean embeddings


class JointData:
    """`train`, `valid` and `held_out` batches, and two samples in which speakers have equal weight.

    `train_sample` has the training speakers, and `speaker_sample` also the held-out ones.
    """

    def __init__(
        self, config: JointRunConfig, info: ModelInfo, train: Sequence[Utterance], valid: Sequence[Utterance]
    ) -> None:
        data, seed = config.data, config.train.seed
        check_data_speakers(data, train, info.voices)
        check_extra_fields(config, [*train, *valid])
        held_out = sample_per_speaker([u for u in train if u.speaker in data.hold_out], _MAX_HELD_OUT_UTTERANCES)
        audio_cache = open_audio_cache(Path(data.cache))
        symbols = info if {"asr", "tts"} & set(info.config.tasks) else None
        loader = ExampleLoader(audio_cache, data, symbols, config.train.synthesis_only)
        unaugmented = replace(data.without_augmentation(), crop_seconds=0.0, repeat={})
        self._eval_loader = ExampleLoader(audio_cache, unaugmented, symbols, config.train.synthesis_only)
        train = loader.filter_usable("train", [u for u in train if u.speaker not in data.hold_out])
        held_out = held_out and self._eval_loader.filter_usable("held out", held_out)

        self.speaker_seconds = sum_speaker_durations(train)
        self.speaker_indices = {name: index for index, name in enumerate(self.speaker_seconds)}
        batch_class = SpeakerCropBatches if data.crop_seconds else UtteranceBatches
        self.train: BatchSource = batch_class(train, loader, self.speaker_indices, seed)
        self.valid = self.build_eval_batches(self._eval_loader.filter_usable("valid", valid))
        self.held_out = self.build_eval_batches(held_out) if held_out else None
        count = min(_SAMPLE_SIZE // len(self.speaker_indices) + 2, _MAX_SAMPLED_UTTERANCES)
        self.train_sample = self.build_eval_batches(sample_evenly(sample_per_speaker(train, count), _SAMPLE_SIZE))
        self.speaker_sample = self.build_eval_batches(sample_per_speaker([*train, *held_out], count))

    def iterate_classes(self) -> Iterator[Batch]:
        """Yield unaugmented batches of each training speaker. Crops cover the speed-perturbed classes too."""
        if isinstance(self.train, SpeakerCropBatches):
            return self.train.iterate_classes()
        return self.speaker_sample.iterate_epoch()

    def build_eval_batches(self, utterances: Sequence[Utterance]) -> UtteranceBatches:
        """Return batches of whole `utterances`, without augmentation."""
        return UtteranceBatches(utterances, self._eval_loader, self.speaker_indices)


def check_extra_fields(config: JointRunConfig, utterances: Sequence[Utterance]) -> None:
    """Refuse `utterances` that lack a manifest field which a head or loss of `config` reads."""
    for field in config.extra_fields:
        if missing := [u.id for u in utterances if u.extra.get(field) is None]:
            raise JointError(f"{len(missing)} utterances lack the manifest field {field!r}: {', '.join(missing[:5])}")
