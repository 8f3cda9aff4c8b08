"""The HTTP and gRPC servers, which share one event loop and one model."""

import asyncio
import logging
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn

from joint.errors import JointError
from joint.serve.access import is_loopback
from joint.serve.http.app import create_app
from joint.serve.http.connection import HttpConnection
from joint.serve.rpc.server import create_grpc_server
from joint.serve.service import Service
from joint.serve.settings import ServerSettings
from joint.tasks.model import Model

log = logging.getLogger(__name__)

_CLOSE_TIMEOUT_SECONDS = 1  # to flush the last responses


class Server(uvicorn.Server):
    """`run` serves until a signal arrives or `should_exit` is set. `settings` are validated before `load_model`."""

    def __init__(self, load_model: Callable[[], Model], settings: ServerSettings) -> None:
        host, port, grpc_port = _resolve_addresses(settings)
        url_host = f"[{host}]" if ":" in host else host
        self.url, self.grpc_address = f"http://{url_host}:{port}", f"{url_host}:{grpc_port}"
        self.service = Service(load_model(), settings)
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs bytes of malformed uploads
        create_connection: Any = partial(HttpConnection, timeout_seconds=settings.timeout)
        config = uvicorn.Config(
            create_app(self.service),
            host,
            port,
            http=create_connection,
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            ws_max_size=settings.max_bytes,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=_CLOSE_TIMEOUT_SECONDS,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Start gRPC, then HTTP, so that both accept requests once /health responds, and log both addresses."""
        self._grpc_server = create_grpc_server(self.service)
        self._grpc_server.add_insecure_port(self.grpc_address)
        await self._grpc_server.start()
        await super().startup(sockets)
        log.info("serving on %s and gRPC on %s", self.url, self.grpc_address)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """End live streams, let requests finish within the shutdown timeout, abort the rest, and stop both servers."""
        self.service.queue.stopping.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wait_for_requests(), self.service.settings.shutdown_timeout)
        self.service.queue.abort_requests()
        await self._wait_for_requests()
        await asyncio.gather(super().shutdown(sockets), self._grpc_server.stop(_CLOSE_TIMEOUT_SECONDS))

    async def _wait_for_requests(self) -> None:
        while self.service.queue.active_count and not self.force_exit:  # a second Ctrl-C sets `force_exit`
            await asyncio.sleep(0.05)


def warm_up_model(model: Model) -> Model:
    """Open the voice store of `model` and load its lazy components. A task that fails to load only logs a warning."""
    model.store.count_recordings()
    warm_up_calls: dict[str, Callable[[], object]] = {
        "tts": lambda: model.speak("Ready."),
        "asr": model.asr_decoder.warm_up,
    }
    for task in sorted(warm_up_calls.keys() & model.runtime.info.config.tasks):
        try:
            warm_up_calls[task]()
        except JointError as error:
            log.warning("joint: %s", error)
    return model


def _resolve_addresses(settings: ServerSettings) -> tuple[str, int, int]:
    """Validate `settings`, and return the resolved host, the HTTP port and the gRPC port, both checked to be free."""
    api_key, host = settings.api_key, settings.host
    if api_key and not re.fullmatch("[!-~]+", api_key):
        raise JointError("the API key must be printable ASCII without spaces")
    try:
        family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        host = str(address[0])
        if not api_key and not is_loopback(host):
            raise JointError(f"{host} is not a loopback address, so it needs an API key: set JOINT_API_KEY")
        with (
            socket.create_server((host, settings.port), family=family) as http_socket,
            socket.create_server((host, settings.grpc_port), family=family) as grpc_socket,
        ):
            return host, http_socket.getsockname()[1], grpc_socket.getsockname()[1]
    except (OSError, UnicodeError) as error:
        raise JointError(f"cannot listen on {host!r}: {error}") from None
