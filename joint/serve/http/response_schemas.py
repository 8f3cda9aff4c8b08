"""JSON response bodies. Their docstrings, those of the fields included, appear in the OpenAPI schema."""

from typing import Any, Literal, NotRequired, TypedDict

from pydantic import with_config

documented = with_config(use_attribute_docstrings=True)


@documented
class ErrorDetail(TypedDict):
    """An error in OpenAI's format."""

    message: str
    """The cause, in one line."""
    type: Literal["invalid_request_error", "rate_limit_error", "server_error"]
    param: str | None
    """The invalid request field, if known."""
    code: str | None
    """A name for the status, such as `invalid_api_key`."""


class ErrorResponse(TypedDict):
    """The body of every error response."""

    error: ErrorDetail


@documented
class Health(TypedDict):
    """The server's load."""

    status: Literal["ok", "saturated", "stopping"]
    """Unless `ok`, new requests are refused."""
    requests: int
    """The number of requests and live streams in progress."""
    capacity: int
    """The limit of `requests`."""


@documented
class Word(TypedDict):
    """A recognized word."""

    word: str
    start: float
    """In seconds."""
    end: float
    """In seconds."""
    confidence: float
    """From 0 to 1."""
    speaker: str | None
    """Null unless speakers or channels were requested."""


@documented
class TextSpan(TypedDict):
    """Consecutive words."""

    text: str
    start: float
    """In seconds."""
    end: float
    """In seconds."""


@documented
class Segment(TextSpan):
    """A subtitle cue of `verbose_json`. Its text starts with a space."""

    id: int
    avg_logprob: float
    """The mean logarithm of its words' confidences."""
    compression_ratio: float
    """Of its text, under zlib."""
    no_speech_prob: float
    """Always 0."""
    seek: int
    """Always 0."""
    temperature: float
    """Always 0."""
    tokens: list[int]
    """Always empty."""


@documented
class SpeakerTurn(TextSpan):
    """A segment of `diarized_json`."""

    type: Literal["transcript.text.segment"]
    id: str
    speaker: str
    """A known or enrolled name, or else `A`, `B`, ... in order of appearance."""


@documented
class Logprob(TypedDict):
    """The confidence of a word."""

    token: str
    """The word."""
    logprob: float
    bytes: list[int]
    """The word in UTF-8."""


class Language(TypedDict):
    """A language `code` such as `de`."""

    code: str


class Usage(TypedDict):
    """The duration of the recording."""

    type: Literal["duration"]
    seconds: float


@documented
class Transcription(TypedDict):
    """A transcript in the format `json`, `verbose_json` or `diarized_json`."""

    text: str
    languages: list[Language]
    """The language that is spoken most. Empty if none was detected."""
    usage: Usage
    logprobs: NotRequired[list[Logprob]]
    """If `include[]` has `logprobs`."""
    task: NotRequired[Literal["transcribe", "translate"]]
    """Not in `json`."""
    language: NotRequired[str]
    """The English name of the text's language. Not in `json`."""
    duration: NotRequired[float]
    """In seconds. Not in `json`."""
    segments: NotRequired[list[Segment] | list[SpeakerTurn]]
    """Cues in `verbose_json`, and speaker turns in `diarized_json`."""
    words: NotRequired[list[Word]]
    """In `verbose_json`, if `timestamp_granularities[]` has `word`."""


@documented
class ModelCard(TypedDict):
    """A name of the loaded model."""

    id: str
    object: Literal["model"]
    created: int
    """Always 0."""
    owned_by: str


class ModelList(TypedDict):
    """Model names in OpenAI's format."""

    object: Literal["list"]
    data: list[ModelCard]


class SpeechModelList(TypedDict):
    """Model names for speech synthesis."""

    models: list[ModelCard]


@documented
class VoiceNames(TypedDict):
    """The values that `voice` takes."""

    voices: list[str]
    """The built-in names, default first, then the enrolled ones."""
    aliases: dict[str, str]
    """The built-in voice for each of OpenAI's voice names."""


@documented
class VoiceCard(TypedDict):
    """A built-in or enrolled voice."""

    id: str
    """The value for `voice`."""
    name: str
    """The same as `id`."""
    description: str
    """A built-in voice's mean pitch, or an enrolled one's number of recordings."""


class VoiceList(TypedDict):
    """The built-in voices, default first, then the enrolled ones."""

    voices: list[VoiceCard]


@documented
class Speaker(TypedDict):
    """An enrolled speaker."""

    name: str
    recordings: int
    """The number of recordings in the voice store."""


class SpeakerList(TypedDict):
    """The enrolled speakers, ordered by name."""

    speakers: list[Speaker]


class VectorEmbedding(TypedDict):
    """An embedding [channels]."""

    embedding: list[float]


class FrameEmbeddings(TypedDict):
    """An embedding [frames, channels]."""

    embedding: list[list[float]]


ERROR_RESPONSES: dict[int | str, Any] = {
    "4XX": {"model": ErrorResponse, "description": "Invalid input, no access, a timeout, a limit or a full queue"},
    "5XX": {"model": ErrorResponse, "description": "An internal error, or the server is shutting down"},
}
