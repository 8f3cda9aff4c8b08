"""Routes outside the OpenAI API: cloning, conversion, speakers, embeddings and streaming transcription.

Docstrings appear in the OpenAPI schema, and a route's `name` determines its `operationId` there.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

import msgspec
from fastapi import APIRouter, File, Query, Response, WebSocket, WebSocketDisconnect

from joint.config import SAMPLE_RATE
from joint.decoding.options import TranscriptionOptions
from joint.runtime.protocol import FloatArray
from joint.serve.errors import ApiError, to_api_error
from joint.serve.http import schemas
from joint.serve.http.response_schemas import FrameEmbeddings, Speaker, SpeakerList, VectorEmbedding, VoiceNames
from joint.serve.http.responses import AUDIO_RESPONSES, stream_audio, stream_speech
from joint.serve.http.schemas import ServiceDep
from joint.serve.http.transcripts import word_to_json
from joint.serve.service import Service
from joint.serve.streaming_asr import transcribe_pcm_stream
from joint.tasks.diarization.options import SpeakerOptions
from joint.tasks.speakers.recognition import IdentificationResult, VerificationResult
from joint.tasks.streaming import StreamingUpdate

router = APIRouter()

_SUBPROTOCOL = "joint"
_CLOSE_CODES = {413: 1009, 500: 1011, 503: 1012}


@router.post("/v1/audio/clones", response_class=Response, responses=AUDIO_RESPONSES, name="clone")
async def clone_voice(service: ServiceDep, form: Annotated[schemas.CloneRequest, File()]) -> Response:
    """Synthesize a text in the voice of a sample."""
    try:
        lexicon = msgspec.json.decode(form.lexicon, type=dict[str, str])
    except msgspec.DecodeError as error:
        raise ApiError(
            400, f"lexicon: expected a JSON object of words and pronunciations: {error}", "lexicon"
        ) from None
    return await stream_speech(service, form, form.sample.file, lexicon)


@router.post("/v1/audio/conversions", response_class=Response, responses=AUDIO_RESPONSES, name="convert")
async def convert_voice(service: ServiceDep, form: Annotated[schemas.ConversionRequest, File()]) -> Response:
    """Convert a recording to another voice."""
    if form.sample and form.voice:
        raise ApiError(400, "give a voice or a sample, not both", "voice")
    service.select_model(form.encoder)
    voice = form.sample.file if form.sample else form.voice
    return await stream_audio(service.convert(form.file.file, voice, form.pitch, form.create_encoding(service)), form)


@router.get("/v1/voices", name="voices")
async def list_voices(service: ServiceDep) -> VoiceNames:
    """List the built-in and enrolled `voices`, default first, and the `aliases` for OpenAI's voice names."""
    return {"voices": list(await service.describe_voices()), "aliases": service.aliases}


@router.get("/v1/speakers", name="speakers")
async def list_speakers(service: ServiceDep) -> SpeakerList:
    """List the enrolled `speakers`."""
    counts = await service.count_recordings()
    return {"speakers": [Speaker(name=name, recordings=count) for name, count in counts.items()]}


@router.post("/v1/speakers", name="enroll")
async def enroll_speaker(service: ServiceDep, form: Annotated[schemas.EnrollmentRequest, File()]) -> Speaker:
    """Add recordings of a speaker. If one is unusable, none is added."""
    return {"name": form.name, "recordings": await service.enroll(form.name, [upload.file for upload in form.file])}


@router.delete("/v1/speakers", status_code=204, name="remove_by_query")
@router.delete("/v1/speakers/{name:path}", status_code=204, name="remove")
async def remove_speaker(service: ServiceDep, name: str) -> None:
    """Remove a speaker from the voice store. The query form also takes `.` and `..`, which a path cannot hold."""
    await service.remove_speaker(name)


