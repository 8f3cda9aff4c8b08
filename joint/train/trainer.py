"""The training loop that all tasks share."""

import copy
import itertools
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch.nn import Parameter
from torch.nn.utils import clip_grad_norm_

from joint.config import TrainConfig
from joint.data.batches import Batch
from joint.data.loader import load_batches
from joint.errors import JointError
from joint.models.weights import read_weights, set_weights
from joint.nn.device import has_fast_bf16
from joint.storage.model_directory import MODEL_JSON
from joint.train import checkpoint
from joint.train.checkpoint import CHECKPOINT, DISCRIMINATOR_WEIGHTS, FAILED_BATCH, TrainerState, save_tensors
from joint.train.gitignore import write_gitignore
from joint.train.metrics_logger import MetricsLogger
from joint.train.multitask.gradients import GradientAccumulator, PerTaskGradientAccumulator
from joint.train.multitask.strategies import GradientAggregator, MultitaskLoss, build_strategy
from joint.train.optim import build_optimizers, compute_learning_rate, update_ema
from joint.train.reporting.history import read_validation_metrics
from joint.train.reporting.model_card import write_model_card
from joint.train.reporting.trackers import open_trackers
from joint.train.task import Callback, TrainingTask, ValidationResult

log = logging.getLogger(__name__)

_MAX_CONSECUTIVE_SKIPS = 10
_MAX_DEFAULT_WORKER_COUNT = 8


