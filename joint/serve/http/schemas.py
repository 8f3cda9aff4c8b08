"""Request schemas and the service dependency. Class docstrings and descriptions appear in the OpenAPI schema."""

from dataclasses import replace
from typing import Annotated, Literal

from fastapi import Depends, UploadFile
from pydantic import BaseModel, Field
from starlette.requests import HTTPConnection

from joint.audio.encode import AUDIO_FORMATS, OUTPUT_SAMPLE_RATES, Encoding
from joint.audio.writer import TELEPHONE_RATE_HZ
from joint.config import DecoderName
from joint.serve.http.transcripts import TranscriptFormat
from joint.serve.service import Service
from joint.serve.timings import TimingsFormat
from joint.tasks.diarization.options import MAX_SPEAKER_COUNT

OPENAI_SAMPLE_RATE = 24_000
_MODEL_DESCRIPTION = "Ignored: every name selects the loaded model."
_VOICE_DESCRIPTION = "A built-in, enrolled or OpenAI voice name."
_RATE_DESCRIPTION = f"In Hz: one of {', '.join(map(str, OUTPUT_SAMPLE_RATES))}. By default 8000 for µ-law and A-law, "
_ENCODER_DESCRIPTION = "If given, it must name the loaded speech encoder."
_LEXICON_DESCRIPTION = "A JSON object from words to respellings, /IPA/ or ARPAbet."


async def _get_service(connection: HTTPConnection) -> Service:
    return connection.app.state.service


ServiceDep = Annotated[Service, Depends(_get_service)]


class RecordingRequest(BaseModel):
    """One audio or video file."""

    file: UploadFile


class TranscriptionRequest(RecordingRequest):
    """OpenAI's `temperature` and `chunking_strategy` are accepted and ignored."""

    model: str = Field("joint", description=_MODEL_DESCRIPTION)
    response_format: TranscriptFormat = "json"
    encoder: str | None = Field(None, description=_ENCODER_DESCRIPTION)
    decoder: DecoderName | None = Field(None, description="By default the server's.")
    language: str = Field("auto", description="A code such as `de`. `auto` detects the language.")
    languages: list[str] = Field([], alias="languages[]", description="The codes among which to detect the language.")
    translate: bool = Field(False, description="Translate into English.")
    hotwords: list[str] = Field([], description="Names and terms to expect, separated by commas.")
    keywords: list[str] = Field([], alias="keywords[]", description="Added to `hotwords`.")
    prompt: str = Field("", description="Its list items, names and terms are added to `hotwords`.")
    granularities: list[Literal["word", "segment"]] = Field(["segment"], alias="timestamp_granularities[]")
    include: list[Literal["logprobs"]] = Field([], alias="include[]")
    stream: bool = Field(False, description="Respond with server-sent events, unless `model` is `whisper-1`.")
    known_names: list[str] = Field([], alias="known_speaker_names[]", description="Replace the enrolled speakers.")
    known_references: list[str] = Field([], alias="known_speaker_references[]", description="One data URL per name.")
    written: bool = Field(True, description="Use digits, capitalization and punctuation.")
    speakers: bool = Field(False, description="Diarize the speakers. Implied by `diarized_json` and `rttm`.")
    num_speakers: int | None = Field(
        None, ge=1, le=MAX_SPEAKER_COUNT, description="The number of speakers, if known. Implies `speakers`."
    )
    split_channels: bool | None = Field(
        None, description="Transcribe each channel separately. By default `speakers` decides from the signal."
    )


class AudioOutputOptions(BaseModel):
    """The encoding and pitch of generated audio."""

    response_format: str = Field("wav", json_schema_extra={"enum": [*AUDIO_FORMATS]})
    sample_rate: int | None = Field(None, description=_RATE_DESCRIPTION + "16000 for pcm, else the vocoder's.")
    stream_format: Literal["audio", "sse"] | None = Field(
        None, description="If set, wav, flac and m4a are also streamed, with no length in the header."
    )
    pitch: float = Field(0.0, description="A pitch shift of -12 to 12 semitones.")

    @property
    def uses_events(self) -> bool:
        """Whether the response is a stream of server-sent events."""
        return self.stream_format == "sse"

    def create_encoding(self, service: Service) -> Encoding:
        """Return the requested output encoding."""
        return service.create_encoding(
            self.response_format, self.sample_rate, self.uses_events or bool(self.stream_format)
        )


class TextRequest(BaseModel):
    """One text."""

    input: str


class SynthesisOptions(AudioOutputOptions, TextRequest):
    """A text to synthesize, with its output options."""

    input: str = Field(description="Plain text, Markdown or SSML.")
    speed: float = Field(1.0, description="A speaking rate factor of 0.25 to 4.")
    timings: TimingsFormat | None = Field(
        None, description="Respond with server-sent events that carry `words`, and for srt or vtt `subtitles`."
    )

    @property
    def uses_events(self) -> bool:
        """Whether the response is a stream of server-sent events."""
        return super().uses_events or bool(self.timings)


class VoiceId(BaseModel):
    """A voice name in OpenAI's custom voice format."""

    id: str


class SpeechRequest(SynthesisOptions):
    """OpenAI's `instructions` are accepted and ignored."""

    model: str = Field("joint", description=_MODEL_DESCRIPTION)
    voice: str | VoiceId | None = Field(None, description=_VOICE_DESCRIPTION)
    response_format: str = Field("mp3", json_schema_extra={"enum": [*AUDIO_FORMATS]})
    sample_rate: int | None = Field(None, description=_RATE_DESCRIPTION + "else 24000.")
    lexicon: dict[str, str] = Field({}, description=_LEXICON_DESCRIPTION)

    def create_encoding(self, service: Service) -> Encoding:
        """Return the requested output encoding. OpenAI's formats have its sample rate by default."""
        encoding = super().create_encoding(service)
        is_telephone = AUDIO_FORMATS[encoding.format].default_rate == TELEPHONE_RATE_HZ
        return encoding if self.sample_rate or is_telephone else replace(encoding, rate=OPENAI_SAMPLE_RATE)


class CloneRequest(SynthesisOptions):
    """A text and a voice sample."""

    sample: UploadFile = Field(description="A recording of the voice to clone.")
    lexicon: str = Field("{}", description=_LEXICON_DESCRIPTION)


class ConversionRequest(AudioOutputOptions, RecordingRequest):
    """A recording and a target voice."""

    voice: str | None = Field(None, description=_VOICE_DESCRIPTION)
    sample: UploadFile | None = Field(None, description="A recording of the target voice, instead of `voice`.")
    encoder: str | None = Field(None, description=_ENCODER_DESCRIPTION)


class EnrollmentRequest(BaseModel):
    """A speaker name and one or more recordings."""

    name: str
    file: list[UploadFile]


class ThresholdOptions(BaseModel):
    """The decision threshold of a speaker comparison."""

    threshold: float | None = Field(
        None, description="A minimum cosine similarity. By default the calibration decides."
    )


class IdentificationRequest(ThresholdOptions, RecordingRequest):
    """A recording to compare with the enrolled speakers."""


class VerificationRequest(ThresholdOptions):
    """Two recordings to compare."""

    first: UploadFile
    second: UploadFile
