"""Distillation of a frozen speech encoder's feature extractor, and pruning of its heads, on untranscribed audio."""

import math
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import send_to_device
from msgspec.structs import replace
from torch import Tensor, nn

from joint.config import SAMPLE_RATE
from joint.config.distillation_training import DistillationRunConfig
from joint.data.batches import Batch
from joint.data.crops import CropBatches
from joint.errors import JointError
from joint.models.asr.losses import compute_distillation_loss
from joint.models.encoders.conv_feature_extractor import ConvFeatureExtractor
from joint.models.encoders.distilled_feature_extractor import DistilledFeatureExtractor
from joint.models.encoders.pruned_layers import PrunedLayers
from joint.models.encoders.speech_encoder import FrozenSpeechEncoder
from joint.models.inference import InferenceModel
from joint.models.weights import load_network, read_weights, save_weights, set_weights
from joint.storage import model_directory
from joint.storage.model_copy import copy_model_files
from joint.storage.model_directory import FRONT_END_WEIGHTS, PRUNING_WEIGHTS
from joint.train.crop_training import VALIDATION_BATCH_COUNT, build_crop_batches, compute_mean_losses
from joint.train.distillation.conv_pruning import prune_conv_channels
from joint.train.distillation.head_pruning import prune_heads
from joint.train.distillation.teacher import CACHED_BATCH_COUNT, Teacher
from joint.train.freezing import check_frozen_names, check_trainable
from joint.train.task import TrainingTask, ValidationResult

_CONV_PRUNING_CROP_COUNT = 48
_MAX_HEAD_PRUNING_SECONDS = 600  # of audio that ranks the heads; at most as much as the run trains on
_LOWPASS_PROBABILITY, _LEADING_SILENCE_PROBABILITY = 0.15, 0.1  # per crop, with `data.augment`


