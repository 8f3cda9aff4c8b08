"""The state of a run in one safetensors file, which is replaced atomically."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Muon, Optimizer

from joint.errors import JointError
from joint.files import write_atomically
from joint.models.weights import set_weights
from joint.storage.migrations import migrate_checkpoint_keys

CHECKPOINT = "checkpoint.safetensors"
DISCRIMINATOR_WEIGHTS, FAILED_BATCH = "discriminators.safetensors", "failed_batch.safetensors"
FORMAT = 2
# Key prefixes of the objective, its EMA and the multitask strategy.
OBJECTIVE_KEY, EMA_KEY, STRATEGY_KEY = "weights", "average", "remedy"


class TrainerState(msgspec.Struct):
    """A run's counters. Batches and random numbers depend only on the seed and `step`, so they have no state."""

    format: int = FORMAT
    step: int = 0
    best_score: float | None = msgspec.field(default=None, name="best")
    validations_since_best: int = msgspec.field(default=0, name="stale")
    consecutive_skips: int = msgspec.field(default=0, name="skipped")  # steps with a non-finite loss or gradient
    best_step: int | None = None  # the step whose weights scored `best_score`
    run_digest: str | None = None  # of the run identity under which `best_score` was measured

    def is_finished(self, max_steps: float, patience: int) -> bool:
        """Return whether `max_steps` is reached, or early stopping with a non-zero `patience` applies."""
        return self.step >= max_steps or 0 < patience <= self.validations_since_best


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write `tensors` and `metadata` atomically to the safetensors file `path`, without converting their dtypes."""
    with write_atomically(path) as partial:
        save_file({name: x.contiguous() for name, x in tensors.items()}, partial, metadata)


def save_checkpoint(
    path: Path, state: TrainerState, modules: Mapping[str, nn.Module], optimizers: Sequence[Optimizer]
) -> None:
    """Write `state`, `modules` by key prefix, and the state of `optimizers` by parameter name to `path`."""
    tensors = {f"{name}/{key}": x for name, module in modules.items() for key, x in module.state_dict().items()}
    prefixes = _get_optimizer_prefixes(modules)
    for optimizer in optimizers:
        for parameter, parameter_state in optimizer.state.items():
            tensors |= {prefixes[parameter] + key: x for key, x in parameter_state.items()}
    state.format = FORMAT
    save_tensors(path, tensors, {"progress": msgspec.json.encode(state).decode()})


def read_trainer_state(path: Path) -> TrainerState:
    """Read the metadata of the checkpoint `path` without its tensors."""
    try:
        with safe_open(path, "pt") as file:
            state = msgspec.json.decode((file.metadata() or {}).get("progress", ""), type=TrainerState)
    except (SafetensorError, msgspec.DecodeError) as error:
        raise JointError(f"{path}: not a readable checkpoint: {error}") from None
    if state.format > FORMAT:
        raise JointError(f"{path}: format {state.format} is newer than this release reads: upgrade joint")
    return state


def load_checkpoint(path: Path, modules: Mapping[str, nn.Module], optimizers: Sequence[Optimizer]) -> TrainerState:
    """Restore `modules` and `optimizers` from the checkpoint `path`, and return its state.

    An EMA that it lacks starts from the objective's weights, and a strategy that it lacks stays as initialized.
    A parameter that has changed between Muon and Adam starts without optimizer state.
    """
    state, tensors = read_trainer_state(path), migrate_checkpoint_keys(load_file(path))
    for name, module in modules.items():
        weights = select_by_prefix(tensors, f"{name}/")
        if weights or name != STRATEGY_KEY:
            set_weights(module, weights or select_by_prefix(tensors, f"{OBJECTIVE_KEY}/"), path)
    prefixes = _get_optimizer_prefixes(modules)
    for optimizer in optimizers:
        required_key = "momentum_buffer" if isinstance(optimizer, Muon) else "exp_avg"
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        stored = (select_by_prefix(tensors, prefixes[parameter]) for parameter in parameters)
        states = {index: values for index, values in enumerate(stored) if required_key in values}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    return state


def select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return copies of the `tensors` whose names start with `prefix`, with that removed."""
    return {name.removeprefix(prefix): x.clone() for name, x in tensors.items() if name.startswith(prefix)}


def _get_optimizer_prefixes(modules: Mapping[str, nn.Module]) -> dict[Tensor, str]:
    return {x: f"optimizer/{name}/" for module in modules.values() for name, x in module.named_parameters()}
