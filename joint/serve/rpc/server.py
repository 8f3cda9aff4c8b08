"""The gRPC server. It compiles speech.proto at startup, so there is no generated code to keep in sync."""

import logging
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory  # type: ignore
from grpc_tools import protoc  # type: ignore[import-untyped]

from joint.serve.access import check_api_key, check_origin
from joint.serve.errors import ApiError, to_api_error
from joint.serve.request_warnings import WARNING_HEADER, collect_warnings
from joint.serve.rpc.methods import SpeechCall
from joint.serve.service import Service

log = logging.getLogger(__name__)

PROTO_PATH = Path(__file__).parents[1] / "speech.proto"
_STATUS_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    413: grpc.StatusCode.OUT_OF_RANGE,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}


def create_grpc_server(service: Service) -> Any:
    """Create the `grpc.aio.Server` for `service`.

    Every method is registered as stream-stream, which has the same wire format as unary, so that the API key and
    the queue capacity are checked before an upload is read.
    """
    descriptor = _compile_proto().services_by_name["Speech"]
    handlers = {
        method.name: grpc.stream_stream_rpc_method_handler(partial(_handle_call, service, method))
        for method in descriptor.methods
    }
    timeout_ms = min(int(service.settings.timeout * 1000), 2**31 - 1)
    options = {
        "grpc.max_receive_message_length": min(service.settings.max_bytes, 2**31 - 1),
        "grpc.so_reuseport": 0,  # otherwise a second server on the port silently receives half of the calls
        "grpc.keepalive_time_ms": 30_000,  # detects clients that disconnected without closing the connection
        "grpc.server_handshake_timeout_ms": timeout_ms,
        "grpc.max_connection_idle_ms": timeout_ms,  # without a call; a client reconnects when it needs to
    }
    generic_handler = grpc.method_handlers_generic_handler(descriptor.full_name, handlers)
    return grpc.aio.server(handlers=[generic_handler], options=list(options.items()))


def _compile_proto() -> Any:
    with TemporaryDirectory() as directory:
        path = Path(directory, "descriptors")
        protoc.main(["protoc", f"--proto_path={PROTO_PATH.parent}", f"--descriptor_set_out={path}", PROTO_PATH.name])
        file = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file[0]
    return descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())


async def _handle_call(service: Service, method: Any, _: Any, context: Any) -> None:
    request_class, response_class = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    metadata, start_time, outcome = dict(context.invocation_metadata()), time.perf_counter(), "dropped"
    warnings, send_timeout = collect_warnings(), service.create_timeout("send")

    async def read_requests() -> AsyncIterator[Any]:
        while (data := await context.read()) is not grpc.aio.EOF:
            try:
                yield request_class.FromString(data)
            except message.DecodeError:
                raise ApiError(400, f"the message is not a {method.input_type.name}") from None

    async def write_response(fields: dict[str, Any]) -> None:
        data = response_class(**fields).SerializeToString()
        try:
            async with send_timeout.limit_wait():
                await context.write(data)
        except grpc.aio.InternalError:
            raise ApiError(400, "the client disconnected") from None
        send_timeout.record_transfer(len(data))

    try:
        check_origin(metadata)  # browsers reach gRPC only through a proxy, which forwards their headers
        check_api_key(metadata, service.settings.api_key)
        with service.queue.acquire_slot():
            requests = read_requests()
            async with service.create_timeout("read").limit_wait():
                first_request = await anext(requests, None)
            call = SpeechCall(service, first_request or request_class(), requests, write_response)
            await getattr(call, method.name)()
        context.set_trailing_metadata([(WARNING_HEADER, warning) for warning in warnings])
        outcome = "OK"
    except Exception as error:
        api_error = to_api_error(error)
        outcome = _STATUS_CODES[api_error.status].name
        context.set_code(_STATUS_CODES[api_error.status])
        context.set_details(str(api_error))
    finally:
        log.info("%s %s %.2f s", method.name, outcome, time.perf_counter() - start_time)