class DistillationBatches:
    """Waveform batches of `crops`. One index in `reuse_count` is a new batch, and the others repeat recent ones."""

    def __init__(self, crops: CropBatches, split: str, reuse_count: int) -> None:
        self.crops, self.split, self.reuse_count = crops, split, reuse_count
        self.batches_per_epoch = crops.batches_per_epoch * reuse_count

    def __getitem__(self, index: int) -> Batch:
        newest, repetition = divmod(index, self.reuse_count)
        age = np.random.default_rng(index).integers(min(newest + 1, CACHED_BATCH_COUNT // 2)) if repetition else 0
        return self.load_crops(newest - int(age))

    def load_crops(self, index: int) -> Batch:
        """Return `waveform` [batch, samples] of crop batch `index`, and with reuse its `cache_key` in `split`."""
        waveforms, rng = self.crops[index]["waveform"], np.random.default_rng([self.crops.seed, index, 1])
        for waveform in waveforms.numpy() if self.crops.data.augment else ():
            if rng.random() < _LOWPASS_PROBABILITY:
                spectrum = np.fft.rfft(waveform)
                spectrum[int(rng.choice([3400, 4000, 4000, 5500]) * len(waveform) / SAMPLE_RATE) :] = 0
                waveform[:] = np.fft.irfft(spectrum, len(waveform))
            if rng.random() < _LEADING_SILENCE_PROBABILITY:
                waveform[: rng.integers(len(waveform) // 2)] = 0
        return {"waveform": waveforms} | ({"cache_key": f"{self.split}/{index}"} if self.reuse_count > 1 else {})


class DistillationObjective(nn.Module):
    """The student of `teacher`: a distilled feature extractor, and adapters for any pruned Transformer layers."""

    def __init__(self, config: DistillationRunConfig, teacher: Teacher) -> None:
        super().__init__()
        self.teacher, self.weights = teacher, config.train.weights
        self.front_end = DistilledFeatureExtractor(config.front_end)
        self.pruned = PrunedLayers(teacher.layers, config.front_end.rank) if config.front_end.has_pruning else None

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Return the weighted losses of `batch`, which do not depend on `step`.

        `first` and `later` are the unexplained variance ratios before and after the Transformer layers, and `read`
        is their mean per channel in `model.speech.layers`. `heard` is the MSE of the speech embedding.
        """
        teacher, encoder = self.teacher, self.teacher.encoder
        layer_weights = self.pruned(teacher.layers) if self.pruned else ()
        x = encoder.embed_waveform(batch["waveform"], None, self.front_end)
        states = encoder.compute_hidden_states(x, None, teacher.depth, layer_weights)
        targets = teacher.get_hidden_states(batch)
        errors, variances = (torch.stack(states) - targets).square().mean((1, 2)), targets.var((1, 2)) + 1e-8
        unexplained = errors.sum(1) / variances.sum(1)
        losses = {"first": unexplained[0]}
        if teacher.depth:
            losses["later"] = self.weights.match * unexplained[1:].sum()
        if output_layers := [layer for layer in encoder.layers if layer <= teacher.depth]:
            losses["read"] = (errors / variances)[output_layers].mean(1).sum()
        if self.weights.distil and (outputs := teacher.run_asr_head(states)):
            (z, log_probs), (target_z, target_log_probs) = outputs, teacher.run_asr_head(targets.unbind())
            mask = torch.ones_like(log_probs[..., 0])
            losses["heard"] = self.weights.distil * (z - target_z).square().mean()
            losses["distil"] = self.weights.distil * compute_distillation_loss(log_probs, target_log_probs, mask)
        return losses

    def compute_probe(self, waveform: Tensor) -> Tensor:
        """Return a random scalar projection of the unpruned model's outputs for `waveform` [batch, samples]."""
        teacher, frozen_encoder = self.teacher, self.teacher.frozen_encoder
        with frozen_encoder.autocast():
            x = teacher.encoder.embed_waveform(waveform.to(frozen_encoder.device), None, self.front_end)
            states = teacher.encoder.compute_hidden_states(x.detach().float().requires_grad_(), None, teacher.depth)
        output = states[-1]
        if outputs := teacher.run_asr_head(states):  # characters are weighted by the root of their probability
            z, softened = outputs[0], (outputs[1] / 2).log_softmax(2)
            output = torch.cat([z / z.shape[2] ** 0.5, 2 * softened * (softened.detach() / 2).exp()], 2)
        return (output * torch.randn_like(output)).sum()


class DistillationTask(TrainingTask[DistillationRunConfig, DistillationObjective]):
    """Exports the model `init` with a distilled feature extractor and any pruning, which its ONNX graphs use."""

    def setup_training(self) -> None:
        config, init, device = self.config, self.init, self.device
        init_info = model_directory.read_model_info(init) if init else None
        if not (init and init_info and (speech := init_info.config.speech).frozen and speech.layers):
            raise JointError("front_end needs --init: a model with model.speech.frozen and model.speech.layers")
        student, init_student = config.front_end, init_info.front_end
        self.init_directory, self.info = init, replace(init_info, front_end=student)
        encoder = FrozenSpeechEncoder(speech, device)
        convs = getattr(encoder.module, "convs", None)
        if not (isinstance(convs, ConvFeatureExtractor) and convs.uses_group_norm):
            raise JointError(f"{speech.checkpoint}: front_end needs convs with a group norm, as base models have")
        if not student.channels[-1] == max(student.channels) == (width := len(convs.norms[0].get_parameter("weight"))):
            raise JointError(f"front_end.channels must end with the speech encoder's {width}, and never exceed it")
        if student.depth > (layer_count := len(encoder.module.backbone.encoder.layers)):
            raise JointError(f"front_end.depth: {speech.checkpoint} has only {layer_count} layers")
        teacher = Teacher(InferenceModel(init_info, load_network(init, init_info).to(device), encoder), student.depth)
        self.objective = objective = DistillationObjective(config, teacher)
        check_frozen_names(config.train.freeze, nn.ModuleDict({"front_end": objective.front_end}), ["front_end"])
        crops, valid_crops = build_crop_batches(config, self.train_set, self.valid_set)
        self.batches = DistillationBatches(crops, "train", student.reuse_count)
        self.valid_batches = DistillationBatches(valid_crops, "valid", student.reuse_count)

        objective.front_end.to(device)
        if init_student and init_student.channels == student.channels:
            set_weights(objective.front_end, read_weights(init / FRONT_END_WEIGHTS), init)
            for name in config.train.freeze:
                objective.get_submodule(name).requires_grad_(False)
            check_trainable(objective)
        else:
            indices = range(math.ceil(_CONV_PRUNING_CROP_COUNT / crops.batch_size))
            waveforms = torch.cat([crops[index]["waveform"] for index in indices])
            prune_conv_channels(convs, objective.front_end, waveforms.to(device))
        if objective.pruned and init_student and init_student.pruning_settings == student.pruning_settings:
            set_weights(objective.pruned, read_weights(init / PRUNING_WEIGHTS), init)
        elif objective.pruned:
            indices = range(math.ceil(_MAX_HEAD_PRUNING_SECONDS / config.data.batch_seconds))[: config.train.steps]
            probes = (objective.compute_probe(crops[index]["waveform"]) for index in indices)
            prune_heads(teacher.layers, objective.pruned, student.keep_ratio, probes)

    def validate(self, objective: DistillationObjective, step: int) -> ValidationResult:
        """Score `objective` by the sum of its losses on validation crops."""
        batches = map(self.valid_batches.load_crops, range(VALIDATION_BATCH_COUNT))
        metrics = compute_mean_losses(objective, (send_to_device(batch, self.device) for batch in batches), step)
        return ValidationResult(sum(metrics.values()), metrics)

    def export(self, objective: DistillationObjective, step: int, output_directory: Path) -> None:
        """Write the model of `--init` to `output_directory`, with the student in `objective`."""
        copy_model_files(self.init_directory, output_directory)
        for name, module in self.get_exported_modules(objective).items():
            save_weights(output_directory / name, module)
        model_directory.write_info(output_directory, replace(self.info, speakers=(), encoder=None))

    def get_exported_modules(self, objective: DistillationObjective) -> dict[str, nn.Module]:
        """Return the feature extractor and any pruned layers of `objective`, by file name."""
        modules = {FRONT_END_WEIGHTS: objective.front_end, PRUNING_WEIGHTS: objective.pruned}
        return {name: module for name, module in modules.items() if module}
