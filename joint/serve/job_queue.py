"""Admission control and the worker pool. Jobs are scheduled per step, so a long job does not block short ones."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import copy_context
from typing import Literal

from joint.serve.errors import ApiError, ShutdownError


class JobQueue:
    """Admits up to `capacity` concurrent requests, and runs `worker_count` of their steps at a time, in order."""

    def __init__(self, worker_count: int, capacity: int) -> None:
        self.capacity, self.active_count = capacity, 0
        self.stopping = asyncio.Event()  # once set, no request is admitted, and live streams end
        self._workers, self.is_aborted = asyncio.Semaphore(worker_count), False
        self._executor = ThreadPoolExecutor(
            worker_count + capacity, "joint-worker"
        )  # a suspended step keeps its thread
        self._deadlines: set[asyncio.Timeout] = set()
        self._live_count, self._live_streams_ended = 0, asyncio.Event()

    @property
    def status(self) -> Literal["ok", "saturated", "stopping"]:
        """Whether a new request would be admitted, or else why not."""
        return "stopping" if self.stopping.is_set() else "saturated" if self.active_count >= self.capacity else "ok"

    @contextmanager
    def acquire_slot(self) -> Iterator[None]:
        """Hold a slot from before the request body is read until the response is sent. Raise 429 if none is free."""
        if self.status == "stopping":
            raise ShutdownError
        if self.status == "saturated":
            raise ApiError(429, f"the queue of {self.capacity} requests is full: try again shortly")
        self.active_count += 1
        try:
            yield
        finally:
            self.active_count -= 1

    @contextmanager
    def track_live_stream(self) -> Iterator[None]:
        """Count the block as a live stream. Once `stopping`, other steps wait for these to finish."""
        self._live_count += 1
        self._live_streams_ended.clear()
        try:
            yield
        finally:
            self._live_count -= 1
            if not self._live_count:
                self._live_streams_ended.set()

    async def run_step[T](self, step: Callable[[], T], is_live: bool = False) -> T:
        """Run `step` on a worker. Cancellation drops a queued step, but awaits a running one: it reads the upload.

        A step of a live stream, `is_live`, has priority at a shutdown and is not aborted.
        """
        async with self._workers:
            if not is_live:
                if self.stopping.is_set() and self._live_count and not self.is_aborted:
                    await self.suspend_step(self._live_streams_ended.wait())
                self.check_not_aborted()
            result = asyncio.wrap_future(self._executor.submit(copy_context().run, step))
            try:
                return await asyncio.shield(result)
            except asyncio.CancelledError:
                await asyncio.gather(result, return_exceptions=True)
                raise

    async def wait_for_turn(self) -> None:
        """Return once the steps that are now queued have started and a worker is free."""
        async with self._workers:
            pass

    async def suspend_step[T](self, awaitable: Awaitable[T]) -> T:
        """Release the calling step's worker to other steps until `awaitable` is done."""
        self._workers.release()
        try:
            return await awaitable
        finally:
            await self._workers.acquire()

    async def stream_steps[T](self, steps: Generator[T, None, None]) -> AsyncGenerator[T, None]:
        """Advance `steps` on a worker, one item per iteration. Empty items only release the worker, and are skipped."""
        with closing(steps):
            while (result := await self.run_step(lambda: next(steps, None))) is not None:
                if result:
                    yield result

    def abort_requests(self) -> None:
        """Make every request fail with `ShutdownError`, at its next step or in a wait for its client."""
        self.is_aborted = True
        self._live_streams_ended.set()
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    def check_not_aborted(self) -> None:
        """Raise `ShutdownError` after `abort_requests`."""
        if self.is_aborted:
            raise ShutdownError

    @contextmanager
    def expire_on_abort(self, deadline: asyncio.Timeout) -> Iterator[None]:
        """Let `abort_requests` during the block expire the active `deadline`."""
        self._deadlines.add(deadline)
        try:
            yield
        finally:
            self._deadlines.remove(deadline)