class Trainer:
    """Trains `task` in `output_directory`, resuming from the checkpoint there if it has one."""

    def __init__(self, task: TrainingTask[Any, Any], output_directory: Path, accelerator: Accelerator) -> None:
        self.task, self.output_directory, self.accelerator = task, output_directory, accelerator
        self.config: TrainConfig = task.config.train
        self.device = accelerator.device
        self.objective = self.ema = task.objective.to(self.device)
        self.total_steps = self.compute_total_steps(self.config)
        strategy = build_strategy(self.config, self.total_steps).to(self.device)
        self.model = MultitaskLoss(self.objective, strategy)
        self.modules = {checkpoint.OBJECTIVE_KEY: self.objective, checkpoint.STRATEGY_KEY: strategy}
        if self.config.ema_decay:
            self.ema = self.modules[checkpoint.EMA_KEY] = copy.deepcopy(self.objective)
        # The generator and the discriminators each have their own optimizers and gradient norm.
        self.parameter_groups = [list(self.model.parameters())]
        if task.discriminators:
            excluded = set(task.discriminators.parameters())
            generator_parameters = [parameter for parameter in self.model.parameters() if parameter not in excluded]
            self.parameter_groups = [generator_parameters, list(task.discriminators.parameters())]
        optimizers_by_group = (build_optimizers(self.model, self.config, group) for group in self.parameter_groups)
        self.optimizers = list(itertools.chain.from_iterable(optimizers_by_group))
        self.state = TrainerState()
        if (path := output_directory / CHECKPOINT).exists():
            self.state = checkpoint.load_checkpoint(path, self.modules, self.optimizers)
        self.bf16 = has_fast_bf16(self.device) if self.config.precision == "auto" else self.config.precision == "bf16"
        accumulator = PerTaskGradientAccumulator if isinstance(strategy, GradientAggregator) else GradientAccumulator
        self.gradients = accumulator(self.model, accelerator, self.bf16)
        # Buffers outside the state dict are constants, which a failed step cannot have changed.
        self._buffers = [x for x in self.objective.state_dict(keep_vars=True).values() if not isinstance(x, Parameter)]
        self._saved_buffers = [buffer.clone() for buffer in self._buffers]

    @property
    def is_finished(self) -> bool:
        """Whether the last step is done, or early stopping applies."""
        return self.state.is_finished(self.total_steps, self.config.patience)

    def compute_total_steps(self, config: TrainConfig) -> int:
        """Return the lower of `config.steps` and the steps that `config.epochs` take on this task's batches."""
        batch_count = (config.epochs or 0) * self.task.batches.batches_per_epoch
        epoch_steps = math.ceil(batch_count / (config.accumulate * self.accelerator.num_processes))
        return min(limit for limit in (config.steps, epoch_steps) if limit)

    def synchronize_best(self, run_digest: str) -> None:
        """Complete an interrupted export, and measure the best score under the identity `run_digest`."""
        state = self.state
        self._export_if_best()
        if state.run_digest != run_digest and state.step < self.total_steps:
            if state.best_score is not None and self.accelerator.is_main_process:
                state.best_score = self._score_exported_weights()
            state.run_digest, state.validations_since_best = run_digest, 0

    def run(self, minutes: float | None = None, callbacks: Sequence[Callback] = ()) -> TrainerState:
        """Train to the last step, until early stopping, or for `minutes`. The main process runs `callbacks`."""
        state, config, total_steps, accelerator = self.state, self.config, self.total_steps, self.accelerator
        if state.step:
            log.info("resuming at step %d of %d", state.step, total_steps)
        deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
        first_index = state.step * config.accumulate * accelerator.num_processes + accelerator.process_index
        indices = itertools.count(first_index, accelerator.num_processes)
        callbacks = callbacks if accelerator.is_main_process else ()
        with self._open_logger() if accelerator.is_main_process else nullcontext() as logger:
            batches = load_batches(self.task.batches, indices, self._get_worker_count(), self.device.type == "cuda")
            for callback in callbacks:
                callback(self.task, state.step)
            while not self.is_finished:
                lr = compute_learning_rate(config, state.step, total_steps)
                self.task.losses = self._train_step(batches, lr)
                state.step += 1
                if logger and self.task.losses:
                    logger.log_step(state.step, self.task.losses, lr)
                for callback in callbacks:
                    callback(self.task, state.step)
                timed_out = self._reduce_any(time.monotonic() >= deadline)
                should_validate = timed_out or state.step == total_steps or state.step % config.validate_every == 0
                if should_validate:
                    self._validate(logger)
                if logger and (should_validate or state.step % config.save_every == 0):
                    checkpoint.save_checkpoint(self.output_directory / CHECKPOINT, state, self.modules, self.optimizers)
                self._export_if_best()  # after the checkpoint, from which an interrupted export is repeated
                if timed_out:
                    break
        if state.step < total_steps:
            cause = "validation no longer improves" if self.is_finished else "--minutes elapsed; rerun to resume"
            log.info("stopped at step %d of %d: %s", state.step, total_steps, cause)
        return state

    def _get_worker_count(self) -> int:
        """Return `data.workers`. By default, the GPUs of a machine share its spare cores."""
        if (worker_count := self.task.config.data.workers) is not None or self.device.type == "cpu":
            return worker_count or 0
        core_count = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(max(core_count - 1, 0), _MAX_DEFAULT_WORKER_COUNT)

    @contextmanager
    def _open_logger(self) -> Iterator[MetricsLogger]:
        directory, step = self.output_directory, self.state.step
        with (
            open_trackers(self.accelerator, self.task.config, directory, step) as on_metrics,
            closing(MetricsLogger(directory, step, self.total_steps, on_metrics)) as logger,
        ):
            yield logger

    def _train_step(self, batches: Iterator[Batch], lr: float) -> dict[str, float]:
        """Update the weights and return the losses. A non-finite step changes no weight or buffer, and has none."""
        self.objective.train()
        _copy_tensors(self._saved_buffers, self._buffers)
        micro_batches = [send_to_device(next(batches), self.device, True) for _ in range(self.config.accumulate)]
        loss_tensors = self.gradients.compute(micro_batches, self.state.step)
        norms = [clip_grad_norm_(group, self.config.clip, foreach=True) for group in self.parameter_groups]
        values = torch.stack([*loss_tensors.values(), *(norm.to(self.device) for norm in norms)]).tolist()
        losses = dict(zip(loss_tensors, values, strict=False))  # the step's only transfer to the host
        if failed := self._reduce_any(not math.isfinite(sum(values))):
            _copy_tensors(self._buffers, self._saved_buffers)
            self._report_skipped_step(micro_batches[-1], losses)
        else:
            self.state.consecutive_skips = 0
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = lr
                optimizer.step()
            if self.config.ema_decay:
                update_ema(self.ema, self.objective, self.config.ema_decay, self.state.step)
        self.model.zero_grad()
        return {} if failed else losses

    def _report_skipped_step(self, batch: Batch, losses: dict[str, float]) -> None:
        self.state.consecutive_skips += 1
        names = ", ".join(name for name, loss in losses.items() if not math.isfinite(loss)) or "the gradient"
        if self.accelerator.is_main_process:
            tensors = {key: value for key, value in batch.items() if torch.is_tensor(value)}
            save_tensors(self.output_directory / FAILED_BATCH, tensors)
        log.warning("step %d skipped, not finite: %s (see %s)", self.state.step + 1, names, FAILED_BATCH)
        if self.state.consecutive_skips >= _MAX_CONSECUTIVE_SKIPS:
            raise JointError(f"{_MAX_CONSECUTIVE_SKIPS} steps in a row were not finite ({names}): try a lower train.lr")

    def _validate(self, logger: MetricsLogger | None) -> None:
        state, is_best = self.state, False
        if logger:
            result = self._compute_validation()
            is_best = math.isfinite(result.score) and (state.best_score is None or result.score <= state.best_score)
            if is_best:
                state.best_score, state.best_step = result.score, state.step
            logger.log_validation(state.step, result, is_best)
        state.validations_since_best = 0 if self._reduce_any(is_best) else state.validations_since_best + 1

    @torch.no_grad()
    def _compute_validation(self) -> ValidationResult:
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16):
            return self.task.validate(self.ema.eval(), self.state.step)

    @torch.no_grad()
    def _export_if_best(self) -> None:
        if self.accelerator.is_main_process and self.state.best_step == self.state.step:
            write_gitignore(self.output_directory)
            self.task.export(self.ema.eval(), self.state.step, self.output_directory)
            if self.task.discriminators:  # only `--init` reads this file
                save_tensors(self.output_directory / DISCRIMINATOR_WEIGHTS, self.task.discriminators.state_dict())
            if (self.output_directory / MODEL_JSON).exists():
                metrics = read_validation_metrics(self.output_directory, self.state.step)
                write_model_card(self.output_directory, self.task.train_set, metrics)

    def _score_exported_weights(self) -> float | None:
        """Validate the exported weights, and restore the checkpoint's. None if missing or not finite."""
        modules = {self.output_directory / name: x for name, x in self.task.get_exported_modules(self.ema).items()}
        if not all(path.exists() for path in modules):
            return None
        saved_weights = copy.deepcopy(self.ema.state_dict())
        for path, module in modules.items():
            set_weights(module, read_weights(path), path)
        score = self._compute_validation().score
        self.ema.load_state_dict(saved_weights)
        log.info("the saved best weights score %.3f under the current settings", score)
        return score if math.isfinite(score) else None

    def _reduce_any(self, flag: bool) -> bool:
        """Return whether `flag` holds in any process, so that all take the same branch."""
        if self.accelerator.num_processes == 1:
            return flag
        return bool(self.accelerator.reduce(torch.tensor(float(flag), device=self.device), "sum"))


def _copy_tensors(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
