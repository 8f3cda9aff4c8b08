"""The experiment trackers of `train.trackers`, through Accelerate."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from joint.config import RunConfig
from joint.errors import JointError
from joint.files import write_text
from joint.train.reporting.settings import flatten_settings

TRACKER_IDS = "trackers.json"  # the run's id in MLflow and in W&B, so that resuming continues the same run
_PROJECT_NAME = "joint"

MetricsCallback = Callable[[Mapping[str, float], int], None]  # takes the metrics and the step


def select_trackers(names: Sequence[str]) -> list[str]:
    """Return those of the trackers `names` that Accelerate must start. Raise if one is not installed."""
    selected = [name for name in dict.fromkeys(names) if name != "tensorboard"]  # every run writes that one
    if missing := [name for name in selected if name not in map(str, get_available_trackers())]:
        raise JointError(f"train.trackers: {missing[0]} is not installed: pip install {missing[0]}")
    return selected


@contextmanager
def open_trackers(accelerator: Accelerator, config: RunConfig, directory: Path, step: int) -> Iterator[MetricsCallback]:
    """Start the trackers of `accelerator` for the run in `directory`, and yield a function that logs to them.

    After `step` > 0 steps, MLflow and W&B continue their stored runs. Call it only in the main process.
    """
    has_failed = True
    try:
        if accelerator.log_with:
            _start_trackers(accelerator, config, directory, step)
        # An asynchronous MLflow request neither delays a step nor stops training if it fails.
        options = {"mlflow": {"synchronous": False}}
        yield lambda metrics, step: accelerator.log(_sanitize_names(metrics), step, options)
        has_failed = False
    finally:
        for tracker in accelerator.trackers:  # `end_training` would also destroy the caller's process group
            _finish_tracker(tracker, has_failed)


def _start_trackers(accelerator: Accelerator, config: RunConfig, directory: Path, step: int) -> None:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    path, name = directory / TRACKER_IDS, directory.resolve().name
    settings = _sanitize_names(flatten_settings(msgspec.to_builtins(config)))
    is_resumed = bool(step) and path.exists()
    try:
        run_ids = msgspec.json.decode(path.read_bytes(), type=dict[str, str]) if is_resumed else {}
        options = {
            "mlflow": {"run_name": None if "mlflow" in run_ids else name, "run_id": run_ids.get("mlflow")},
            "wandb": {"name": os.environ.get("WANDB_NAME", name), "id": run_ids.get("wandb"), "resume": "allow"},
        }
        accelerator.init_trackers(os.environ.get("WANDB_PROJECT", _PROJECT_NAME), init_kwargs=options)
        for tracker in accelerator.trackers:
            if tracker.name == "mlflow":
                run_ids["mlflow"] = tracker.tracker.info.run_id
                _store_mlflow_settings(tracker, settings)
                continue
            if tracker.name == "wandb":
                run_ids["wandb"] = tracker.tracker.id
            tracker.store_init_configuration(settings)
    except Exception as error:  # the trackers' clients share no narrower base class
        accelerator.trackers.clear()
        cause, hint = " ".join(str(error).split()), f"; to start new runs there, remove {path}" * is_resumed
        raise JointError(f"cannot start train.trackers={list(config.train.trackers)}: {cause}{hint}") from error
    write_text(path, [msgspec.json.encode(run_ids).decode()])


def _store_mlflow_settings(tracker: Any, settings: Mapping[str, Any]) -> None:
    """MLflow's parameters are immutable, so a setting that changed on resuming becomes the tag `resumed.KEY`."""
    import mlflow

    stored = tracker.tracker.data.params
    tracker.store_init_configuration({key: value for key, value in settings.items() if key not in stored})
    mlflow.set_tags({f"resumed.{key}": x for key, x in settings.items() if stored.get(key, str(x)) != str(x)})


def _finish_tracker(tracker: Any, has_failed: bool) -> None:
    if tracker.name == "mlflow":
        import mlflow

        mlflow.flush_async_logging()
        mlflow.end_run("FAILED" if has_failed else "FINISHED")
    elif tracker.name == "wandb":
        tracker.tracker.finish(exit_code=int(has_failed))
    else:
        tracker.finish()


def _sanitize_names[Value](values: Mapping[str, Value]) -> dict[str, Value]:
    """Replace the characters that MLflow refuses in a name, which speakers and plugin metrics may have."""
    return {re.sub(r"[^\w./ -]", "_", name): value for name, value in values.items()}
