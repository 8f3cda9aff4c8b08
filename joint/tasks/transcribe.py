"""Long-form speech recognition over VAD segments, and speech to the shared embedding."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from joint.audio.chunking import has_speech, read_chunks
from joint.audio.io import AudioSource, get_source_name, read_blocks
from joint.audio.level import normalize_level
from joint.audio.segments import Segment, Segmenter
from joint.config import HOP_LENGTH, MAX_WHISPER_SECONDS, SAMPLE_RATE
from joint.decoding.asr_decoder import AsrDecoder
from joint.decoding.ctc import TimedWord
from joint.decoding.language_model import LanguageModel
from joint.decoding.options import DecodingOptions
from joint.errors import AudioError
from joint.runtime.protocol import EncodedSegment, FloatArray, Runtime
from joint.tasks.hypothesis_buffer import HypothesisBuffer
from joint.text.scripts import join_words

# Whisper gains from context, so only a long pause ends a segment.
_WHISPER_PAUSE_SECONDS = 2.0
_WHISPER_SEGMENT_SECONDS = 14.0  # attention makes longer segments slower, and they are no more accurate


@dataclass(frozen=True)
class Transcript:
    """Recognized `text` and its `words`. `duration` is the length of the recording in seconds.

    `language` is the code of the language that is spoken most, or None if it was to be detected and there is no speech.
    """

    text: str
    words: tuple[TimedWord, ...]
    duration: float
    language: str | None = None


class DecodingStep(NamedTuple):
    """The `segment` that was just decoded, if any, its new `words`, and the `duration` read so far in seconds."""

    segment: Segment | None
    words: list[TimedWord]
    duration: float


def create_segmenter(runtime: Runtime) -> Segmenter:
    """Return the segmenter for whole recordings that suits the speech encoder of `runtime`."""
    if runtime.encoder_directory:
        return Segmenter(_WHISPER_PAUSE_SECONDS, _WHISPER_SEGMENT_SECONDS, cuts_at_changes=False, keeps_uncertain=True)
    return Segmenter()


def transcribe_source(buffer: HypothesisBuffer, source: AudioSource) -> Iterator[Transcript]:
    """Yield the new words of `source` after each block and segment."""
    duration = 0.0
    for segment, _, duration in transcribe_blocks(buffer, read_blocks(source)):
        words = buffer.pop_words(is_endpoint=segment.cut_frame is None) if segment else []
        yield Transcript(*buffer.format_words(words), duration, buffer.language)
    yield Transcript(*buffer.format_words(buffer.words), duration, buffer.language)


def transcribe_blocks(buffer: HypothesisBuffer, blocks: Iterable[FloatArray]) -> Iterator[DecodingStep]:
    """Decode the 16 kHz `blocks` into `buffer`, and yield after each block and segment."""
    segmenter, batch, sample_count = create_segmenter(buffer.runtime), list[EncodedSegment](), 0

    def decode_batch() -> Iterator[DecodingStep]:
        for (segment, _), words in zip(batch, buffer.add_segments(batch), strict=True):
            yield DecodingStep(segment, words, sample_count / SAMPLE_RATE)
        batch.clear()

    def transcribe_segments(segments: Iterable[Segment]) -> Iterator[DecodingStep]:
        for encoded in encode_segments(buffer.runtime, segments):
            batch.append(encoded)
            if buffer.is_full_batch(batch):
                yield from decode_batch()
            else:
                yield DecodingStep(None, [], sample_count / SAMPLE_RATE)

    for block in blocks:
        sample_count += len(block)
        yield from transcribe_segments(segmenter.feed(block))
        yield DecodingStep(None, [], sample_count / SAMPLE_RATE)
    yield from transcribe_segments(segmenter.finish())
    yield from decode_batch()


def merge_transcripts(transcripts: Iterable[Transcript]) -> Transcript:
    """Concatenate the incremental `transcripts` of one recording."""
    words, last = list[TimedWord](), Transcript("", (), 0.0)
    for last in transcripts:
        words += last.words
    return Transcript(join_words(word.text for word in words), tuple(words), last.duration, last.language)


def encode_segments(runtime: Runtime, segments: Iterable[Segment]) -> Iterator[EncodedSegment]:
    """Yield `segments` with their encoder outputs. Stationary noise, which the VAD can accept, is skipped."""
    for segment in segments:
        if has_speech(samples := normalize_level(segment.samples)):
            yield segment, runtime.encode_speech(samples)


def encode_utterance(runtime: Runtime, samples: FloatArray) -> list[EncodedSegment]:
    """Segment and encode a short waveform [samples] once, for `decode_segments` with any number of decoders."""
    segmenter = create_segmenter(runtime)
    return list(encode_segments(runtime, segmenter.feed(samples) + segmenter.finish()))


def decode_segments(
    segments: Iterable[EncodedSegment], asr_decoder: AsrDecoder, lm: LanguageModel | None = None
) -> str:
    """Return the spoken form of one recording's encoded `segments`, decoded by `asr_decoder` and optionally `lm`."""
    buffer = HypothesisBuffer(asr_decoder, DecodingOptions(lm, written=False))
    return join_words(word.text for segment in segments for words in buffer.add_segments([segment]) for word in words)


def embed_speech(runtime: Runtime, source: AudioSource) -> FloatArray:
    """Return the shared embedding [frames, dim] of `source`."""
    chunks = read_chunks(source, MAX_WHISPER_SECONDS)
    embeddings = [runtime.encode_speech(chunk).z for chunk in chunks if len(chunk) >= HOP_LENGTH]
    if not embeddings:
        raise AudioError(f"{get_source_name(source)}: shorter than one frame of 20 ms")
    return np.concatenate(embeddings)
