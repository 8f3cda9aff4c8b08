"""Multitask strategies, which combine the tasks' losses into one update. `train.remedy` selects one."""

import torch
from torch import Tensor, nn
from torchjd.aggregation import MGDAWeighting, PCGradWeighting

from joint.config import TrainConfig
from joint.config.joint_training import JointTrainConfig
from joint.data.batches import Batch
from joint.errors import JointError
from joint.models.head import Losses
from joint.registry import STRATEGIES, register_strategy
from joint.train.multitask.tasks import get_task_losses


@register_strategy("weights")
class MultitaskStrategy(nn.Module):
    """The weighted sum, and the base class. A strategy's parameters are trained and checkpointed.

    `task_losses` lists each task's loss names, and `loss_tasks` is its inverse. Other losses have no task.
    """

    def __init__(self, config: TrainConfig, total_steps: int) -> None:
        super().__init__()
        self.config, self.total_steps = config, total_steps
        self.task_losses = get_task_losses(config) if isinstance(config, JointTrainConfig) else {}
        self.loss_tasks = {name: task for task, names in self.task_losses.items() for name in names}

    def forward(self, losses: Losses, step: int) -> Losses:
        """Map the `losses`, already scaled by `train.weights`, to those that step `step` minimises."""
        return losses

    def get_active_tasks(self, losses: Losses) -> list[str]:
        """Return the tasks that have a loss in `losses`."""
        return [task for task, names in self.task_losses.items() if losses.keys() & names]


@register_strategy("sum")
class UnweightedSum(MultitaskStrategy):
    """Every enabled loss of a task has weight 1."""

    config: JointTrainConfig

    def forward(self, losses: Losses, step: int) -> Losses:
        return losses | {name: losses[name] / self.config.weights[name] for name in losses.keys() & self.loss_tasks}


@register_strategy("uncertainty")
class UncertaintyWeighting(MultitaskStrategy):
    """Kendall et al., 2018: each task contributes loss / variance + log variance, with a learned variance."""

    def __init__(self, config: TrainConfig, total_steps: int) -> None:
        super().__init__(config, total_steps)
        self.log_variances = nn.ParameterDict({task: torch.zeros(()) for task in self.task_losses})

    def forward(self, losses: Losses, step: int) -> Losses:
        logs, tasks = self.log_variances, self.loss_tasks
        scaled = {name: loss / logs[tasks[name]].exp() if name in tasks else loss for name, loss in losses.items()}
        return scaled | {f"{task}_log_variance": logs[task].clone() for task in self.get_active_tasks(losses)}


@register_strategy("alternate")
class RoundRobin(MultitaskStrategy):
    """One task per step."""

    def forward(self, losses: Losses, step: int) -> Losses:
        tasks = self.get_active_tasks(losses)
        skipped = [task for index, task in enumerate(tasks) if index != step % len(tasks)]
        return {name: loss for name, loss in losses.items() if self.loss_tasks.get(name) not in skipped}


@register_strategy("curriculum")
class Curriculum(MultitaskStrategy):
    """ASR starts after the ratio `train.asr_after` of the steps."""

    config: JointTrainConfig

    def forward(self, losses: Losses, step: int) -> Losses:
        if step >= self.config.asr_after * self.total_steps or self.get_active_tasks(losses) == ["asr"]:
            return losses
        return {name: loss for name, loss in losses.items() if self.loss_tasks.get(name) != "asr"}


class GradientAggregator(MultitaskStrategy):
    """A strategy that combines the per-task gradients of the shared parameters."""

    def compute_coefficients(self, gramian: Tensor) -> Tensor:
        """Map the gradients' dot products `gramian` [tasks, tasks] to their factors [tasks] in the update."""
        raise NotImplementedError


@register_strategy("pcgrad")
class PCGrad(GradientAggregator):
    """Yu et al., 2020: each gradient is projected off every gradient that it conflicts with."""

    def compute_coefficients(self, gramian: Tensor) -> Tensor:
        return PCGradWeighting()(gramian)


@register_strategy("mgda")
class MGDA(GradientAggregator):
    """Sener and Koltun, 2018: the minimum-norm point in the convex hull of the gradients.

    They are normalised first, or the smallest would dominate. Parallel gradients give their sum.
    """

    def compute_coefficients(self, gramian: Tensor) -> Tensor:
        norms = gramian.diag().sqrt()
        return MGDAWeighting()(gramian / norms.outer(norms)) * norms.sum() / norms


def check_strategies(config: JointTrainConfig) -> None:
    """Refuse an unknown strategy or strategy option in `config`."""
    for name in (config.strategy, *config.strategies):
        STRATEGIES.bind(name, config.strategies.get(name))


def build_strategy(config: TrainConfig, total_steps: int) -> MultitaskStrategy:
    """Create the strategy that `config` selects. Single-task runs use the weighted sum."""
    if not isinstance(config, JointTrainConfig):
        return MultitaskStrategy(config, total_steps)
    return STRATEGIES.bind(config.strategy, config.strategies.get(config.strategy))(config, total_steps)


class MultitaskLoss(nn.Module):
    """An objective with its strategy: all trained parameters in one module, for DDP and the optimisers."""

    def __init__(self, objective: nn.Module, strategy: MultitaskStrategy) -> None:
        super().__init__()
        self.objective, self.strategy = objective, strategy

    def forward(self, batch: Batch, step: int) -> Losses:
        losses: Losses = self.strategy(self.objective(batch, step), step)
        if not any(loss.requires_grad for loss in losses.values()):
            raise JointError(
                f"no loss has a gradient at step {step + 1}: "
                "each is 0 in train.weights, or reaches only modules in train.freeze"
            )
        return losses
