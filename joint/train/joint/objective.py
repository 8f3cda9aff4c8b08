"""The joint model's forward pass in training: its heads in order, and the registered losses."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from joint.config.joint_training import DEFAULT_LOSS_WEIGHTS, JointTrainConfig
from joint.data.batches import Batch
from joint.errors import JointError
from joint.models.head import ForwardOutput, Losses
from joint.models.network import JointNetwork
from joint.models.weights import load_child_modules, read_weights
from joint.nn.layers import MaskedBatchNorm
from joint.nn.spec_augment import spec_augment
from joint.registry import HEADS, LOSSES
from joint.storage.model_directory import MODEL_WEIGHTS, ModelInfo
from joint.train.joint.encoder_cache import EncoderFeatureCache, open_encoder_cache
from joint.train.joint.heads import TASK_HEADS


class JointObjective(nn.Module):
    """`class_count` is the number of speaker classes. `encoder_cache` serves a frozen speech encoder."""

    def __init__(
        self,
        info: ModelInfo,
        config: JointTrainConfig,
        class_count: int = 1,
        encoder_cache: EncoderFeatureCache | None = None,
    ) -> None:
        super().__init__()
        model = info.config
        self.heads: Any = nn.ModuleDict()  # the built-in ones; those of `model.heads` are in the network
        self.network, self.config, self.encoder_cache = JointNetwork(info), config, encoder_cache
        self.aligner_steps = config.aligner_steps if "tts" in model.tasks else 0
        self.frozen_modules: set[str] = set()
        tasks = [task for task in TASK_HEADS if task in model.tasks and not (task == "asr" and config.synthesis_only)]
        names = [name for task in tasks for name in TASK_HEADS[task]]
        if "asr" in tasks and config.weights["speaker_adversary"]:
            names.append("speaker_adversary")
        self.heads.update({name: HEADS.bind(name)(info) for name in names})
        for head in self.get_heads().values():
            head.setup_training(config, class_count)
        self.loss_functions = {
            name: LOSSES.bind(name, config.losses.get(name)) for name in config.weights if name in LOSSES
        }
        reads_mel = model.uses_speech_encoder and model.speech.mel
        self.masks_features = config.spec_augment and not reads_mel
        if reads_mel and config.spec_augment is False:
            self.network.trunk.convs.uses_spec_augment = False  # type: ignore[assignment]

    @classmethod
    def load_model(
        cls, directory: Path, info: ModelInfo, config: JointTrainConfig, cache: str, device: torch.device
    ) -> Self:
        """Return an objective in eval mode, with the weights in `directory` and features cached in `cache`."""
        with torch.random.fork_rng(devices=[]):
            objective = cls(info, config, encoder_cache=open_encoder_cache(cache, info.config, device))
        load_child_modules(objective.network, read_weights(directory / MODEL_WEIGHTS), directory)
        return objective.to(device).eval()

    def get_heads(self) -> dict[str, Any]:
        """Return every `Head` by name, in forward order."""
        registered = {name: self.network.get_submodule(name) for name in self.network.config.heads}
        return dict(self.heads.items()) | registered

    def freeze(self, name: str) -> None:
        """Fix the parameters and statistics of the network's submodule `name`."""
        self.frozen_modules.add(name)
        self.network.get_submodule(name).requires_grad_(False)
        if name == "speaker":
            self.heads.speaker.frozen = True

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.frozen_modules:
            self.network.get_submodule(name).eval()
        return self

    def update_batch_norms(self, batches: Iterable[Batch]) -> None:
        """Re-estimate batch norm statistics on `batches`: their EMA does not suit the averaged weights."""
        frozen = {module for name in self.frozen_modules for module in self.network.get_submodule(name).modules()}
        norms = [module for module in {*self.network.modules()} - frozen if isinstance(module, MaskedBatchNorm)]
        finite = (batch for batch in batches if batch["waveform"].isfinite().all())
        for batch_count, batch in enumerate(finite if norms else (), 1):
            for norm in norms:
                norm.train().momentum = 1 / batch_count
            self.run(batch)
        self.eval()

    def forward(self, batch: Batch, step: int) -> Losses:
        """Return the weighted losses of training step `step`, without those of weight 0."""
        weights = {"discriminator": 1.0} | self.config.weights
        aligns = weights["align"] or (weights["binarize"] and step >= self.config.binarize_after)
        output = self.run(batch, ["aligner"] if step < self.aligner_steps and aligns else None, step)
        return {name: loss * weights[name] for name, loss in output.losses.items() if weights[name]}

    def run(self, batch: Batch, head_names: Collection[str] | None = None, step: int | None = None) -> ForwardOutput:
        """Run all heads and registered losses on `batch`, or only the heads in `head_names`."""
        output = ForwardOutput(self.network, self.config, dict(batch), self._encode_features, step)
        pending = dict(self.loss_functions) if head_names is None else {}
        for head_name, head in self.get_heads().items():
            if head_names is None or head_name in head_names:
                losses = head(output)
                if unknown := losses.keys() - HEADS[head_name].losses.keys():
                    raise JointError(f"register_head({head_name!r}) does not declare the losses {sorted(unknown)}")
                output.losses |= losses
            for name in [name for name in pending if name in DEFAULT_LOSS_WEIGHTS]:
                if all(key in output for key in LOSSES[name].inputs):
                    output.losses[name] = pending.pop(name)(output)
        # A built-in loss is skipped if the model's tasks lack its inputs. One that the user enabled is not.
        output.losses |= {name: pending[name](output) for name in pending if name not in DEFAULT_LOSS_WEIGHTS}
        return output

    def _encode_features(self, output: ForwardOutput) -> Tensor:
        network = self.network
        if not network.config.uses_speech_encoder:
            raise JointError(f"model.tasks={list(network.config.tasks)} has no speech encoder features")
        if self.encoder_cache:
            output.batch = self.encoder_cache.add_features(output.batch)
        if "features" in output:
            features = output["features"]
        else:
            features = network.trunk(output.encoder_waveform, output["sample_lengths"])[0]
        features = network.standardize(features, output.frame_mask)
        return spec_augment(features) if self.training and self.masks_features else features
