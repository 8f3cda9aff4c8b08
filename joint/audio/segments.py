"""Streaming segmentation of speech at pauses, with voice activity detection."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from joint.audio.chunking import find_quietest_frame
from joint.audio.level import Samples
from joint.audio.vad import VoiceActivityDetector
from joint.config import FRAME_RATE, HOP_LENGTH

_SPEECH_THRESHOLD, _PLAUSIBLE_THRESHOLD, _CONFIDENT_THRESHOLD = 0.3, 0.5, 0.8  # speech probabilities
# A segment with too few confident frames is uncertain: half of all isolated words on a telephone line are.
_MIN_PLAUSIBLE_FRAMES, _MIN_CONFIDENT_FRAMES = 3, 4
_LEADING_FRAMES, _TRAILING_FRAMES = 20, 25  # context kept around speech
_MIN_SEGMENT_FRAMES = 50  # on each side of a cut
_OVERLAP_FRAMES = 50  # on each side of a cut that falls inside speech
_MAX_SHIFT_FRAMES = 12  # the largest shift of such a cut to a quieter frame
_SHORT_PAUSE_FRAMES, _SHORT_PAUSE_OVERLAP_FRAMES = 7, 5  # the overlap precedes the onset, which the VAD detects late
_CONTEXT_FRAMES = 100  # on each side of a gap, for its spectral change

# wav2vec2 normalizes each band over its whole input, so mixing speakers or levels in a segment raises WER.
# A gap's score is the spectral change across it in dB, plus its length at this rate:
_GAP_DB_PER_FRAME = 0.2
_OVERLONG_CUT_DB, _CUT_DB = 11.0, 14.0  # gap scores that cut an overlong segment, and any segment
_BAND_START_BINS = sorted({int(150 ** (band / 19)) for band in range(20)})


class Segment(NamedTuple):
    """The 16 kHz `samples` of a speech segment. Frame indices count 20 ms frames from the start of the stream."""

    start_frame: int
    samples: Samples
    cut_frame: int | None  # if speech continues: the first frame that belongs to the next segment
    speech_probability: float  # the maximum over its frames
    is_uncertain: bool = False  # more often noise than speech


class Segmenter:
    """Ends a segment after `pause_seconds` without speech, or with `cuts_at_changes` at a large spectral change.

    No segment exceeds `max_seconds`. One that has reached `target_seconds` is cut at the next short pause; if that
    pause lasts `pause_seconds`, a segment without samples marks the endpoint. Uncertain segments are discarded unless
    `keeps_uncertain`. The result does not depend on the sizes of the input chunks.
    """

    def __init__(
        self,
        pause_seconds: float = 1.0,
        max_seconds: float = 20.0,
        cuts_at_changes: bool = True,
        keeps_uncertain: bool = False,
        target_seconds: float = math.inf,
    ) -> None:
        self._pause_frames, self._max_frames = round(pause_seconds * FRAME_RATE), round(max_seconds * FRAME_RATE)
        self._target_frames = target_seconds * FRAME_RATE
        self._detector, self._cuts_at_changes = VoiceActivityDetector(), cuts_at_changes
        self._samples = self._probabilities = np.zeros(0, np.float32)
        self._buffer_start = 0  # the frame at which both arrays start
        self._segment_start = 0  # of the open segment, or the earliest start of the next
        self._speech_end: int | None = None  # the frame after the open segment's latest speech
        self._keeps_uncertain, self._plausible_count, self._confident_count = keeps_uncertain, 0, 0
        self.frame_count = 0  # frames classified so far

    def feed(self, samples: Samples) -> list[Segment]:
        """Append 16 kHz `samples`, and return the segments that they complete."""
        probabilities = self._detector.feed(samples)
        consumed_frames = self._segment_start - self._buffer_start
        self._samples = np.concatenate([self._samples[consumed_frames * HOP_LENGTH :], samples])
        self._probabilities = np.concatenate([self._probabilities[consumed_frames:], probabilities])
        self._buffer_start = self._segment_start
        return [segment for probability in probabilities.tolist() for segment in self._process_frame(probability)]

    def finish(self) -> list[Segment]:
        """End the stream, and return the remaining segments."""
        return list(self._close_segment())

    def get_open_segments(self) -> list[Segment]:
        """Return the unfinished segment if the latest frame is speech, else an empty list."""
        return self._slice_segment(self.frame_count) if self._speech_end == self.frame_count else []

    def _process_frame(self, probability: float) -> Iterator[Segment]:
        self.frame_count += 1
        length = self.frame_count - self._segment_start
        self._plausible_count += probability >= _PLAUSIBLE_THRESHOLD
        self._confident_count += probability >= _CONFIDENT_THRESHOLD
        if probability >= _SPEECH_THRESHOLD:
            self._speech_end = self.frame_count
        if self._speech_end is None:
            self._segment_start = max(self._segment_start, self.frame_count - _LEADING_FRAMES)
        elif self.frame_count - self._speech_end >= self._pause_frames:
            yield from self._close_segment()
        elif self.frame_count - self._speech_end == _SHORT_PAUSE_FRAMES and length >= self._target_frames:
            yield from self._slice_segment(self.frame_count, self.frame_count)
            self._segment_start = self.frame_count - _SHORT_PAUSE_OVERLAP_FRAMES
        elif length >= self._max_frames:
            yield from self._cut_at_changes(self._speech_end, _OVERLONG_CUT_DB)
            if self.frame_count - self._segment_start >= self._max_frames:
                cut = self._find_best_gap()
                overlap = _OVERLAP_FRAMES if self._probabilities[cut - self._buffer_start] >= _SPEECH_THRESHOLD else 0
                yield from self._slice_segment(cut + overlap, cut)
                self._segment_start = cut - overlap

    def _close_segment(self) -> Iterator[Segment]:
        if self._speech_end is not None:
            yield from self._cut_at_changes(self._speech_end, _CUT_DB)
            end = min(self._speech_end + _TRAILING_FRAMES, self.frame_count)
            if self._segment_start > self._speech_end:  # a cut at a short pause has emitted all speech
                end = self._segment_start
            yield from self._slice_segment(end)
            self._segment_start = max(end, self.frame_count - _LEADING_FRAMES)
            self._speech_end, self._plausible_count, self._confident_count = None, 0, 0

    def _cut_at_changes(self, end: int, min_score_db: float) -> Iterator[Segment]:
        if not self._cuts_at_changes:
            return
        origin, end = self._segment_start, end - self._buffer_start
        is_speech = self._probabilities[origin - self._buffer_start : end] >= _SPEECH_THRESHOLD
        frames = self._samples[(origin - self._buffer_start) * HOP_LENGTH : end * HOP_LENGTH].reshape(-1, HOP_LENGTH)
        for start, stop in (np.flatnonzero(np.diff(is_speech))[int(not is_speech[0]) :] + 1).reshape(-1, 2).tolist():
            cut = origin + (start + stop) // 2 - 1
            if cut - self._segment_start >= _MIN_SEGMENT_FRAMES and len(is_speech) - stop >= _MIN_SEGMENT_FRAMES:
                sides = slice(max(start - _CONTEXT_FRAMES, 0), start), slice(stop, stop + _CONTEXT_FRAMES)
                before, after = (_compute_band_levels(frames[side][is_speech[side]]) for side in sides)
                if np.sqrt(np.mean((after - before) ** 2)) + _GAP_DB_PER_FRAME * (stop - start) > min_score_db:
                    yield from self._slice_segment(cut, cut)
                    self._segment_start = cut

    def _find_best_gap(self) -> int:
        """Return the quietest frame near the minimum of the smoothed speech probability, which favors long gaps."""
        low = self._segment_start - self._buffer_start + max(self._max_frames // 3, 2 * _OVERLAP_FRAMES)
        high = self.frame_count - self._buffer_start - max(_OVERLAP_FRAMES, self._pause_frames) - _MAX_SHIFT_FRAMES
        radius = 2 * _MAX_SHIFT_FRAMES
        smoothed = np.convolve(self._probabilities[low - radius : high + radius], np.hanning(2 * radius + 1), "valid")
        search_start = low + int(smoothed.argmin()) - _MAX_SHIFT_FRAMES
        samples = self._samples[search_start * HOP_LENGTH : (search_start + radius) * HOP_LENGTH]
        return self._buffer_start + search_start + find_quietest_frame(samples, 5)

    def _slice_segment(self, end: int, cut: int | None = None) -> list[Segment]:
        """Return the open segment up to frame `end`, or an empty list if too few frames are speech."""
        is_uncertain = self._confident_count < _MIN_CONFIDENT_FRAMES
        if is_uncertain and not (self._keeps_uncertain and self._plausible_count >= _MIN_PLAUSIBLE_FRAMES):
            return []
        low, high = self._segment_start - self._buffer_start, end - self._buffer_start
        probability = float(self._probabilities[low:high].max(initial=0))
        samples = self._samples[low * HOP_LENGTH : high * HOP_LENGTH]
        return [Segment(self._segment_start, samples, cut, probability, is_uncertain)]


def _compute_band_levels(frames: Samples) -> Samples:
    """Return the mean level [bands] in dB of `frames` [frames, samples]."""
    power = np.abs(np.fft.rfft((frames - frames.mean()) * np.hanning(HOP_LENGTH))) ** 2
    return 20 * np.log10(np.sqrt(np.add.reduceat(power, _BAND_START_BINS, 1)).mean(0) + 1e-9)
