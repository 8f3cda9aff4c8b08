"""Streaming ASR: partial and final hypotheses from chunks of samples."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from joint.audio.segments import Segment, Segmenter
from joint.audio.waveform import Audio, Resampler
from joint.config import FRAME_RATE
from joint.decoding.ctc import TimedWord
from joint.errors import JointError
from joint.runtime.protocol import FloatArray
from joint.tasks.diarization.diarizer import Diarizer
from joint.tasks.hypothesis_buffer import HypothesisBuffer
from joint.tasks.transcribe import encode_segments


class _StreamingSettings(NamedTuple):
    endpoint_pause_seconds: float
    max_segment_seconds: float  # bounds the latency from an endpoint to its final update
    target_segment_seconds: float  # a longer segment is decoded at its next short pause, before any endpoint
    min_partial_interval_frames: int
    max_encoder_passes: int  # per second of audio, for partial updates
    max_partial_load: float  # the ratio of real time that partial updates may take, so that a slow machine keeps up


_NATIVE_SETTINGS = _StreamingSettings(0.3, 6.0, math.inf, FRAME_RATE // 2, 6, math.inf)
_WHISPER_SETTINGS = _StreamingSettings(0.5, 8.0, 3.0, FRAME_RATE, 3, 0.25)


@dataclass(frozen=True)
class StreamingUpdate:
    """The text since the last final update, which replaces any partial update. Times are seconds into the stream."""

    text: str
    final: bool
    start: float
    end: float
    words: tuple[TimedWord, ...]


class StreamingRecognizer:
    """Recognize one stream sampled at `rate` Hz. Final updates do not depend on the chunk sizes."""

    def __init__(self, buffer: HypothesisBuffer, rate: int) -> None:
        self._buffer, self._runtime, self._rate, self._resampler = buffer, buffer.runtime, rate, Resampler(rate)
        is_native = not self._runtime.encoder_directory
        settings = self._settings = _NATIVE_SETTINGS if is_native else _WHISPER_SETTINGS
        self._segmenter = Segmenter(
            settings.endpoint_pause_seconds,
            settings.max_segment_seconds,
            cuts_at_changes=is_native,
            keeps_uncertain=not is_native,
            target_seconds=settings.target_segment_seconds,
        )
        self._partial: StreamingUpdate | None = None
        self._next_partial_frame, self._is_finished = 0, False
        self._diarizer: Diarizer | None = None
        self._diarized_words: list[TimedWord] = []

    def enable_diarization(self, diarizer: Diarizer) -> None:
        """Pass the words to `diarizer`, for `label_speakers`. Call this before the first `feed`."""
        self._diarizer = diarizer

    def label_speakers(self) -> StreamingUpdate:
        """Return all words with their speakers. Clustering needs the finished stream."""
        if not (self._diarizer and self._diarized_words):
            return StreamingUpdate("", True, 0.0, 0.0, ())
        pairs = zip(self._diarized_words, self._diarizer.label_words(use_channel_names=False)[0], strict=True)
        return self._build_update([replace(word, speaker=speaker) for word, speaker in pairs], final=True)

    def feed(self, samples: FloatArray) -> list[StreamingUpdate]:
        """Append the waveform chunk `samples`, and return any final updates followed by at most one partial update."""
        if self._is_finished:
            raise JointError("this recognizer has finished: create a new one")
        segments = self._segmenter.feed(self._resampler(Audio(samples, self._rate).samples))
        start_time, updates = time.perf_counter(), self._decode_final(segments)
        if segments:  # the audio that arrived meanwhile may hold an endpoint, which a partial update would delay
            backlog_frames = int((time.perf_counter() - start_time) * FRAME_RATE)
            self._next_partial_frame = max(self._next_partial_frame, self._segmenter.frame_count + backlog_frames)
        return updates + self._decode_partial()

    def finish(self) -> list[StreamingUpdate]:
        """End the stream, and return the final updates for the buffered audio."""
        if self._is_finished:
            return []
        self._is_finished = True
        return self._decode_final(self._segmenter.feed(self._resampler(last=True)) + self._segmenter.finish())

    def _decode_final(self, segments: Iterable[Segment]) -> list[StreamingUpdate]:
        updates = []
        for segment in segments:
            for new_words in self._buffer.add_segments([*encode_segments(self._runtime, [segment])]):
                if self._diarizer:
                    self._diarizer.add_segment(segment, new_words, channel=0)
            if words := self._buffer.pop_words(is_endpoint=segment.cut_frame is None):
                updates.append(self._build_update(words, final=True))
                self._diarized_words += words if self._diarizer else []
            elif self._partial and segment.cut_frame is None:  # retracts the partial hypothesis
                updates.append(StreamingUpdate("", True, self._partial.start, self._partial.end, ()))
            else:
                continue
            self._partial = None
        return updates

    def _decode_partial(self) -> list[StreamingUpdate]:
        """Report the words of segments that were cut before an endpoint, and when it is due, of the open segment."""
        frame_count, words, start_time = self._segmenter.frame_count, self._buffer.words, time.perf_counter()
        if words and self._partial and self._partial.end >= words[-1].end:
            words = []
        segments = self._segmenter.get_open_segments() if frame_count >= self._next_partial_frame else []
        for segment, output in encode_segments(self._runtime, segments):
            words = self._buffer.words + self._buffer.decode_tentatively((segment, output))
            self._next_partial_frame = frame_count + max(
                self._settings.min_partial_interval_frames,
                len(output.log_probs) // self._settings.max_encoder_passes,
                int((time.perf_counter() - start_time) * FRAME_RATE / self._settings.max_partial_load),
            )
        if not words:
            return []
        self._partial = self._build_update(words, final=False)
        return [self._partial]

    def _build_update(self, words: Sequence[TimedWord], final: bool) -> StreamingUpdate:
        text, formatted_words = self._buffer.format_words(words)
        return StreamingUpdate(text, final, words[0].start, words[-1].end, formatted_words)
