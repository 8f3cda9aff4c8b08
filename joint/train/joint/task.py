"""The training task of the joint model."""

import logging
from pathlib import Path

from accelerate.utils import send_to_device
from torch import nn

from joint.config.joint_training import JointRunConfig
from joint.errors import JointError
from joint.models.network import MODULE_NAMES
from joint.models.weights import load_child_modules, read_weights
from joint.storage.model_directory import MODEL_WEIGHTS, ModelInfo, read_model_info
from joint.train.adversarial import get_selection_score
from joint.train.freezing import check_frozen_names, check_trainable, select_frozen_names
from joint.train.joint.calibration import fit_whitening, initialize_centroids
from joint.train.joint.data import JointData
from joint.train.joint.encoder_cache import open_encoder_cache
from joint.train.joint.exporter import ModelExporter
from joint.train.joint.objective import JointObjective
from joint.train.joint.symbols import build_model_info, remap_symbol_rows, write_character_ngram
from joint.train.joint.validation import validate_joint
from joint.train.multitask.strategies import check_strategies
from joint.train.task import TrainingTask, ValidationResult

log = logging.getLogger(__name__)

_BATCH_NORM_BATCHES = 24
_RECOGNITION_MODULES = ("trunk", "standardize", "speech_input", "shared", "ctc", "attention", "speaker")


class JointTask(TrainingTask[JointRunConfig, JointObjective]):
    """Trains the heads of `config.model`, starting from the modules that the model directory `init` has."""

    continues_speaker_head = False

    def setup_training(self) -> None:
        config, init = self.config, self.init
        check_strategies(config.train)
        init_info = read_model_info(init) if init else None
        if config.model.speaker.extra_head_count != (init_info.config.speaker.extra_head_count if init_info else 0):
            raise JointError("model.speaker.panel: ensemble heads are trained separately, and come from --init")
        if config.model.speaker.has_voice_head and not (init_info and init_info.config.speaker.has_voice_head):
            raise JointError("model.speaker.voice_head: this head is not trained, and comes from --init")
        if config.train.synthesis_only and not (init_info and {"asr", "tts"} <= set(init_info.config.tasks)):
            raise JointError("train.synthesis_only: --init must be a model with the tasks `asr` and `tts`")
        self.texts = [u.text for u in self.train_set if u.speaker not in config.data.hold_out]
        self.info = build_model_info(config.model, self.texts, init_info)
        self.data = JointData(config, self.info, self.train_set, self.valid_set)
        self.batches, speaker_count = self.data.train, len(self.data.speaker_indices)
        encoder_cache = open_encoder_cache(config.data.cache, config.model, self.device)
        self.objective = JointObjective(self.info, config.train, speaker_count * len(config.data.speeds), encoder_cache)
        if "speaker" in self.objective.heads:
            self.objective.heads.speaker.speaker_count = speaker_count
        check_frozen_names(config.train.freeze, self.objective.network, MODULE_NAMES)
        if init and init_info:
            self._load_init(init, init_info)
        self.discriminators = getattr(self.objective.get_heads().get("decoder"), "discriminators", None)
        self.exporter = ModelExporter(self.objective, self.info, self.data, init)

    def initialize_new_run(self) -> None:
        super().initialize_new_run()
        if self.continues_speaker_head:
            initialize_centroids(self.objective.to(self.device), self.data.iterate_classes())

    def validate(self, objective: JointObjective, step: int) -> ValidationResult:
        if objective is not self.objective:
            indices = range(min(self.batches.batches_per_epoch, _BATCH_NORM_BATCHES))
            objective.update_batch_norms(send_to_device(self.batches[index], self.device) for index in indices)
        fit_whitening(objective, self.data.train_sample)
        result = validate_joint(objective, self.data.valid, self.data.held_out)
        if "tts" in self.info.config.tasks:
            result.score = get_selection_score(objective.config, step, result.score)
        return result

    def export(self, objective: JointObjective, step: int, output_directory: Path) -> None:
        if self.info.lexicon:
            write_character_ngram(output_directory, self.info, self.texts)
        self.exporter.export(objective, step, output_directory)

    def get_exported_modules(self, objective: JointObjective) -> dict[str, nn.Module]:
        """Return the network of `objective` by its file name."""
        return {MODEL_WEIGHTS: objective.network}

    def _load_init(self, init: Path, init_info: ModelInfo) -> None:
        """Load each module that the model directory `init` has, and apply `train.freeze` to those."""
        objective, network = self.objective, self.objective.network
        weights = remap_symbol_rows(read_weights(init / MODEL_WEIGHTS), init_info, network, self.info)
        loaded = load_child_modules(network, weights, init)
        fixed_names = ["voice_head", *_RECOGNITION_MODULES * objective.config.synthesis_only]
        for name in select_frozen_names([*objective.config.freeze, *fixed_names], loaded):
            objective.freeze(name)
        if "aligner" in loaded and init_info.config.language == self.info.config.language:
            objective.aligner_steps = 0
        check_trainable(network)
        frozen = ", ".join(sorted(objective.frozen_modules)) or "none"
        log.info("from %s: %s; frozen: %s", init, ", ".join(sorted(loaded)), frozen)
        self.continues_speaker_head = "speaker" in loaded - objective.frozen_modules
