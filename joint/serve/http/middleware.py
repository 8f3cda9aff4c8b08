"""ASGI middleware for HTTP and WebSocket requests: access checks, admission, size limits and the access log."""

import asyncio
import logging
import time
from contextlib import nullcontext

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from joint.serve.access import check_api_key, check_host, check_origin
from joint.serve.errors import ApiError, to_api_error
from joint.serve.http.connection import HttpConnection
from joint.serve.http.responses import create_error_response
from joint.serve.request_warnings import WARNING_HEADER, collect_warnings
from joint.serve.service import Service
from joint.serve.settings import MAX_FIELD_BYTES

log = logging.getLogger(__name__)

_API_PREFIX = "/v1"
_MAX_SEND_BYTES = 1 << 16  # a larger body is split, so that the send timeout sees its progress
_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class AccessMiddleware:
    """Checks host and origin. Under /v1 it also checks the API key, acquires a queue slot and logs the request."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app, self.service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: HttpConnection = scope["state"]["connection"]
        with connection.track_request():
            await self._handle_request(scope, receive, send, connection)

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send, connection: HttpConnection) -> None:
        settings, start_time = self.service.settings, time.perf_counter()
        headers, is_api_request = Headers(scope=scope), scope["path"].startswith(_API_PREFIX)
        channel = _RequestChannel(headers, receive, send, self.service, connection)
        try:
            check_host(headers, settings.api_key)
            if is_api_request or headers.get("sec-fetch-mode") != "navigate":  # any site may link to the page
                check_origin(headers)
            if is_api_request:
                check_api_key(headers, settings.api_key)
            with self.service.queue.acquire_slot() if is_api_request else nullcontext():
                if scope["type"] == "http":
                    await channel.run_app(self.app, scope)
                else:
                    await self.app(scope, receive, channel.send)
        except Exception as error:
            response = create_error_response(to_api_error(error))
            if not channel.status:  # after the headers, the client detects the truncated response instead
                await response(scope, receive, channel.send)
        if is_api_request:  # log the route pattern: the path and the query contain client data
            route = getattr(scope.get("route"), "path", _API_PREFIX)
            log.info("%s %s %.2f s", route, channel.status or "dropped", time.perf_counter() - start_time)


class _RequestChannel:
    """Wraps `receive` and `send` of a request, to limit its body and waits, and to cancel it on a disconnect."""

    def __init__(
        self, headers: Headers, receive: Receive, send: Send, service: Service, connection: HttpConnection
    ) -> None:
        self._receive, self._send, self._connection, settings = receive, send, connection, service.settings
        self._read_timeout, self._send_timeout = service.create_timeout("read"), service.create_timeout("send")
        is_multipart = headers.get("content-type", "").lower().startswith("multipart/form-data")
        self._max_bytes = settings.max_bytes if is_multipart else min(settings.max_bytes, MAX_FIELD_BYTES)
        self._content_length, self._received_bytes = int(headers.get("content-length", 0)), 0
        self._body_received, self._response_complete = asyncio.Event(), False
        self._warnings = collect_warnings()
        self.status = 0

    async def run_app(self, app: ASGIApp, scope: Scope) -> None:
        """Call `app`, and cancel it if the client disconnects before the response is complete."""
        try:
            async with asyncio.timeout(None) as deadline:
                watcher = asyncio.create_task(self._cancel_on_disconnect(deadline))
                try:
                    await app(scope, self.receive, self.send)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise

    async def receive(self) -> Message:
        """Receive a message within the limits. Raise `HTTPException`, since FastAPI maps any other exception to 400."""
        self._check_size(self._content_length)
        try:
            async with self._read_timeout.limit_wait():
                message = await self._receive()
        except ApiError as error:
            raise HTTPException(error.status, str(error)) from None
        self._read_timeout.record_transfer(byte_count := len(message.get("body", b"")))
        self._received_bytes += byte_count
        self._check_size(self._received_bytes)
        if not message.get("more_body"):
            self._body_received.set()
        return message

    async def send(self, message: Message) -> None:
        """Send `message`, record its status code, and add the security and warning headers."""
        if "status" in message:
            self.status = message["status"]
            MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            for warning in self._warnings:
                MutableHeaders(scope=message).append(WARNING_HEADER, warning)
        elif message["type"] == "websocket.accept":
            self.status = 101
        if len(body := message.get("body", b"")) > _MAX_SEND_BYTES:
            for start in range(0, len(body), _MAX_SEND_BYTES):
                await self._send_or_abort({**message, "body": body[start : start + _MAX_SEND_BYTES], "more_body": True})
            message = {**message, "body": b""}
        await self._send_or_abort(message)
        self._response_complete = "body" in message and not message.get("more_body")

    async def _send_or_abort(self, message: Message) -> None:
        """A client that does not read cannot be sent an error, so a timeout acts as its disconnect."""
        try:
            async with self._send_timeout.limit_wait():
                await self._send(message)
        except ApiError:
            self._connection.abort()
            await self._send(message)  # returns or raises once uvicorn has seen the disconnect
        self._send_timeout.record_transfer(len(message.get("body") or message.get("text") or ""))

    async def _cancel_on_disconnect(self, deadline: asyncio.Timeout) -> None:
        await self._body_received.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self._response_complete:
            deadline.reschedule(0)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(413, f"the request is larger than the limit of {self._max_bytes / 1e6:g} MB")
