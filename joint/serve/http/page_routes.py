"""Routes that only the web page calls. They change with the page, so the OpenAPI document omits them."""

import base64
from collections.abc import AsyncGenerator, Generator, Sequence
from itertools import groupby
from typing import Annotated, Any

from fastapi import APIRouter, File, Response, UploadFile

from joint.audio.encode import Encoding, encode_audio
from joint.audio.io import LimitedSource, read_blocks
from joint.config.language_codes import LANGUAGE_NAMES
from joint.decoding.ctc import TimedWord
from joint.serve.http import schemas
from joint.serve.http.responses import stream_audio, stream_events
from joint.serve.http.schemas import ServiceDep
from joint.serve.http.transcription_options import build_transcription_options
from joint.serve.http.transcripts import word_to_json
from joint.serve.request_warnings import get_warnings, record_warning
from joint.serve.timings import WordTimings
from joint.tasks.diarization.options import MAX_SPEAKER_COUNT, SpeakerOptions
from joint.tasks.subtitles import to_srt, to_vtt
from joint.text.scripts import join_words

router = APIRouter(prefix="/v1/page", include_in_schema=False)


class SpeechForm(schemas.SynthesisOptions):
    """A text, with a voice `sample` to clone or else a `voice` name."""

    voice: str | None = None
    sample: UploadFile | None = None


@router.get("/settings")
async def get_settings(service: ServiceDep) -> dict[str, Any]:
    """Return the options that the loaded model supports, and the limits that the page checks before an upload."""
    codes = await service.queue.run_step(lambda: service.model.languages)
    return {
        "languages": {code: LANGUAGE_NAMES.get(code, code).title() for code in codes},
        "supports_hotwords": service.model.asr_decoder.uses_whisper,
        "max_speaker_count": MAX_SPEAKER_COUNT,
        "max_bytes": service.settings.max_bytes,
    }


@router.post("/audio")
async def transcode_audio(service: ServiceDep, form: Annotated[schemas.RecordingRequest, File()]) -> Response:
    """Return a recording as 16 kHz mono FLAC, for a browser that cannot decode its format."""
    options = schemas.AudioOutputOptions.model_validate({"response_format": "flac"})

    def generate_steps() -> Generator[bytes, None, None]:
        source = LimitedSource(form.file.file, service.settings.max_seconds, "the recording", record_warning)
        yield from encode_audio(read_blocks(source), Encoding("flac"))

    return await stream_audio(service.queue.stream_steps(generate_steps()), options)


@router.post("/transcripts")
async def stream_transcript(service: ServiceDep, form: Annotated[schemas.TranscriptionRequest, File()]) -> Response:
    """Send `progress` events with the `seconds` read, and then a `done` event with the transcript in each format."""
    options = await service.queue.run_step(lambda: build_transcription_options(service.model, form))
    speaker_options = SpeakerOptions(
        speakers=form.speakers, num_speakers=form.num_speakers, split_channels=form.split_channels
    )

    async def generate_events() -> AsyncGenerator[dict[str, Any], None]:
        words: list[TimedWord] = []
        async for chunk in service.transcribe(form.file.file, speaker_options, options):
            words += chunk.words
            yield {"type": "progress", "seconds": chunk.duration}
        transcript = await service.queue.run_step(lambda: _format_transcript(words))
        yield {"type": "done", "warnings": get_warnings(), **transcript}

    return await stream_events(generate_events())


@router.post("/speech")
async def stream_timed_speech(service: ServiceDep, form: Annotated[SpeechForm, File()]) -> Response:
    """Send `audio` events with the parts of a WAV file in base64, and then a `done` event with the text's words."""
    voice, timings = form.sample.file if form.sample else form.voice, WordTimings("json")
    chunks = service.speak(form.input, voice, form.speed, form.pitch, service.create_encoding("wav", None), {}, timings)

    async def generate_events() -> AsyncGenerator[dict[str, Any], None]:
        async for chunk in chunks:
            yield {"type": "audio", "data": base64.b64encode(chunk).decode()}
        words = [TimedWord(word.text, word.start, word.end) for word in timings.pop_words()]
        transcript = await service.queue.run_step(lambda: _format_transcript(words))
        yield {"type": "done", "warnings": get_warnings(), **transcript}

    return await stream_events(generate_events())


def _format_transcript(words: Sequence[TimedWord]) -> dict[str, Any]:
    """Return the speaker `turns` of `words` for display, and the contents of the `files` to download, by suffix."""
    turns, lines = [], []
    for speaker, group in groupby(words, lambda word: word.speaker):
        turn_words = list(group)
        text = join_words(word.text for word in turn_words)
        turns.append({"speaker": speaker, "text": text, "words": [word_to_json(word) for word in turn_words]})
        lines.append(f"{speaker}: {text}\n" if speaker else f"{text}\n")
    return {"turns": turns, "files": {"txt": "".join(lines), "srt": to_srt(words), "vtt": to_vtt(words)}}
