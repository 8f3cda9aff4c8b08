"""The gradient of one step, accumulated over its batches and processes."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast
from torch import Tensor

from joint.data.batches import Batch
from joint.models.head import Losses
from joint.train.multitask.strategies import GradientAggregator, MultitaskLoss

TaskGradients = dict[str | None, Tensor]  # one parameter's gradient by task; None for losses without a task


class GradientAccumulator:
    """One backward pass per batch. DDP averages over processes during the last."""

    def __init__(self, model: MultitaskLoss, accelerator: Accelerator, bf16: bool) -> None:
        self.model, self.accelerator, self.bf16 = model, accelerator, bf16
        self.config = model.strategy.config
        self.ddp_model = accelerator.prepare_model(model)

    def compute(self, batches: Sequence[Batch], step: int) -> Losses:
        """Set each parameter's `grad` from the `train.accumulate` `batches` of `step`. Return the mean losses."""
        batch_count, accelerator = self.config.accumulate, self.accelerator
        losses: Losses = {}
        for index, batch in enumerate(batches):
            self._set_seed((step * batch_count + index) * accelerator.num_processes + accelerator.process_index)
            for name, loss in self._accumulate(batch, step, is_last=index == batch_count - 1).items():
                losses[name] = losses.get(name, 0) + loss.detach().float() / batch_count
        return losses

    def _accumulate(self, batch: Batch, step: int, is_last: bool) -> Losses:
        with nullcontext() if is_last else self.accelerator.no_sync(self.ddp_model):
            with self._autocast():
                losses = self.ddp_model(batch, step)
            self.accelerator.backward(sum(losses.values()) / self.config.accumulate)
        return losses

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.accelerator.device.type, torch.bfloat16, self.bf16)

    def _set_seed(self, offset: int) -> None:
        torch.manual_seed(self.config.seed * 1_000_000_007 + offset)


class PerTaskGradientAccumulator(GradientAccumulator):
    """One backward pass per task, for a `GradientAggregator`. Only shared layers are traversed more than once.

    Aggregation is not linear, so it follows the averaging of each task's gradient over batches and processes.
    DDP cannot separate tasks, so this class does that averaging and broadcasts the buffers.
    """

    gradients: defaultdict[Tensor, TaskGradients]

    def compute(self, batches: Sequence[Batch], step: int) -> Losses:
        broadcast(list(self.model.buffers()))
        self.gradients = defaultdict(dict)
        losses = super().compute(batches, step)
        if self.accelerator.num_processes > 1:
            tensors = [gradient for by_task in self.gradients.values() for gradient in by_task.values()]
            mean = self.accelerator.reduce(torch.cat([x.flatten() for x in tensors]), "mean")
            for gradient, values in zip(tensors, mean.split([x.numel() for x in tensors]), strict=True):
                gradient.copy_(values.view_as(gradient))
        shared = {key: by_task for key, by_task in self.gradients.items() if len(by_task.keys() - {None}) > 1}
        self._set_seed(step)  # every process must project in the same random order
        factors = self._compute_factors([*shared.values()])
        for parameter, by_task in self.gradients.items():
            parameter.grad = torch.zeros_like(parameter)
            for task, gradient in by_task.items():
                parameter.grad += gradient * factors[task] if parameter in shared and task in factors else gradient
        self.gradients.clear()
        return losses

    def _accumulate(self, batch: Batch, step: int, is_last: bool) -> Losses:
        with self._autocast():
            losses = self.model(batch, step)
        task_losses: defaultdict[str | None, list[Tensor]] = defaultdict(list)
        for name, loss in losses.items():
            if loss.requires_grad:
                task_losses[self.model.strategy.loss_tasks.get(name)].append(loss / self.config.accumulate)
        parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        for task, terms in task_losses.items():
            gradients = torch.autograd.grad(terms, parameters, retain_graph=True, allow_unused=True)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                if gradient is not None:
                    self.gradients[parameter][task] = self.gradients[parameter].get(task, 0) + gradient
        return {name: loss.detach() for name, loss in losses.items()}

    def _compute_factors(self, shared: list[TaskGradients]) -> dict[str | None, Tensor]:
        """Return the strategy's coefficient for each task with a non-zero gradient in `shared`."""
        assert isinstance(self.model.strategy, GradientAggregator)
        tasks = list(self.model.strategy.task_losses)
        gramian = torch.zeros(len(tasks), len(tasks), device=self.accelerator.device)
        for by_task in shared:
            zeros = torch.zeros_like(next(iter(by_task.values())))
            jacobian = torch.stack([by_task.get(task, zeros).flatten() for task in tasks])
            gramian += jacobian @ jacobian.T
        rows = gramian.diag().nonzero()[:, 0].tolist()
        factors = self.model.strategy.compute_coefficients(gramian[rows][:, rows]) if rows else ()
        return {tasks[row]: factor for row, factor in zip(rows, factors, strict=True)}
