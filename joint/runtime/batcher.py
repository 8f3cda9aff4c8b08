"""Dynamic batching of calls from several threads."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future

GPU_BATCH_SIZE = 16  # speech segments, one per file or request


class DynamicBatcher[Item, Result]:
    """Pass `run_batch` up to `max_batch_size` items that were queued during the previous batch, with no delay."""

    def __init__(self, run_batch: Callable[[Sequence[Item]], Sequence[Result]], max_batch_size: int) -> None:
        self._run_batch, self._max_batch_size, self._lock = run_batch, max_batch_size, threading.Lock()
        self._queue: deque[tuple[Item, Future[Result]]] = deque()

    def __call__(self, item: Item) -> Result:
        """Block until the batch that contains `item` has run. Every caller in a batch receives its exception."""
        future: Future[Result] = Future()
        self._queue.append((item, future))
        with self._lock:
            while not future.done():
                batch = [self._queue.popleft() for _ in range(min(len(self._queue), self._max_batch_size))]
                try:
                    results = self._run_batch([queued_item for queued_item, _ in batch])
                    for (_, queued_future), result in zip(batch, results, strict=True):
                        queued_future.set_result(result)
                except BaseException as error:
                    for _, queued_future in batch:
                        queued_future.set_exception(error)
        return future.result()