@router.post("/v1/speakers/identify", name="identify")
async def identify_speaker(
    service: ServiceDep, form: Annotated[schemas.IdentificationRequest, File()]
) -> IdentificationResult:
    """Return the enrolled speaker of a recording, or `unknown`."""
    return await service.identify(form.file.file, form.threshold)


@router.post("/v1/speakers/verify", name="verify")
async def verify_speaker(
    service: ServiceDep, form: Annotated[schemas.VerificationRequest, File()]
) -> VerificationResult:
    """Return whether two recordings have the same speaker."""
    return await service.verify(form.first.file, form.second.file, form.threshold)


@router.post("/v1/embeddings/speaker", response_model=VectorEmbedding)
async def embed_speaker(service: ServiceDep, form: Annotated[schemas.RecordingRequest, File()]) -> Response:
    """Return the speaker embedding of a recording, a unit vector."""
    return await _create_embedding_response(service, await service.embed_speaker(form.file.file))


@router.post("/v1/embeddings/speech", response_model=FrameEmbeddings)
async def embed_speech(service: ServiceDep, form: Annotated[schemas.RecordingRequest, File()]) -> Response:
    """Embed a recording in the shared speech-text space, at 50 frames per second."""
    return await _create_embedding_response(service, await service.embed_speech(form.file.file))


@router.post("/v1/embeddings/text", response_model=FrameEmbeddings)
async def embed_text(service: ServiceDep, body: schemas.TextRequest) -> Response:
    """Embed a text in the shared speech-text space, with the default voice's predicted durations."""
    return await _create_embedding_response(service, await service.embed_text(body.input))


@router.websocket("/v1/audio/live")
async def transcribe_live(
    service: ServiceDep,
    socket: WebSocket,
    rate: int = SAMPLE_RATE,
    written: bool = True,
    language: str | None = None,
    translate: bool = False,
    hotwords: Annotated[list[str] | None, Query()] = None,
    speakers: bool = False,
    num_speakers: int | None = None,
    split_channels: bool | None = None,
    encoder: str | None = None,
    decoder: str | None = None,
) -> None:
    """Transcribe 16-bit PCM at `rate` Hz from binary messages, until the text message `end`."""
    options = TranscriptionOptions(
        written=written, language=language, translate=translate, hotwords=",".join(hotwords or ())
    )
    speaker_options = SpeakerOptions(speakers=speakers, num_speakers=num_speakers, split_channels=split_channels)

    async def read_chunks() -> AsyncIterator[bytes | None]:
        while (message := await socket.receive())["type"] == "websocket.receive":
            if message.get("text") not in (None, "end"):
                raise ApiError(400, "send 16-bit PCM in binary messages, and then the text `end`")
            yield message.get("bytes")
        raise WebSocketDisconnect

    async def send_update(update: StreamingUpdate, has_speakers: bool) -> None:
        update_type = "speakers" if has_speakers else "final" if update.final else "partial"
        words = [word_to_json(word) for word in update.words]
        await socket.send_json(
            {"type": update_type, "text": update.text, "start": update.start, "end": update.end, "words": words}
        )

    await socket.accept(_SUBPROTOCOL if _SUBPROTOCOL in socket.scope["subprotocols"] else None)
    with suppress(WebSocketDisconnect):
        try:
            model = service.select_model(encoder, decoder)
            await transcribe_pcm_stream(service, model, read_chunks(), send_update, rate, options, speaker_options)
        except* WebSocketDisconnect:
            pass
        except* Exception as errors:
            api_error = to_api_error(errors)
            await socket.send_json({"type": "error", **api_error.body})
            await socket.close(_CLOSE_CODES.get(api_error.status, 1008))
        else:
            await socket.close()


async def _create_embedding_response(service: Service, values: FloatArray) -> Response:
    """Serialize `values` on a worker: FastAPI would validate millions of floats on the event loop."""
    body = await service.queue.run_step(lambda: msgspec.json.encode({"embedding": values.tolist()}))
    return Response(body, media_type="application/json")
