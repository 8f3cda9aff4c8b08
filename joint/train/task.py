"""The interface between the trainer and what it trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from joint.audio.level import Samples
from joint.config import SAMPLE_RATE, RunConfig
from joint.data.batches import BatchSource
from joint.data.utterance import Utterance
from joint.train.adversarial import load_discriminators


@dataclass
class ValidationResult:
    """One validation's score and metrics, and its examples for TensorBoard."""

    score: float  # lower is better; selects the exported weights and drives early stopping
    metrics: dict[str, float]
    images: dict[str, Samples] = field(default_factory=dict)  # [time, height]
    audio: dict[str, Samples] = field(default_factory=dict)
    sample_rate: int = SAMPLE_RATE  # of `audio`, in Hz


class TrainingTask[Config: RunConfig, Objective: nn.Module](ABC):
    """Trains as `config` specifies on `train` and `valid`, starting from the model or vocoder directory `init`.

    `objective(batch, step)` returns named, weighted losses, which the trainer sums.
    """

    objective: Objective
    batches: BatchSource
    discriminators: nn.Module | None = None  # a submodule of `objective` that is optimized and clipped separately
    losses: Mapping[str, float] = {}  # of the latest step; empty before the first and after a skipped one

    def __init__(
        self,
        config: Config,
        train: Sequence[Utterance],
        valid: Sequence[Utterance],
        init: Path | None,
        device: torch.device,
    ) -> None:
        self.config, self.train_set, self.valid_set, self.init, self.device = config, train, valid, init, device
        self.setup_training()

    @abstractmethod
    def setup_training(self) -> None:
        """Create `objective`, `batches` and any `discriminators`."""

    def initialize_new_run(self) -> None:
        """Set the initial weights that `setup_training` does not. A resumed run skips this: its checkpoint has them."""
        if self.init and self.discriminators:
            load_discriminators(self.discriminators, self.init)

    @abstractmethod
    def validate(self, objective: Objective, step: int) -> ValidationResult:
        """Score `objective`, which is this task's or its EMA copy, in eval mode after `step` steps."""

    @abstractmethod
    def export(self, objective: Objective, step: int, output_directory: Path) -> None:
        """Write the weights of `objective` after `step` steps to `output_directory`."""

    @abstractmethod
    def get_exported_modules(self, objective: Objective) -> dict[str, nn.Module]:
        """Return the submodules of `objective` that `export` writes, by file name."""


# Called on the main process with the number of completed steps: before the first step, and after each.
Callback = Callable[[TrainingTask[Any, Any], int], None]
