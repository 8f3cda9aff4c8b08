"""HTTP responses for errors, audio streams and server-sent events."""

import base64
import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from joint.audio.encode import AUDIO_FORMATS
from joint.serve.errors import ApiError, to_api_error
from joint.serve.http.schemas import AudioOutputOptions, SynthesisOptions
from joint.serve.request_warnings import WARNING_HEADER, get_warnings
from joint.serve.service import RequestedVoice, Service
from joint.serve.timings import WordTimings

Event = dict[str, Any]

_AUDIO_CONTENT = {
    format.media_type: {"schema": {"type": "string", "format": "binary"}} for format in AUDIO_FORMATS.values()
}
AUDIO_RESPONSES: dict[int | str, Any] = {200: {"content": {**_AUDIO_CONTENT, "text/event-stream": {}}}}
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 429: {"retry-after": "1"}}
_ZERO_USAGE = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}


def create_error_response(error: ApiError) -> Response:
    """Return `error` as JSON, with the headers that its status code calls for."""
    return JSONResponse(error.body, error.status, _ERROR_HEADERS.get(error.status))


async def stream_audio(
    chunks: AsyncGenerator[bytes, None], options: AudioOutputOptions, timings: WordTimings | None = None
) -> Response:
    """Stream `chunks` as `options` specifies. The first is computed before the headers, so invalid input gets a 4xx."""

    def pop_timings() -> Event:
        words = timings.pop_words() if timings else None
        return {} if words is None else {"words": [{"word": x.text, "start": x.start, "end": x.end} for x in words]}

    async def generate_events() -> AsyncGenerator[Event, None]:
        async for chunk in chunks:
            yield {"type": "speech.audio.delta", "audio": base64.b64encode(chunk).decode(), **pop_timings()}
        subtitles = {"subtitles": timings.subtitles} if timings and timings.subtitles is not None else {}
        yield {"type": "speech.audio.done", "usage": _ZERO_USAGE, **subtitles}

    if options.uses_events:
        return await stream_events(generate_events())
    return _PrefetchedResponse(await anext(chunks), chunks, AUDIO_FORMATS[options.response_format].media_type)


async def stream_speech(
    service: Service, options: SynthesisOptions, voice: RequestedVoice, lexicon: Mapping[str, str]
) -> Response:
    """Synthesize and stream the text of `options` in `voice`."""
    encoding, timings = options.create_encoding(service), WordTimings(options.timings) if options.timings else None
    chunks = service.speak(options.input, voice, options.speed, options.pitch, encoding, lexicon, timings)
    return await stream_audio(chunks, options, timings)


async def stream_events(events: AsyncGenerator[Event, None]) -> Response:
    """Stream `events` as server-sent events. An exception after the first event is sent as a final error event."""

    def encode_event(event: Event) -> bytes:
        return f"data: {json.dumps(event)}\n\n".encode()

    async def encode_remaining_events() -> AsyncGenerator[bytes, None]:
        try:
            async for event in events:
                yield encode_event(event)
            for warning in get_warnings():  # the headers were sent before the upload was decoded
                yield f": {WARNING_HEADER}: {warning}\n\n".encode()
        except Exception as error:
            yield encode_event({"type": "error", **to_api_error(error).body})

    return _PrefetchedResponse(encode_event(await anext(events)), encode_remaining_events(), "text/event-stream")


class _PrefetchedResponse(StreamingResponse):
    """Sends the already computed `first_chunk`, then `later_chunks`."""

    def __init__(self, first_chunk: bytes, later_chunks: AsyncGenerator[bytes, None], media_type: str) -> None:
        async def chain_chunks() -> AsyncGenerator[bytes, None]:
            yield first_chunk
            async for chunk in later_chunks:
                yield chunk

        super().__init__(chain_chunks(), media_type=media_type)
        self._later_chunks = later_chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Skip Starlette's disconnect listener, since `AccessMiddleware` handles disconnects."""
        async with aclosing(self._later_chunks):
            await self.stream_response(send)
