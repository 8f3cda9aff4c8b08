"""Limits on an HTTP connection that ASGI cannot express. Uvicorn would wait forever for headers, and to flush."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

# The kernel would buffer megabytes, and so hide the progress of a slow reader for minutes.
_SEND_BUFFER_BYTES = 1 << 17


class HttpConnection(H11Protocol):
    """Aborts itself after `timeout_seconds` without a request in progress. It is `connection` in the ASGI state."""

    def __init__(self, *, timeout_seconds: float, app_state: dict[str, Any], **options: Any) -> None:
        super().__init__(app_state=app_state | {"connection": self}, **options)
        self._timeout_seconds, self._request_count = timeout_seconds, 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the timeout of the first request's headers."""
        super().connection_made(transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._timer = self.loop.call_later(self._timeout_seconds, self.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        """Cancel the timeout, which would keep the connection in memory."""
        super().connection_lost(exc)
        self._timer.cancel()

    def abort(self) -> None:
        """Close the connection and discard unsent data."""
        if not self.transport.is_closing() or self.transport.get_write_buffer_size():
            self.transport.abort()

    @contextmanager
    def track_request(self) -> Iterator[None]:
        """Suspend the timeout for the block. Pipelined requests may overlap."""
        self._request_count += 1
        self._timer.cancel()
        try:
            yield
        finally:
            self._request_count -= 1
            if not self._request_count:
                self._timer = self.loop.call_later(self._timeout_seconds, self.abort)
