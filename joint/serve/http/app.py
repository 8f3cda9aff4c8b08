"""The FastAPI application: routes, static files and error handlers, wrapped in `AccessMiddleware`."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from fastapi.responses import FileResponse
from starlette.exceptions import HTTPException

from joint import __version__
from joint.serve.errors import ApiError
from joint.serve.http import openai_routes, page_routes, routes
from joint.serve.http.middleware import AccessMiddleware
from joint.serve.http.response_schemas import ERROR_RESPONSES, Health
from joint.serve.http.responses import create_error_response
from joint.serve.rpc.server import PROTO_PATH
from joint.serve.service import Service
from joint.serve.settings import MAX_FIELD_BYTES

_PAGE_DIRECTORY = Path(__file__).parents[1] / "page"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".proto": "text/plain"}


def create_app(service: Service) -> FastAPI:
    """Create the application for `service`."""
    app = FastAPI(
        title="joint",
        version=__version__,
        docs=None,  # FastAPI's documentation pages load scripts from a CDN
        telemetry={"logs": False},  # these logs would contain request data
        form_limits={"max_part_size": MAX_FIELD_BYTES, "max_files": 100, "max_fields": 200},
    )
    app.state.service = service
    app.add_middleware(AccessMiddleware, service=service)
    for error_class in (HTTPException, RequestValidationError, WebSocketRequestValidationError):
        app.add_exception_handler(error_class, _handle_request_error)
    for router in (openai_routes.router, routes.router, page_routes.router):
        app.include_router(router, responses=ERROR_RESPONSES)

    health_responses: dict[int | str, Any] = {
        503: {"model": Health, "description": "Saturated or stopping"},
        "4XX": ERROR_RESPONSES["4XX"],
    }

    @app.get("/health", name="health", responses=health_responses)
    async def get_health(response: Response) -> Health:
        """Report the server's load. The status is 503 while new requests are refused. It needs no API key."""
        queue = service.queue
        response.status_code = 200 if queue.status == "ok" else 503
        return {"status": queue.status, "requests": queue.active_count, "capacity": queue.capacity}

    files = {"/": _PAGE_DIRECTORY / "index.html", "/docs": _PAGE_DIRECTORY / "docs.html"}
    for route, file in (files | {f"/{file.name}": file for file in (*_PAGE_DIRECTORY.iterdir(), PROTO_PATH)}).items():
        _add_file_route(app, route, file)
    if service.settings.api_key:
        schema = app.openapi()  # cached, so these edits apply to /openapi.json
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
    return app


def _add_file_route(app: FastAPI, route: str, file: Path) -> None:
    @app.get(route, include_in_schema=False)
    async def get_file() -> Response:
        return FileResponse(file, media_type=_MEDIA_TYPES.get(file.suffix))


async def _handle_request_error(_: Any, error: Any) -> Response:
    if isinstance(error, HTTPException):
        return create_error_response(ApiError(error.status_code, error.detail))
    first_error = error.errors()[0]
    param = next((part for part in first_error["loc"][1:] if isinstance(part, str)), None)
    return create_error_response(ApiError(400, f"{param or 'the body'}: {first_error['msg']}", param))
