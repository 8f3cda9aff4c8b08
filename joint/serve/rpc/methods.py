"""The RPCs, with the names that speech.proto gives them. Responses are dictionaries of message fields."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass
from io import BytesIO
from typing import Any

from joint.audio.encode import Encoding
from joint.config import SAMPLE_RATE
from joint.decoding.ctc import TimedWord
from joint.decoding.options import TranscriptionOptions
from joint.runtime.protocol import FloatArray
from joint.serve.errors import ApiError
from joint.serve.service import RequestedVoice, Service
from joint.serve.streaming_asr import transcribe_pcm_stream
from joint.serve.timings import SUBTITLE_FORMATTERS, WordTimings
from joint.tasks.diarization.options import SpeakerOptions
from joint.tasks.diarization.turns import to_rttm
from joint.tasks.model import Model
from joint.tasks.streaming import StreamingUpdate
from joint.tasks.transcribe import merge_transcripts

# By default a client accepts messages of up to 4 MB.
_MAX_CHUNK_BYTES, _MAX_BATCH_FRAMES = 1 << 20, 500
_FORMATTERS: dict[str, Callable[[Sequence[TimedWord]], str]] = {
    **SUBTITLE_FORMATTERS,
    "rttm": lambda words: to_rttm(words, "recording"),
}


@dataclass
class SpeechCall:
    """One RPC: its first `request`, the `later_requests` of a client stream, and `write`, which sends a response."""

    service: Service
    request: Any
    later_requests: AsyncIterator[Any]
    write: Callable[[dict[str, Any]], Awaitable[None]]

    async def Transcribe(self) -> None:
        """Write the transcript of `request.audio`."""
        format, speaker_options = self.request.response_format, self._speaker_options
        if format and format not in _FORMATTERS:
            raise ApiError(400, f"response_format must be one of {', '.join(_FORMATTERS)}")
        speaker_options["speakers"] |= format == "rttm"
        transcripts = self.service.transcribe(
            self._audio, speaker_options, self._transcription_options, selected_model=self._model
        )
        transcript = merge_transcripts([transcript async for transcript in transcripts])
        document = await self.service.queue.run_step(lambda: _FORMATTERS[format](transcript.words)) if format else ""
        await self.write({**asdict(transcript), "document": document})

    async def Listen(self) -> None:
        """Write partial and final updates for a stream of PCM chunks."""

        async def read_pcm() -> AsyncIterator[bytes | None]:
            yield self.request.pcm
            async for request in self.later_requests:
                yield request.pcm
            yield None

        async def write_update(update: StreamingUpdate, has_speakers: bool) -> None:
            await self.write({**asdict(update), "speakers": has_speakers})

        rate, options = self.request.rate or SAMPLE_RATE, self._transcription_options
        await transcribe_pcm_stream(
            self.service, self._model, read_pcm(), write_update, rate, options, self._speaker_options
        )

    async def Speak(self) -> None:
        """Stream the encoded speech for `request.text`."""
        request, speed = self.request, self._get_optional_field("speed", 1.0)
        timings = WordTimings(request.timings) if request.timings else None
        chunks = self.service.speak(
            request.text, self._voice, speed, request.pitch, self._encoding, request.lexicon, timings
        )
        await self._write_audio(chunks, timings)
        if timings and timings.subtitles is not None:
            await self.write({"subtitles": timings.subtitles})

    async def Convert(self) -> None:
        """Stream `request.audio` converted to `request.voice`."""
        self.service.select_model(self.request.encoder)
        await self._write_audio(self.service.convert(self._audio, self._voice, self.request.pitch, self._encoding))

    async def ListVoices(self) -> None:
        """Write the built-in and enrolled voice names, and their descriptions."""
        descriptions = await self.service.describe_voices()
        await self.write({"names": list(descriptions), "descriptions": descriptions})

    async def Enroll(self) -> None:
        """Enroll `request.recordings` as `request.name`, and write the speaker's recording count."""
        name, files = self.request.name, [BytesIO(data) for data in self.request.recordings]
        await self.write({"name": name, "recordings": await self.service.enroll(name, files)})

    async def ListSpeakers(self) -> None:
        """Write the enrolled speakers with their recording counts."""
        counts = await self.service.count_recordings()
        await self.write({"speakers": [{"name": name, "recordings": counts[name]} for name in counts]})

    async def RemoveSpeaker(self) -> None:
        """Remove `request.name` from the voice store."""
        await self.service.remove_speaker(self.request.name)
        await self.write({})

    async def Identify(self) -> None:
        """Write the enrolled speaker of `request.audio`, and the score."""
        await self.write(asdict(await self.service.identify(self._audio, self._get_optional_field("threshold"))))

    async def Verify(self) -> None:
        """Write whether `request.first` and `request.second` have the same speaker, and the score."""
        first, second = BytesIO(self.request.first), BytesIO(self.request.second)
        await self.write(asdict(await self.service.verify(first, second, self._get_optional_field("threshold"))))

    async def EmbedSpeaker(self) -> None:
        """Write the speaker embedding [channels] of `request.audio`."""
        await self.write({"values": (await self.service.embed_speaker(self._audio)).tolist()})

    async def EmbedSpeech(self) -> None:
        """Stream the speech embedding [frames, channels] of `request.audio`."""
        await self._write_frames(await self.service.embed_speech(self._audio))

    async def EmbedText(self) -> None:
        """Stream the text embedding [frames, channels] of `request.text`."""
        await self._write_frames(await self.service.embed_text(self.request.text))

    @property
    def _audio(self) -> BytesIO:
        return BytesIO(self.request.audio)

    @property
    def _transcription_options(self) -> TranscriptionOptions:
        request, written = self.request, self._get_optional_field("written")
        return TranscriptionOptions(
            written=written, language=request.language, translate=request.translate, hotwords=request.hotwords
        )

    @property
    def _speaker_options(self) -> SpeakerOptions:
        return SpeakerOptions(
            speakers=self.request.speakers,
            num_speakers=self._get_optional_field("num_speakers"),
            split_channels=self._get_optional_field("split_channels"),
        )

    @property
    def _model(self) -> Model:
        return self.service.select_model(self.request.encoder, self.request.decoder)

    @property
    def _voice(self) -> RequestedVoice:
        voice = self.request.voice
        return BytesIO(voice.sample) if voice.HasField("sample") else voice.name or None

    @property
    def _encoding(self) -> Encoding:
        encoding = self.request.encoding
        return self.service.create_encoding(encoding.format or "pcm", self.request.sample_rate or encoding.rate or None)

    def _get_optional_field(self, field: str, default: Any = None) -> Any:
        return getattr(self.request, field) if self.request.HasField(field) else default

    async def _write_audio(self, chunks: AsyncIterator[bytes], timings: WordTimings | None = None) -> None:
        async for chunk in chunks:
            for start in range(0, len(chunk), _MAX_CHUNK_BYTES):
                words = [asdict(word) for word in timings.pop_words()] if timings else []
                await self.write({"data": chunk[start : start + _MAX_CHUNK_BYTES], "words": words})

    async def _write_frames(self, frames: FloatArray) -> None:
        for start in range(0, len(frames), _MAX_BATCH_FRAMES):
            rows = frames[start : start + _MAX_BATCH_FRAMES].tolist()
            await self.write({"frames": [{"values": row} for row in rows]})
