"""The interface between the training objective and each head."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from torch import Tensor, nn

from joint.config import HOP_LENGTH
from joint.config.joint_training import JointTrainConfig
from joint.errors import JointError
from joint.models.network import JointNetwork
from joint.nn.layers import make_length_mask
from joint.storage.model_directory import ModelInfo

Losses = dict[str, Tensor]


@dataclass
class ForwardOutput:
    """One forward pass. `output[key]` reads a head's tensor, or else the batch's."""

    network: JointNetwork
    config: JointTrainConfig
    batch: dict[str, Any]
    encode_features: Callable[["ForwardOutput"], Tensor]
    step: int | None = None  # None outside a training step
    tensors: dict[str, Tensor] = field(default_factory=dict)
    losses: Losses = field(default_factory=dict)  # unweighted

    def __contains__(self, key: str) -> bool:
        return key in self.tensors or key in self.batch

    def __getitem__(self, key: str) -> Tensor:
        if key not in self:
            tasks, keys = list(self.network.config.tasks), ", ".join(self.tensors | self.batch)
            raise JointError(f"model.tasks={tasks} gives no tensor {key!r}; it gives {keys}")
        return self.tensors[key] if key in self.tensors else self.batch[key]

    def __setitem__(self, key: str, tensor: Tensor) -> None:
        self.tensors[key] = tensor

    @cached_property
    def features(self) -> Tensor:
        """The speech encoder's standardised output [batch, frames, width], computed on first use."""
        return self.encode_features(self)

    @property
    def encoder_waveform(self) -> Tensor:
        """[batch, samples] with added noise. Synthesis targets come from the clean `waveform`."""
        return self.batch.get("noisy_waveform", self["waveform"])

    @property
    def is_transcribed(self) -> bool:
        """False for the batches without tokens that `train.synthesis_only` allows."""
        return self["tokens"].shape[1] > 0

    @cached_property
    def frame_lengths(self) -> Tensor:
        return self["sample_lengths"] // HOP_LENGTH

    @cached_property
    def frame_mask(self) -> Tensor:
        """[batch, frames], false in the padding."""
        return make_length_mask(self.frame_lengths, self["waveform"].shape[1] // HOP_LENGTH)

    def get_field(self, name: str) -> list[Any]:
        """Return each row's value of the extra manifest field `name`."""
        return [utterance.extra[name] for utterance in self.batch["utterances"]]


class Head(nn.Module):
    """A stage of the forward pass, with its losses and validation metrics."""

    def __init__(self, info: ModelInfo) -> None:
        super().__init__()
        self.info = info

    def setup_training(self, config: JointTrainConfig, class_count: int) -> None:
        """Prepare for a run with the settings `config` and `class_count` speaker classes."""

    def forward(self, output: ForwardOutput) -> Losses:
        """Add tensors to `output`, and return unweighted scalar losses by name."""
        raise NotImplementedError

    def compute_metrics(self, output: ForwardOutput) -> Mapping[str, Iterable[Any]]:
        """Return each validation metric's per-utterance values for one batch."""
        return {}

    def reduce_metrics(self, values: Mapping[str, list[Any]]) -> dict[str, float]:
        """Reduce the `values` of all validation batches. The default is their mean."""
        return {name: fmean(map(float, rows)) for name, rows in values.items() if rows}
