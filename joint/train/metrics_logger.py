"""A run's metrics in the progress bar, the log, `history.jsonl`, TensorBoard and the trackers."""

import json
import logging
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

import matplotlib
import numpy as np
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from joint.train.reporting.trackers import MetricsCallback
from joint.train.task import ValidationResult

log = logging.getLogger(__name__)

HISTORY = "history.jsonl"


def _is_kept(line: bytes, step: int) -> bool:
    """Whether `line` of the history is complete, and blank or not later than `step`."""
    try:
        return line.endswith(b"\n") and (line.isspace() or json.loads(line)["step"] <= step)
    except ValueError:  # a row that a crash left incomplete
        return False


class MetricsLogger:
    """Appends to the logs in `output_directory`, after dropping rows that a killed run wrote later than `step`.

    `on_metrics` also receives each row, with names such as `train/loss`.
    """

    def __init__(
        self, output_directory: Path, step: int, total_steps: int, on_metrics: MetricsCallback | None = None
    ) -> None:
        self.on_metrics, path = on_metrics, output_directory / HISTORY
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        self.history = path.open("a", buffering=1, encoding="utf-8", newline="\n")
        self.history.truncate(sum(map(len, takewhile(lambda line: _is_kept(line, step), lines))))
        self.writer = SummaryWriter(str(output_directory / "tensorboard"), purge_step=step + 1)
        self.progress_bar = tqdm(
            total=total_steps, initial=step, desc="training", unit="step", mininterval=1, dynamic_ncols=True
        )

    def log_step(self, step: int, losses: Mapping[str, float], lr: float) -> None:
        """Record the weighted `losses` and the learning rate `lr` of training step `step`."""
        total = sum(losses.values())
        self._record(step, "train", {"loss": total, **losses, "lr": lr})
        self.progress_bar.set_postfix_str(f"loss {total:.3f}", refresh=False)
        self.progress_bar.update()

    def log_validation(self, step: int, result: ValidationResult, is_best: bool) -> None:
        """Record the validation `result` after `step` steps. The log marks it if `is_best`."""
        self._record(step, "valid", {"score": result.score, **result.metrics})
        for name, image in result.images.items():
            scaled = (image - image.min()) / (np.ptp(image) + 1e-9)
            self.writer.add_image(name, matplotlib.colormaps["magma"](scaled.T[::-1]), step, dataformats="HWC")
        for name, samples in result.audio.items():
            self.writer.add_audio(name, samples.clip(-1, 1), step, result.sample_rate)
        self.writer.flush()
        summary = "  ".join(f"{name} {value:.3f}" for name, value in result.metrics.items())
        self.progress_bar.clear()
        log.info("step %d  %s%s", step, summary, "  (best so far)" if is_best else "")

    def close(self) -> None:
        """Close the progress bar and the files."""
        self.progress_bar.close()
        self.writer.close()
        self.history.close()

    def _record(self, step: int, phase: str, values: Mapping[str, float]) -> None:
        self.history.write(json.dumps({"step": step, "phase": phase, **values}) + "\n")
        metrics = {f"{phase}/{name}": float(value) for name, value in values.items()}
        for name, value in metrics.items():
            self.writer.add_scalar(name, value, step)
        if self.on_metrics:
            self.on_metrics(metrics, step)
