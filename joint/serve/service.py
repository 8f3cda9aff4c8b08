"""The model's tasks for both HTTP and gRPC, with input limits and queueing. Requests never name file paths."""

from collections.abc import AsyncGenerator, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Literal

from joint.audio.encode import AUDIO_FORMATS, Encoding, encode_audio
from joint.audio.io import AudioSource, LimitedSource
from joint.decoding.asr_decoder import AsrDecoder
from joint.decoding.options import TranscriptionOptions
from joint.runtime.protocol import FloatArray
from joint.runtime.voice import Voice
from joint.serve.batching import DecoderBatcher, RequestDecoder
from joint.serve.errors import ApiError
from joint.serve.job_queue import JobQueue
from joint.serve.request_warnings import record_warning
from joint.serve.settings import ServerSettings
from joint.serve.timeouts import ClientTimeout
from joint.serve.timings import WordTimings
from joint.storage.encoders import get_native_encoder_name
from joint.storage.voice_store import VoiceStore
from joint.tasks.diarization.options import SpeakerOptions
from joint.tasks.model import Model
from joint.tasks.speakers.recognition import IdentificationResult, VerificationResult, enroll_speaker
from joint.tasks.transcribe import Transcript
from joint.tasks.voices import HIGH_PITCH_MIN_HZ, UnknownVoiceError

RequestedVoice = str | BinaryIO | None  # a name, an uploaded sample, or the default voice

MAX_CLIP_SECONDS = 300  # audio processed in one step: a voice sample, or speech to embed
MAX_EMBEDDING_CHARACTERS = 5_000  # text to embed, and speaker names
MAX_CHARACTERS = 100_000  # text to synthesize
MAX_FILE_COUNT = 20  # recordings per enrollment, and known speakers per transcription

_HIGH_PITCH_VOICES = ("alloy", "nova", "shimmer", "coral", "sage", "marin")
_LOW_PITCH_VOICES = ("echo", "onyx", "fable", "ash", "ballad", "verse", "cedar")


