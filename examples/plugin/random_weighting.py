"""Random loss weighting, as a multitask strategy. Select it with `--set train.remedy=random`."""

import torch
from torch import Tensor

import joint
from joint.config import TrainConfig


@joint.register_strategy("random")
class RandomWeighting(joint.MultitaskStrategy):
    """Each step scales the tasks by a softmax of Gaussian noise, with a mean factor of 1."""

    def __init__(self, config: TrainConfig, total_steps: int, *, std: float = 1.0) -> None:
        super().__init__(config, total_steps)
        self.std = std

    def forward(self, losses: dict[str, Tensor], step: int) -> dict[str, Tensor]:
        tasks = self.get_active_tasks(losses)
        weights = len(tasks) * (self.std * torch.randn(len(tasks))).softmax(0)
        factors = dict(zip(tasks, weights.tolist(), strict=True))
        return {name: loss * factors.get(self.loss_tasks.get(name, ""), 1) for name, loss in losses.items()}
