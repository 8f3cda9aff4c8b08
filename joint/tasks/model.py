"""The object that `joint.load` returns: all tasks of one runtime."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Unpack

import numpy as np

from joint.audio.io import AudioSource
from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE, Task
from joint.decoding.asr_decoder import AsrDecoder
from joint.decoding.language_model import LanguageModel
from joint.decoding.options import DecodingOptions, TranscriptionOptions, build_decoding_options
from joint.errors import JointError
from joint.runtime.protocol import FloatArray, Runtime
from joint.runtime.voice import Voice
from joint.storage.voice_store import VoiceStore
from joint.tasks import convert, speak
from joint.tasks.align import AlignedWord, align_transcript
from joint.tasks.diarization.channels import transcribe_speakers
from joint.tasks.diarization.diarizer import Diarizer
from joint.tasks.diarization.options import SpeakerOptions, check_speaker_options
from joint.tasks.hypothesis_buffer import HypothesisBuffer
from joint.tasks.speak import LexiconSource
from joint.tasks.speakers.recognition import (
    IdentificationResult,
    SpeakerRecognizer,
    VerificationResult,
    embed_speaker,
    enroll_speaker,
)
from joint.tasks.streaming import StreamingRecognizer, StreamingUpdate
from joint.tasks.synthesis.speech import Speech, concatenate_speech
from joint.tasks.transcribe import Transcript, embed_speech, merge_transcripts, transcribe_source
from joint.tasks.voices import VoiceSource, find_requested_voice, resolve_voice
from joint.text.languages import get_language


class Model:
    """Thread-safe inference. Invalid input raises `JointError`.

    `audio` is a path, an open binary file or an `Audio`. `voice` is an enrolled name, a built-in name, or audio to
    clone. Output waveforms are float32.
    """

    def __init__(self, runtime: Runtime, store: VoiceStore, asr_decoder: AsrDecoder | None = None) -> None:
        self.runtime, self.store, self.asr_decoder = runtime, store, asr_decoder or AsrDecoder(runtime)
        self.language = get_language(runtime.info.config.language)
        self._speaker_recognizer: SpeakerRecognizer | None = None

    @property
    def voices(self) -> list[str]:
        """The names of the built-in voices. The first is the default."""
        return list(self.runtime.voices)

    @property
    def sample_rate(self) -> int:
        """The vocoder's sample rate in Hz, which `speak` and `convert` return by default."""
        return self.runtime.vocoder_sample_rate

    @property
    def languages(self) -> list[str]:
        """The codes of the languages that `transcribe` takes."""
        return self.asr_decoder.languages

    @property
    def speaker_recognizer(self) -> SpeakerRecognizer:
        """The speaker decisions of this model and its current `store`."""
        if not self._speaker_recognizer or self._speaker_recognizer.store is not self.store:
            self._speaker_recognizer = SpeakerRecognizer(self._require_tasks("speaker"), self.store)
        return self._speaker_recognizer

    def transcribe(
        self,
        audio: AudioSource,
        lm: LanguageModel | None = None,
        *,
        speakers: bool = False,
        num_speakers: int | None = None,
        split_channels: bool | None = None,
        **options: Unpack[TranscriptionOptions],
    ) -> Transcript:
        """Transcribe `audio` with the model's decoder, or by CTC beam search with `lm`.

        `speakers` labels each word by diarization, and `num_speakers`, the known count, implies it. `split_channels`
        transcribes each channel separately; by default `speakers` does so where the channels plainly carry different
        speakers. `TranscriptionOptions` lists the other keywords.
        """
        speaker_options = SpeakerOptions(speakers=speakers, num_speakers=num_speakers, split_channels=split_channels)
        return merge_transcripts(self.transcribe_pieces(audio, lm, **speaker_options, **options))

    def transcribe_pieces(
        self,
        audio: AudioSource,
        lm: LanguageModel | None = None,
        *,
        speakers: bool = False,
        num_speakers: int | None = None,
        split_channels: bool | None = None,
        **options: Unpack[TranscriptionOptions],
    ) -> Iterator[Transcript]:
        """Run `transcribe` incrementally, with bounded work per item.

        An item may be empty, and its `duration` is the seconds read so far, averaged over separate channels.
        With speaker or channel labels, the last item has all words.
        """
        check_speaker_options(num_speakers, split_channels)
        create_buffer, diarizer = partial(self._create_buffer, build_decoding_options(lm, **options)), None
        if speakers or num_speakers:
            diarizer = Diarizer(self.speaker_recognizer, num_speakers)
        if diarizer or split_channels:
            return transcribe_speakers(create_buffer, audio, diarizer, split_channels)
        return transcribe_source(create_buffer(), audio)

    def recognizer(self, rate: int = SAMPLE_RATE, **options: Unpack[TranscriptionOptions]) -> StreamingRecognizer:
        """Create a streaming recognizer: `feed` it chunks sampled at `rate` Hz, then call `finish`."""
        return StreamingRecognizer(self._create_buffer(build_decoding_options(None, **options)), rate)

    def transcribe_stream(
        self, chunks: Iterable[FloatArray], rate: int = SAMPLE_RATE, **options: Unpack[TranscriptionOptions]
    ) -> Iterator[StreamingUpdate]:
        """Yield the updates of a `recognizer` for `chunks`, which are waveforms [samples] at `rate` Hz."""
        recognizer = self.recognizer(rate, **options)
        for chunk in chunks:
            yield from recognizer.feed(chunk)
        yield from recognizer.finish()

    def speak(
        self,
        text: str | Iterable[str],
        voice: VoiceSource = None,
        speed: float = 1.0,
        pitch: float = 0.0,
        *,
        sample_rate: int | None = None,
        lexicon: LexiconSource = None,
    ) -> Speech:
        """Synthesize `text`: plain text, Markdown or SSML, as a string or its fragments.

        `speed` is a rate factor, and `pitch` a shift in semitones. `sample_rate` is in Hz, by default the vocoder's.
        `lexicon` maps words to respellings or phonemes, or is the path of a file that does.
        """
        chunks = self.speak_timed_pieces(text, voice, speed, pitch, sample_rate=sample_rate, lexicon=lexicon)
        return concatenate_speech(chunks)

    def speak_pieces(
        self,
        text: str | Iterable[str],
        voice: VoiceSource = None,
        speed: float = 1.0,
        pitch: float = 0.0,
        *,
        sample_rate: int | None = None,
        lexicon: LexiconSource = None,
    ) -> Iterator[FloatArray]:
        """Run `speak` incrementally: one waveform [samples] per sentence and pause, by default at 16 kHz."""
        sample_rate = SAMPLE_RATE if sample_rate is None else sample_rate
        chunks = self.speak_timed_pieces(text, voice, speed, pitch, sample_rate=sample_rate, lexicon=lexicon)
        return (chunk.samples for chunk in chunks)

    def speak_timed_pieces(
        self,
        text: str | Iterable[str],
        voice: VoiceSource = None,
        speed: float = 1.0,
        pitch: float = 0.0,
        *,
        sample_rate: int | None = None,
        lexicon: LexiconSource = None,
    ) -> Iterator[Speech]:
        """Run `speak` incrementally: one `Speech` per sentence and pause, with word times from the first's start."""
        return speak.synthesize_speech(
            self._require_tasks("tts"),
            text,
            self.resolve_voice(voice),
            speed,
            pitch,
            sample_rate=self.sample_rate if sample_rate is None else sample_rate,
            lexicon=lexicon,
            find_voice=partial(find_requested_voice, self.runtime, self.store),
        )

    def convert(
        self, audio: AudioSource, voice: VoiceSource = None, pitch: float = 0.0, *, sample_rate: int | None = None
    ) -> Audio:
        """Convert `audio` to `voice`, keeping its timing and intonation. For `pitch` and `sample_rate`, see `speak`."""
        sample_rate = self.sample_rate if sample_rate is None else sample_rate
        return Audio(np.concatenate([*self.convert_pieces(audio, voice, pitch, sample_rate=sample_rate)]), sample_rate)

    def convert_pieces(
        self, audio: AudioSource, voice: VoiceSource = None, pitch: float = 0.0, *, sample_rate: int | None = None
    ) -> Iterator[FloatArray]:
        """Run `convert` incrementally: one waveform [samples] per chunk of up to 30 s, by default at 16 kHz."""
        runtime, sample_rate = self._require_tasks("asr", "tts"), SAMPLE_RATE if sample_rate is None else sample_rate
        return convert.convert_voice(runtime, audio, self.resolve_voice(voice), pitch, sample_rate)

    def resolve_voice(self, voice: VoiceSource, *, allow_paths: bool = True) -> Voice:
        """Return the `Voice` that `voice` specifies. Without `allow_paths`, a string is never opened as a file."""
        return resolve_voice(self._require_tasks("tts"), self.store, voice, allow_paths=allow_paths)

    def align(self, audio: AudioSource, text: str) -> list[AlignedWord]:
        """Return the times in `audio` of each word of `text`, as typed, and of its phonemes."""
        use_ctc = "asr" in self.runtime.info.config.tasks and self.asr_decoder.has_ctc
        return align_transcript(self._require_tasks("tts"), audio, text, use_ctc)

    def embed_speaker(self, audio: AudioSource) -> FloatArray:
        """Return the unit-norm speaker embedding [embedding_dim] of `audio`."""
        return embed_speaker(self._require_tasks("speaker"), audio)

    def embed_speech(self, audio: AudioSource) -> FloatArray:
        """Return the shared embedding [frames, dim] of `audio`, at 50 frames per second."""
        return embed_speech(self._require_tasks("asr"), audio)

    def embed_text(self, text: str) -> FloatArray:
        """Return the shared embedding [frames, dim] of `text`, with the default voice's predicted durations."""
        return speak.embed_text(self._require_tasks("tts"), text, self.resolve_voice(None))

    def enroll(self, name: str, *recordings: AudioSource) -> None:
        """Add `recordings` of speaker `name` to the voice store atomically: none is added if one is unusable."""
        enroll_speaker(self.store, name, recordings, self.voices)

    def identify(self, audio: AudioSource, threshold: float | None = None) -> IdentificationResult:
        """Find the enrolled speaker of `audio`. `threshold`, a minimum cosine, replaces the calibrated decision."""
        return self.speaker_recognizer.identify_speaker(audio, threshold)

    def verify(self, first: AudioSource, second: AudioSource, threshold: float | None = None) -> VerificationResult:
        """Decide whether `first` and `second` have one speaker. For `threshold`, see `identify`."""
        return self.speaker_recognizer.verify_speakers(first, second, threshold)

    def _create_buffer(self, options: DecodingOptions) -> HypothesisBuffer:
        self._require_tasks("asr")
        return HypothesisBuffer(self.asr_decoder, options)

    def _require_tasks(self, *tasks: Task) -> Runtime:
        for task in tasks:
            if task not in self.runtime.info.config.tasks:
                raise JointError(f"this model was trained without the task {task}")
        return self.runtime
