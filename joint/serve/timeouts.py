"""The limit on how long a request may wait for its client, on every protocol."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from joint.serve.errors import ApiError
from joint.serve.job_queue import JobQueue

MIN_BYTES_PER_SECOND = 2_000  # a quarter of 16-bit PCM at the lowest sample rate
_ABORT_TIMEOUT_SECONDS = 1  # the budget for a request's last messages once the queue has aborted


class ClientTimeoutError(ApiError):
    """A client was idle or too slow."""


class ClientTimeout:
    """A budget of `seconds` for the waits in one `direction` of one request on `queue`.

    Transferred bytes refill it, so a client below `MIN_BYTES_PER_SECOND` exhausts it as an idle one does.
    """

    def __init__(self, queue: JobQueue, seconds: float, direction: Literal["read", "send"]) -> None:
        self._queue, self._seconds, self._remaining_seconds, self._direction = queue, seconds, seconds, direction

    def record_transfer(self, byte_count: int) -> None:
        """Refill the budget for `byte_count` bytes, unless the queue has aborted its requests."""
        if not self._queue.is_aborted:
            self._remaining_seconds = min(self._seconds, self._remaining_seconds + byte_count / MIN_BYTES_PER_SECOND)

    @asynccontextmanager
    async def limit_wait(self) -> AsyncIterator[None]:
        """Charge the block to the budget. Raise 408 once that is exhausted, or 503 if the queue aborts its requests."""
        if self._queue.is_aborted:
            self._remaining_seconds = min(self._remaining_seconds, _ABORT_TIMEOUT_SECONDS)
        start_time = time.monotonic()
        try:
            async with asyncio.timeout(self._remaining_seconds) as deadline:
                with self._queue.expire_on_abort(deadline):
                    yield
        except TimeoutError:
            self._queue.check_not_aborted()
            verb = "sent" if self._direction == "read" else "read"
            cause = f"{verb} nothing for {self._seconds:g} s, or less than {MIN_BYTES_PER_SECOND} bytes a second"
            raise ClientTimeoutError(408, f"{self._direction} timeout: the client {cause}") from None
        finally:
            self._remaining_seconds -= time.monotonic() - start_time
