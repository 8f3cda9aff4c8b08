"""OpenAI-compatible routes.

Docstrings appear in the OpenAPI schema, and a route's `name` determines its `operationId` there.
"""

import base64
import io
from pathlib import PurePosixPath
from typing import Annotated, Any

from fastapi import APIRouter, File, Response

from joint.names import normalize_name
from joint.serve.errors import ApiError
from joint.serve.http import schemas
from joint.serve.http.response_schemas import ModelCard, ModelList, SpeechModelList, Transcription, VoiceList
from joint.serve.http.responses import AUDIO_RESPONSES, stream_events, stream_speech
from joint.serve.http.schemas import ServiceDep
from joint.serve.http.transcription_options import build_transcription_options, list_candidate_languages
from joint.serve.http.transcripts import TranscriptRenderer
from joint.serve.service import Service
from joint.tasks.diarization.channels import MAX_CHANNEL_COUNT
from joint.tasks.diarization.diarizer import format_channel_name
from joint.tasks.diarization.options import SpeakerOptions
from joint.tasks.transcribe import merge_transcripts

router = APIRouter()

_SPEECH_MODELS = ("joint", "tts-1", "tts-1-hd", "gpt-4o-mini-tts")
_UNSTREAMED_MODEL = "whisper-1"  # OpenAI ignores `stream` for it
_TRANSCRIPTION_MODELS = (
    _UNSTREAMED_MODEL,
    "gpt-transcribe",
    "gpt-4o-transcribe",
    "gpt-4o-mini-transcribe",
    "gpt-4o-transcribe-diarize",
)
_TRANSCRIPT_RESPONSES: dict[int | str, Any] = {
    200: {"model": Transcription, "content": {"text/plain": {}, "text/event-stream": {}}}
}


@router.post("/v1/audio/transcriptions", responses=_TRANSCRIPT_RESPONSES, name="transcribe")
async def create_transcription(service: ServiceDep, form: Annotated[schemas.TranscriptionRequest, File()]) -> Response:
    """Transcribe a recording. Compatible with OpenAI's route."""
    model = service.select_model(form.encoder, form.decoder)
    options = await service.queue.run_step(lambda: build_transcription_options(model, form))
    format, details = form.response_format, {*form.granularities, *form.include}
    speakers = form.speakers or format in ("diarized_json", "rttm")
    speaker_options = SpeakerOptions(
        speakers=speakers, num_speakers=form.num_speakers, split_channels=form.split_channels
    )
    file_id = PurePosixPath(form.file.filename or "").stem or "recording"
    names = await _list_speaker_names(service, form) if format == "diarized_json" else ()
    renderer = TranscriptRenderer(format, details, form.translate, file_id, names)
    languages = list_candidate_languages(form)
    chunks = service.transcribe(form.file.file, speaker_options, options, _parse_known_speakers(form), languages, model)
    if form.stream and form.model != _UNSTREAMED_MODEL:
        return await stream_events(renderer.generate_events(chunks))
    transcript = merge_transcripts([chunk async for chunk in chunks])
    return await service.queue.run_step(lambda: renderer.create_response(transcript))


@router.post(
    "/v1/audio/translations", responses={200: {"model": Transcription, "content": {"text/plain": {}}}}, name="translate"
)
async def create_translation(service: ServiceDep, form: Annotated[schemas.TranscriptionRequest, File()]) -> Response:
    """Translate a recording into English. Compatible with OpenAI's route, so `stream` is ignored."""
    return await create_transcription(service, form.model_copy(update={"translate": True, "stream": False}))


@router.post("/v1/audio/speech", response_class=Response, responses=AUDIO_RESPONSES, name="speak")
async def create_speech(service: ServiceDep, body: schemas.SpeechRequest) -> Response:
    """Synthesize a text. Compatible with OpenAI's route."""
    voice = body.voice.id if isinstance(body.voice, schemas.VoiceId) else body.voice
    return await stream_speech(service, body, voice, body.lexicon)


@router.get("/v1/models", name="models")
async def list_models() -> ModelList:
    """List aliases of the loaded model, for clients that offer a model selection."""
    return {"object": "list", "data": [*map(_create_model_card, (*_SPEECH_MODELS, *_TRANSCRIPTION_MODELS))]}


@router.get("/v1/models/{model:path}", name="model")
async def get_model(model: str) -> ModelCard:
    """Return a model. Every name selects the loaded model, so every name is found."""
    return _create_model_card(model)


@router.get("/v1/audio/models", name="speech_models")
async def list_speech_models() -> SpeechModelList:
    """List aliases of the loaded model, as chat front ends read them for speech synthesis."""
    return {"models": [*map(_create_model_card, _SPEECH_MODELS)]}


@router.get("/v1/audio/voices", name="voice_descriptions")
async def describe_voices(service: ServiceDep) -> VoiceList:
    """List the voices with a description of each, as chat front ends read them."""
    voices = await service.describe_voices()
    return {"voices": [{"id": name, "name": name, "description": text} for name, text in voices.items()]}


def _create_model_card(name: str) -> ModelCard:
    return {"id": name, "object": "model", "created": 0, "owned_by": "joint"}


async def _list_speaker_names(service: Service, form: schemas.TranscriptionRequest) -> set[str]:
    """Return the labels that identify a person or a channel, unlike the numbered labels of unknown speakers."""
    names = form.known_names or await service.count_recordings()
    channel_count = MAX_CHANNEL_COUNT if form.split_channels else 0
    return {*map(normalize_name, names), *map(format_channel_name, range(channel_count))}


def _parse_known_speakers(form: schemas.TranscriptionRequest) -> list[tuple[str, io.BytesIO]]:
    try:
        samples = [base64.b64decode(url.split(";base64,")[1], validate=True) for url in form.known_references]
        return list(zip(form.known_names, map(io.BytesIO, samples), strict=True))
    except (IndexError, ValueError):
        message = "each known speaker needs a name and a reference that is a base64 data URL"
        raise ApiError(400, message, "known_speaker_references") from None
