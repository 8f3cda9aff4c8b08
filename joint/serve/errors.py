"""Errors reported to clients, independent of the protocol."""

import logging
import traceback
from typing import Any

from joint.errors import AudioTooLongError, JointError

log = logging.getLogger(__name__)

_CODES = {
    401: "invalid_api_key",
    403: "forbidden",
    404: "not_found",
    408: "timeout",
    413: "too_large",
    429: "rate_limit_exceeded",
    503: "shutting_down",
}
_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}


class ApiError(JointError):
    """An error with the HTTP status code `status`. `param` names the invalid request field."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param = status, param

    @property
    def body(self) -> dict[str, Any]:
        """The JSON body, in OpenAI's error format."""
        error_type, code = _TYPES.get(self.status, "invalid_request_error"), _CODES.get(self.status)
        return {"error": {"message": str(self), "type": error_type, "param": self.param, "code": code}}


class ShutdownError(ApiError):
    """The server refused or ended a request because it is shutting down."""

    def __init__(self) -> None:
        super().__init__(503, "the server is shutting down: try again shortly")


def to_api_error(error: Exception) -> ApiError:
    """Map `error` to an `ApiError`. An internal error is logged without its message, which may quote the request."""
    if isinstance(error, ExceptionGroup):
        return to_api_error(error.exceptions[0])
    if isinstance(error, ApiError):
        return error
    if isinstance(error, JointError):
        return ApiError(413 if isinstance(error, AudioTooLongError) else 400, str(error))
    log.error("%s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return ApiError(500, "internal server error: the server log has the traceback")
