"""The server's addresses and limits."""

from dataclasses import dataclass, field

MAX_FIELD_BYTES = 4_000_000  # a JSON body, or a form's text field


@dataclass(frozen=True)
class ServerSettings:
    """The options of `joint serve`, by their names."""

    host: str = "127.0.0.1"
    port: int = 8000
    grpc_port: int = 50051
    api_key: str | None = field(default=None, repr=False)
    workers: int = 1
    queue: int = 64  # maximum number of concurrent requests and live streams
    max_megabytes: int = 256
    max_seconds: int = 7200
    timeout: float = 45  # seconds that a client may send or read nothing
    shutdown_timeout: float = 8  # seconds for requests to finish; `docker stop` kills the process after 10

    @property
    def max_bytes(self) -> int:
        """`max_megabytes` in bytes."""
        return self.max_megabytes * 1_000_000
