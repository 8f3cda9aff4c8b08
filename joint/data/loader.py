"""Loading batches in worker processes."""

import multiprocessing
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any, cast

from torch.utils.data import DataLoader, Dataset

from joint.data.batches import Batch, BatchSource


def load_batches(
    batches: BatchSource, indices: Iterable[int], worker_count: int, pin_memory: bool = False
) -> Iterator[Batch]:
    """Yield `batches[index]` for each of `indices`, loaded by `worker_count` processes (0: in this one).

    Workers use the default start method of `multiprocessing`, so `batches` must be picklable.
    """
    dataset = cast(Dataset[Any], batches)
    options: dict[str, Any] = {"num_workers": worker_count, "pin_memory": pin_memory, "worker_init_fn": _watch_parent}
    return iter(DataLoader(dataset, None, sampler=indices, **options))


def _watch_parent(worker_index: int) -> None:
    """Exit this worker when the training process is killed. Torch watches the fork server, which outlives it."""

    def exit_after_parent() -> None:
        cast(multiprocessing.Process, multiprocessing.parent_process()).join()
        os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()
