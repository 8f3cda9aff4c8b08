"""Warnings about damaged uploads, collected per request for its response's metadata."""

import logging
from contextvars import ContextVar

log = logging.getLogger(__name__)

WARNING_HEADER = "joint-warning"  # also the key in server-sent comments and gRPC trailing metadata
_warnings: ContextVar[list[str]] = ContextVar("warnings")


def collect_warnings() -> list[str]:
    """Start a request: return the list to which `record_warning` appends in the current context."""
    warnings: list[str] = []
    _warnings.set(warnings)
    return warnings


def get_warnings() -> list[str]:
    """Return the warnings of the current request."""
    return _warnings.get([])


def record_warning(message: str) -> None:
    """Log `message` and add it to the warnings of the current request, unless it is a duplicate."""
    if message not in (warnings := get_warnings()):
        warnings.append(message)
        log.warning(message)
