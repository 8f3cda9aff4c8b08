"""`history.jsonl`: one row for each training step and each validation of a run."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from joint.errors import JointError
from joint.files import read_lines
from joint.train.metrics_logger import HISTORY


def read_history(directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the rows of the run in `directory`: `step`, `phase` ("train" or "valid") and the metrics.

    A last line without a newline is skipped: the run is writing it, or was killed.
    """
    for line_number, line in enumerate(read_lines(directory / HISTORY), 1):
        if line.endswith("\n") and line.strip():
            try:
                row = json.loads(line)  # unlike msgspec, it reads NaN
            except ValueError:
                row = None
            match row:
                case {"step": int(), "phase": str()}:
                    yield row
                case _:
                    raise JointError(f"{directory / HISTORY}:{line_number}: not a JSON object with `step` and `phase`")


def read_validation_metrics(directory: Path, step: int) -> dict[str, float]:
    """Return the metrics that the run in `directory` validated after `step` steps. Empty if it has no such row."""
    history = read_history(directory) if (directory / HISTORY).exists() else ()
    rows = (row for row in history if (row["phase"], row["step"]) == ("valid", step))
    return {name: value for row in rows for name, value in row.items() if name not in ("step", "phase")}
