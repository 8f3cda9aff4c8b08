"""The training task of an adapter: CTC and matching losses through a frozen shared encoder."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch
from accelerate.utils import send_to_device
from msgspec.structs import replace
from torch import Tensor, nn

from joint.config import MAX_WHISPER_SECONDS
from joint.config.adapter_training import AdapterRunConfig, AdapterTrainConfig
from joint.data.batches import Batch
from joint.decoding.ctc import decode_greedy_text
from joint.errors import JointError
from joint.evaluate.error_rates import compute_error_rates
from joint.integrity import compute_digest
from joint.models.asr.losses import compute_ctc_loss
from joint.models.encoders.adapter import Adapter
from joint.models.network import JointNetwork
from joint.models.weights import load_child_modules, load_network, read_weights, save_weights, set_weights
from joint.nn.layers import compute_l1_loss, make_length_mask
from joint.storage.encoders import get_native_encoder_name, list_encoder_directories
from joint.storage.model_copy import copy_model_files
from joint.storage.model_directory import (
    ENCODER_WEIGHTS,
    ENCODERS_DIRECTORY,
    MODEL_WEIGHTS,
    EncoderInfo,
    read_encoder_info,
    read_model_info,
    write_info,
)
from joint.text.languages import get_language
from joint.train.adapter.batches import AdapterBatches, TargetEncoder
from joint.train.adapter.features import WhisperFeatureExtractor
from joint.train.freezing import check_frozen_names
from joint.train.speaker_names import check_data_speakers
from joint.train.task import TrainingTask, ValidationResult

_STANDARDIZATION_BATCH_COUNT = 8


class AdapterObjective(nn.Module):
    """`adapter` before the frozen `network`, which is not a submodule, so that checkpoints omit it."""

    def __init__(self, adapter: Adapter, network: JointNetwork, config: AdapterTrainConfig) -> None:
        super().__init__()
        self.adapter, self.config = adapter, config
        self._frozen = (network,)

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Return the weighted losses of `batch`, which do not depend on `step`."""
        return {name: loss * getattr(self.config.weights, name) for name, loss in self.run(batch)[0].items()}

    def run(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        """Return the unweighted losses of `batch`, and its CTC logits [batch, frames, classes]."""
        features, frame_lengths = batch["features"], batch["frame_lengths"]
        mask = make_length_mask(frame_lengths, features.shape[1])
        [network] = self._frozen
        z = network.shared(self.adapter(features, mask, self.training and self.config.spec_augment), mask, "speech")
        logits = network.ctc(z)
        losses = {"ctc": compute_ctc_loss(logits, frame_lengths, batch["characters"], batch["character_lengths"])}
        if "z_text" in batch:
            losses["match"] = compute_l1_loss(z, batch["z_text"], mask)
        return losses, logits


class AdapterTask(TrainingTask[AdapterRunConfig, AdapterObjective]):
    """Exports the model `init`, unchanged, with the adapter as its default encoder."""

    def setup_training(self) -> None:
        config, init, name = self.config, self.init, self.config.adapter.name
        if not init or "asr" not in (info := read_model_info(init)).config.tasks:
            raise JointError("adapter needs --init: a model with the task asr")
        if name == get_native_encoder_name(info.config.speech):
            raise JointError(f"adapter.name={name} is the name of the encoder that --init was trained with")
        if config.data.max_seconds > MAX_WHISPER_SECONDS:
            raise JointError(f"data.max_seconds={config.data.max_seconds:g} exceeds Whisper's {MAX_WHISPER_SECONDS} s")
        check_frozen_names(config.train.freeze, nn.Module(), [])
        check_data_speakers(config.data, self.train_set)
        self.init_directory, self.info, self.initial_steps = init, info, 0
        self.weights_path = Path(ENCODERS_DIRECTORY, name, ENCODER_WEIGHTS)
        network, adapter = load_network(init, info).to(self.device), Adapter(config.adapter, info.config.shared.dim)
        self.objective = AdapterObjective(adapter, network, config.train)

        extractor = WhisperFeatureExtractor(config.adapter.whisper, self.device)
        targets = TargetEncoder(network, info, compute_digest(init / MODEL_WEIGHTS))
        train = [utterance for utterance in self.train_set if utterance.speaker not in config.data.hold_out]
        train_batches = AdapterBatches("train", train, config.data, extractor, targets, config.train.seed)
        self.valid = AdapterBatches("valid", self.valid_set, config.data.without_augmentation(), extractor, targets)
        with torch.random.fork_rng(devices=[]):  # a cache miss must not change the run's random numbers
            for split in (train_batches, self.valid):
                split.precompute()
        extractor.unload()
        self.batches = train_batches

        self._initialize_adapter(adapter)

    def _initialize_adapter(self, adapter: Adapter) -> None:
        """Continue the same adapter of `--init`. Else take all but the input layer from one of the same size."""
        config = self.config.adapter
        stored = {path: read_encoder_info(path) for path in list_encoder_directories(self.init_directory).values()}
        if directory := next((path for path, info in stored.items() if info.config == config), None):
            set_weights(adapter, read_weights(directory / ENCODER_WEIGHTS), directory)
            self.initial_steps = stored[directory].steps
            return
        sample = (self.batches[index] for index in range(_STANDARDIZATION_BATCH_COUNT))
        frames = [x["features"][make_length_mask(x["frame_lengths"], x["features"].shape[1])] for x in sample]
        adapter.fit_standardization(torch.cat(frames))
        if directory := next((path for path, info in stored.items() if info.config.encoder == config.encoder), None):
            modules = nn.ModuleDict({"encoder": adapter.encoder, "output": adapter.output})
            load_child_modules(modules, read_weights(directory / ENCODER_WEIGHTS), directory)

    def validate(self, objective: AdapterObjective, step: int) -> ValidationResult:
        """Score `objective` by its weighted losses, and report the error rates of greedy CTC decoding."""
        language, losses = get_language(self.info.config.language), defaultdict[str, list[float]](list)
        references, hypotheses = [], []
        for index in range(self.valid.batches_per_epoch):
            batch_losses, logits = objective.run(send_to_device(batch := self.valid[index], self.device))
            for name, loss in batch_losses.items():
                losses[name].append(loss.item())
            rows = zip(logits.float().log_softmax(2).cpu().numpy(), batch["frame_lengths"].tolist(), strict=True)
            hypotheses += [decode_greedy_text(row[:end], self.info.characters) for row, end in rows]
            references += [language.normalize_transcript(utterance.text) for utterance in batch["utterances"]]
        metrics = {name: fmean(values) for name, values in losses.items()}
        score = sum(value * getattr(self.config.train.weights, name) for name, value in metrics.items())
        error_rates = {} if self.info.lexicon else compute_error_rates(language, references, hypotheses)
        return ValidationResult(score, metrics | error_rates)

    def export(self, objective: AdapterObjective, step: int, output_directory: Path) -> None:
        """Write the model of `--init` to `output_directory`, with the adapter in `objective`."""
        config, path = self.config.adapter, output_directory / self.weights_path
        copy_model_files(self.init_directory, output_directory, excluded_encoder=config.name)
        save_weights(path, objective.adapter)
        steps = self.initial_steps + step
        write_info(path.parent, EncoderInfo(config=config, output_dim=objective.adapter.output_dim, steps=steps))
        write_info(output_directory, replace(self.info, speakers=(), encoder=config.name))

    def get_exported_modules(self, objective: AdapterObjective) -> dict[str, nn.Module]:
        """Return the adapter of `objective` by its path in the model directory."""
        return {str(self.weights_path): objective.adapter}
