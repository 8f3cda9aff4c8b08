"""Writing a run's weights, built-in voices, speaker table and thresholds as a model directory."""

import logging
from collections.abc import Collection
from pathlib import Path

import torch
from msgspec.structs import replace
from torch import Tensor

from joint.errors import JointError
from joint.models.weights import save_weights
from joint.storage import model_directory
from joint.storage.encoders import copy_encoders, list_encoder_directories
from joint.storage.model_directory import MODEL_WEIGHTS, VOICE_TABLE_KEY, ModelInfo, Thresholds, VectorTable
from joint.storage.speaker_calibration import SPEAKER_CALIBRATION_FILE, copy_calibration
from joint.train.joint.calibration import compute_speaker_means, fit_thresholds
from joint.train.joint.data import JointData
from joint.train.joint.objective import JointObjective
from joint.train.speaker_names import check_speaker_names

log = logging.getLogger(__name__)

_DEFAULT_VOICE_COUNT = 8


class ModelExporter:
    """Voices, centroids, thresholds and calibration of `init` are kept if `objective` cannot change its embeddings."""

    def __init__(self, objective: JointObjective, info: ModelInfo, data: JointData, init: Path | None) -> None:
        self.config, self.info, self.data, self.init = objective.config, info, data, init
        self.input_is_fixed = init is not None and _is_speaker_input_fixed(objective, init)
        self.embeddings_are_fixed = self.input_is_fixed and "speaker" in objective.frozen_modules
        voices, means = model_directory.read_tables(init, info) if init and self.input_is_fixed else ({}, {})
        had_voice_head = init is not None and model_directory.read_model_info(init).config.speaker.has_voice_head
        keeps_voices = info.config.speaker.has_voice_head if had_voice_head else self.embeddings_are_fixed
        self.inherited_voices = {name: torch.from_numpy(row) for name, row in voices.items() if keeps_voices}
        self.fixed_means = means if self.embeddings_are_fixed else {}
        self.keeps_adapters, keeps_default = _check_inherited_adapters(objective, info, init)
        self.info = info if keeps_default else replace(info, encoder=None)
        if init and not self.embeddings_are_fixed and (init / SPEAKER_CALIBRATION_FILE).exists():
            log.info("the speaker embeddings change, so run `joint speaker calibrate` on the trained model")
        self._check_voice_names()

    def export(self, objective: JointObjective, step: int, output_directory: Path) -> None:
        """Write the network of `objective`, trained for `step` steps, to `output_directory`."""
        thresholds, voices = self._get_thresholds(objective), self._build_voices(objective)
        if self.init:
            model_directory.copy_auxiliary_files(self.init, output_directory, include_ngram=False)
            if self.keeps_adapters:
                copy_encoders(self.init, output_directory)
            if self.embeddings_are_fixed:
                copy_calibration(self.init, output_directory)
        model_directory.write_speaker_table(output_directory, self._build_speaker_table(objective))
        tables = {VOICE_TABLE_KEY: torch.stack([*voices.values()])} if voices else {}
        save_weights(output_directory / MODEL_WEIGHTS, objective.network, tables)
        info = replace(self.info, voices=(*voices,), speakers=(), thresholds=thresholds)
        model_directory.write_info(output_directory, replace(info, steps=info.steps + step))

    def _get_thresholds(self, objective: JointObjective) -> Thresholds | None:
        inherited, data = self.info.thresholds, self.data
        # Training speakers score too well to calibrate on, so without held-out ones inherited thresholds stay.
        keeps_inherited = self.embeddings_are_fixed or (inherited and self.input_is_fixed and not data.held_out)
        if keeps_inherited or "speaker" not in objective.heads:
            return inherited
        thresholds = fit_thresholds(objective, (data.held_out, data.valid, data.speaker_sample))
        if inherited and not thresholds:
            log.warning("the speaker thresholds of --init are kept: calibration needs at least two speakers")
        return thresholds or inherited

    def _check_voice_names(self) -> None:
        """Refuse the names in `train.voices` and `train.blend` that would have no effect."""
        config, speakers, init_voices = self.config, self.data.speaker_indices, self.info.voices
        check_speaker_names("train.voices", config.voices, speakers, "a training speaker", init_voices)
        voices = self._select_voices(speakers)
        check_speaker_names("train.blend", config.blend, voices, "a voice that this run trains", init_voices)
        sources = {source for name, source in config.blend.items() if name in voices}
        if unknown := sorted(sources - speakers.keys() - self.inherited_voices.keys()):
            raise JointError(f"train.blend: not a training speaker or an inherited voice: {', '.join(unknown)}")

    def _select_voices(self, speakers: Collection[str]) -> list[str]:
        """Return those of `speakers` that `train.voices` names, or else those with the most audio."""
        names = [name for name in self.config.voices if name in speakers]
        return names or sorted(speakers, key=lambda name: -self.data.speaker_seconds[name])[:_DEFAULT_VOICE_COUNT]

    def _build_voices(self, objective: JointObjective) -> dict[str, Tensor]:
        """Return the built-in voices: those of training speakers, then the inherited ones."""
        if "text" not in objective.heads:
            return {}
        head, indices = objective.heads.text, self.data.speaker_indices.items()
        means = {name: head.mean_voices[index].cpu() for name, index in indices if head.utterance_counts[index]}
        voices = {name: means[name].clone() for name in self._select_voices(means)}
        dim, sources = self.info.config.speaker.dim, self.inherited_voices | means
        for name, source in self.config.blend.items():
            if name in voices and source in sources:
                voices[name][:dim].lerp_(sources[source][:dim], 0.5)
        return voices | {name: voice for name, voice in self.inherited_voices.items() if name not in voices}

    def _build_speaker_table(self, objective: JointObjective) -> VectorTable:
        """Return the mean embedding of every speaker in the training manifests, for closed-set accuracy."""
        means = self.fixed_means
        missing = [u for u in self.data.speaker_sample.utterances if u.speaker not in means]
        if missing and "speaker" in objective.heads and not self.config.synthesis_only:
            means |= compute_speaker_means(objective, self.data.build_eval_batches(missing))
        return means


def _check_inherited_adapters(objective: JointObjective, info: ModelInfo, init: Path | None) -> tuple[bool, bool]:
    """Return whether the adapters of `init` stay valid, and whether its default encoder stays.

    An adapter fits only the shared encoder and CTC head that it was trained for. A run that trains the native
    encoder's input layer makes that encoder the default.
    """
    if not (init and "asr" in info.config.tasks and (names := list_encoder_directories(init))):
        return False, False
    has_same_classes = info.characters == model_directory.read_model_info(init).characters
    if has_same_classes and {"shared", "ctc"} <= objective.frozen_modules:
        return True, "speech_input" in objective.frozen_modules
    log.info("the shared space is trained, so the encoders %s of --init are not kept", ", ".join(names))
    return False, False


def _is_speaker_input_fixed(objective: JointObjective, init: Path) -> bool:
    """Whether the speaker head's input features remain those of the model in `init`."""
    model, initial = objective.network.config, model_directory.read_model_info(init).config
    if model.speaker.mel or initial.speaker.mel:
        return model.speaker.mel == initial.speaker.mel
    encoder_modules = {"standardize"} if model.speech.frozen else {"standardize", "trunk"}
    return model.speech == initial.speech and encoder_modules <= objective.frozen_modules