class Service:
    """Runs the methods of `model` on the job queue. Files are uploads; other parameters are those of `Model`."""

    def __init__(self, model: Model, settings: ServerSettings) -> None:
        self.model, self.settings, self.queue = model, settings, JobQueue(settings.workers, settings.queue)
        self.aliases, self._batcher = _map_openai_voices(model.runtime.voices), DecoderBatcher(self.queue)
        self._models: dict[str, Model] = {}  # by decoder name

    def create_timeout(self, direction: Literal["read", "send"]) -> ClientTimeout:
        """Return the timeout for one `direction` of a new request."""
        return ClientTimeout(self.queue, self.settings.timeout, direction)

    def select_model(self, encoder: str | None, decoder: Any = None) -> Model:
        """Return the model with the `decoder` name, or by default its own. `encoder` may name only the loaded one."""
        runtime = self.model.runtime
        directory = runtime.encoder_directory
        loaded = directory.name if directory else get_native_encoder_name(runtime.info.config.speech)
        if encoder and encoder != loaded:
            raise ApiError(400, f"this server has only the encoder {loaded}: see `joint serve --encoder`", "encoder")
        if decoder in (None, "", self.model.asr_decoder.decoder):
            return self.model
        if decoder not in self._models:
            self._models[decoder] = Model(runtime, self.model.store, AsrDecoder(runtime, decoder))
        return self._models[decoder]

    async def transcribe(
        self,
        file: BinaryIO,
        speaker_options: SpeakerOptions,
        options: TranscriptionOptions,
        known_speakers: Sequence[tuple[str, BinaryIO]] = (),
        candidate_languages: Collection[str] = (),
        selected_model: Model | None = None,
    ) -> AsyncGenerator[Transcript, None]:
        """Yield a transcript per chunk of `file`. `known_speakers` (name, sample) replace the voice store.

        `candidate_languages`, if any, are the codes among which Whisper detects the language.
        `selected_model` is a result of `select_model`.
        """

        def generate_steps() -> Generator[Transcript, None, None]:
            with ExitStack() as stack:
                model = selected_model or self.model
                store, decoder = model.store, model.asr_decoder
                if known_speakers:
                    store = VoiceStore(Path(stack.enter_context(TemporaryDirectory()), "voices.db"))
                if decoder.uses_whisper:
                    decoder = RequestDecoder(decoder, self._batcher, candidate_languages)
                if known_speakers or decoder.uses_whisper:
                    model = Model(model.runtime, store, decoder)
                    if speaker_options["speakers"] or speaker_options["num_speakers"]:
                        model.speaker_recognizer.calibration = self.model.speaker_recognizer.calibration
                for name, sample in known_speakers:
                    enroll_speaker(
                        model.store, name, [self._limit_clip(sample, "a speaker's reference")], builtin_voices=()
                    )
                yield from model.transcribe_pieces(self._limit_recording(file), **speaker_options, **options)

        _check_file_count(known_speakers)
        with self._batcher.track_request():
            async with aclosing(self.queue.stream_steps(generate_steps())) as transcripts:
                async for transcript in transcripts:
                    yield transcript

    def create_encoding(self, format: str, sample_rate: int | None, streaming: bool = False) -> Encoding:
        """Return the encoding for `format`. `sample_rate` defaults to that of the format, or else of the vocoder."""
        if sample_rate is None:
            sample_rate = (format in AUDIO_FORMATS and AUDIO_FORMATS[format].default_rate) or self.model.sample_rate
        return Encoding(format, sample_rate, streaming)

    def speak(
        self,
        text: str,
        voice: RequestedVoice,
        speed: float,
        pitch: float,
        encoding: Encoding,
        lexicon: Mapping[str, str],
        timings: WordTimings | None,
    ) -> AsyncGenerator[bytes, None]:
        """Yield `text` as encoded speech, one sentence at a time. `pitch` is in semitones. `timings` gets the words."""

        def generate_samples() -> Iterator[FloatArray]:
            chunks = self.model.speak_timed_pieces(
                text, self._resolve_voice(voice), speed, pitch, sample_rate=encoding.rate, lexicon=dict(lexicon) or None
            )
            sample_count = 0
            for chunk in timings.collect_words(chunks) if timings else chunks:
                if (sample_count := sample_count + len(chunk.samples)) > self.settings.max_seconds * encoding.rate:
                    raise ApiError(413, f"the speech is longer than the limit of {self.settings.max_seconds} s")
                yield chunk.samples

        def generate_steps() -> Generator[bytes, None, None]:
            yield from encode_audio(generate_samples(), encoding, encoding.rate)

        _check_text_length(text, MAX_CHARACTERS)
        return self.queue.stream_steps(generate_steps())

    def convert(
        self, file: BinaryIO, voice: RequestedVoice, pitch: float, encoding: Encoding
    ) -> AsyncGenerator[bytes, None]:
        """Yield `file` converted to `voice`, as encoded chunks. `pitch` is in semitones."""

        def generate_steps() -> Generator[bytes, None, None]:
            source, target = self._limit_recording(file), self._resolve_voice(voice)
            chunks = self.model.convert_pieces(source, target, pitch, sample_rate=encoding.rate)
            yield from encode_audio(chunks, encoding, encoding.rate)

        return self.queue.stream_steps(generate_steps())

    async def describe_voices(self) -> dict[str, str]:
        """Return a description of each built-in voice, default first, then of each enrolled one."""
        descriptions: dict[str, str] = {}
        for name, voice in self.model.runtime.voices.items():
            pitch = "high" if voice.mean_f0_hz > HIGH_PITCH_MIN_HZ else "low"
            descriptions[name] = (
                f"{'built-in' if descriptions else 'default'}, {pitch} pitch ({voice.mean_f0_hz:.0f} Hz)"
            )
        for name, count in (await self.count_recordings()).items():
            descriptions[name] = f"enrolled from {count} recording{'s' * (count > 1)}"
        return descriptions

    async def count_recordings(self) -> dict[str, int]:
        """Return the number of recordings of each enrolled speaker."""
        return await self.queue.run_step(self.model.store.count_recordings)

    async def enroll(self, name: str, files: Sequence[BinaryIO]) -> int:
        """Enroll `files` as `name`, and return the speaker's total number of recordings."""
        _check_file_count(files)
        _check_text_length(name, MAX_EMBEDDING_CHARACTERS)
        clips = [self._limit_clip(file, f"recording {position}") for position, file in enumerate(files, 1)]
        await self.queue.run_step(lambda: self.model.enroll(name, *clips))
        return (await self.count_recordings()).get(name, 0)

    async def remove_speaker(self, name: str) -> None:
        """Remove `name` from the voice store, or raise 404."""
        if name not in await self.count_recordings():
            raise ApiError(404, "no speaker of that name is enrolled", "name")
        await self.queue.run_step(lambda: self.model.store.remove_speaker(name))

    async def identify(self, file: BinaryIO, threshold: float | None) -> IdentificationResult:
        """Identify the speaker of `file`. `threshold` is the minimum cosine similarity."""
        _check_threshold(threshold)
        if not await self.count_recordings():
            raise ApiError(400, "nobody is enrolled: enroll a speaker first")
        return await self.queue.run_step(lambda: self.model.identify(self._limit_clip(file), threshold))

    async def verify(self, first: BinaryIO, second: BinaryIO, threshold: float | None) -> VerificationResult:
        """Compare the speakers of `first` and `second`. `threshold` is the minimum cosine similarity."""
        _check_threshold(threshold)
        clips = self._limit_clip(first, "the first recording"), self._limit_clip(second, "the second recording")
        return await self.queue.run_step(lambda: self.model.verify(*clips, threshold))

    async def embed_speaker(self, file: BinaryIO) -> FloatArray:
        """Return the speaker embedding [channels] of `file`."""
        return await self.queue.run_step(lambda: self.model.embed_speaker(self._limit_clip(file)))

    async def embed_speech(self, file: BinaryIO) -> FloatArray:
        """Return the speech embedding [frames, channels] of `file`."""
        return await self.queue.run_step(lambda: self.model.embed_speech(self._limit_clip(file)))

    async def embed_text(self, text: str) -> FloatArray:
        """Return the embedding [frames, channels] of `text`."""
        _check_text_length(text, MAX_EMBEDDING_CHARACTERS)
        return await self.queue.run_step(lambda: self.model.embed_text(text))

    def _limit_recording(self, file: BinaryIO) -> AudioSource:
        return LimitedSource(file, self.settings.max_seconds, "the recording", record_warning)

    def _limit_clip(self, file: BinaryIO, name: str = "the recording") -> AudioSource:
        return LimitedSource(file, min(MAX_CLIP_SECONDS, self.settings.max_seconds), name, record_warning)

    def _resolve_voice(self, voice: RequestedVoice) -> Voice:
        """Resolve an uploaded sample, or an enrolled, built-in or OpenAI name. A name is never opened as a path."""
        source = voice if voice is None or isinstance(voice, str) else self._limit_clip(voice, "the voice sample")
        try:
            return self.model.resolve_voice(source, allow_paths=False)
        except UnknownVoiceError:
            if isinstance(voice, str) and voice in self.aliases:
                return self.model.resolve_voice(self.aliases[voice], allow_paths=False)
        choices = ", ".join([*self.model.voices, *self.aliases])
        raise ApiError(400, f"no such voice: give an enrolled name, or one of {choices}", "voice")


def _map_openai_voices(voices: Mapping[str, Voice]) -> dict[str, str]:
    """Map each OpenAI voice name to one of `voices` on the same side of `HIGH_PITCH_MIN_HZ`, or else to any."""
    aliases: dict[str, str] = {}
    for names, is_high in ((_HIGH_PITCH_VOICES, True), (_LOW_PITCH_VOICES, False)):
        candidates = [name for name, voice in voices.items() if (voice.mean_f0_hz > HIGH_PITCH_MIN_HZ) == is_high]
        aliases.update(zip((name for name in names if name not in voices), cycle(candidates or voices)))
    return aliases


def _check_text_length(text: str, max_characters: int) -> None:
    if len(text) > max_characters:
        raise ApiError(413, f"the text is longer than the limit of {max_characters:,} characters")


def _check_file_count(recordings: Sequence[object]) -> None:
    if len(recordings) > MAX_FILE_COUNT:
        raise ApiError(413, f"more recordings than the limit of {MAX_FILE_COUNT}")


def _check_threshold(threshold: float | None) -> None:
    if threshold is not None and not abs(threshold) <= 1:
        raise ApiError(400, "the threshold is a cosine similarity, so it must be between -1 and 1", "threshold")
