"""The recognized words of one recording or stream, merged across its segments."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from joint.audio.segments import Segment
from joint.config import ENGLISH, FRAME_RATE
from joint.decoding.asr_decoder import AsrDecoder
from joint.decoding.ctc import TimedWord
from joint.decoding.options import DecodingOptions
from joint.runtime.protocol import EncodedSegment
from joint.text.scripts import join_words

_MAX_BUFFERED_SECONDS = 30.0
_MAX_BATCH_SIZE, _MIN_FULL_BATCH_SECONDS = 8, 40.0  # Whisper small's cross-attention cache takes 4 MB a second
# A segment with only short, low-confidence words is discarded as non-speech, such as music or a cry,
# unless its VAD probability is as high as that of a typical isolated word.
_MAX_SPURIOUS_CHARACTERS, _MAX_SPURIOUS_CONFIDENCE, _MAX_SPURIOUS_VAD_PROBABILITY = 3, 0.75, 0.995


class HypothesisBuffer:
    """Merge the words of consecutive segments, and buffer them until an endpoint so that sentences stay whole."""

    def __init__(self, asr_decoder: AsrDecoder, options: DecodingOptions | None = None) -> None:
        self._asr_decoder, self._options, self.runtime = asr_decoder, options or DecodingOptions(), asr_decoder.runtime
        self._whisper, self._last_word_end = asr_decoder.create_whisper_transcriber(self._options), 0.0
        self._is_after_cut = False
        self.words: list[TimedWord] = []

    @property
    def language(self) -> str | None:
        """See `Transcript.language`."""
        return self._whisper.language if self._whisper else self.runtime.info.config.language.code

    def is_full_batch(self, segments: Sequence[EncodedSegment]) -> bool:
        """Whether `segments` should be decoded now. Only Whisper's decoder gains from a batch."""
        seconds = len(segments) * max(len(output.log_probs) for _, output in segments) / FRAME_RATE
        return not self._whisper or len(segments) >= _MAX_BATCH_SIZE or seconds >= _MIN_FULL_BATCH_SECONDS

    def decode_tentatively(self, encoded: EncodedSegment) -> list[TimedWord]:
        """Return the new words of the unfinished segment `encoded`, without any change of state."""
        words = self._whisper.fork().transcribe_segments([encoded])[0] if self._whisper else self._decode(encoded)
        return self._select_new_words(encoded[0], words)

    def add_segments(self, segments: Sequence[EncodedSegment]) -> Iterator[list[TimedWord]]:
        """Decode the consecutive `segments` as a batch, then buffer and yield the new words of each in turn."""
        results = self._whisper.transcribe_segments(segments) if self._whisper else map(self._decode, segments)
        for (segment, _), decoded_words in zip(segments, results, strict=True):
            if words := self._select_new_words(segment, decoded_words):
                if self._is_after_cut and self.words:
                    self.words[-1] = _punctuate_cut(self.words[-1], words[0])
                self.words += words
                self._last_word_end = words[-1].end
            self._is_after_cut = segment.cut_frame is not None
            yield words

    def pop_words(self, is_endpoint: bool) -> list[TimedWord]:
        """Remove and return all words if `is_endpoint`, else those before the widest gap once the buffer is full."""
        words, count = self.words, len(self.words) if is_endpoint else 0
        if not is_endpoint and len(words) > 1 and words[-1].end - words[0].start > _MAX_BUFFERED_SECONDS:
            count = max(range(len(words) // 3 + 1, len(words)), key=lambda i: words[i].start - words[i - 1].end)
        self.words = words[count:]
        return words[:count]

    def format_words(self, words: Sequence[TimedWord]) -> tuple[str, tuple[TimedWord, ...]]:
        """Return the text of `words` and the words themselves, after any inverse text normalization."""
        if words and self._options.written and not self._whisper and self.language == ENGLISH:
            from joint.tasks.written import written

            words = written(words)
        return join_words(word.text for word in words), tuple(words)

    def _decode(self, encoded: EncodedSegment) -> list[TimedWord]:
        segment, output = encoded
        if segment.is_uncertain:  # only the agreement of two heads tells these from noise
            return []
        words = self._asr_decoder.decode_words(output, segment.start_frame, self._options.lm)
        is_short = all(len(text) <= _MAX_SPURIOUS_CHARACTERS for text in join_words(w.text for w in words).split())
        is_uncertain = all(word.confidence < _MAX_SPURIOUS_CONFIDENCE for word in words)
        return [] if is_short and is_uncertain and segment.speech_probability < _MAX_SPURIOUS_VAD_PROBABILITY else words

    def _select_new_words(self, segment: Segment, words: Sequence[TimedWord]) -> list[TimedWord]:
        """In an overlap of two segments, words that start before the cut go to the earlier one."""
        cut_seconds = np.inf if segment.cut_frame is None else segment.cut_frame / FRAME_RATE
        return [
            replace(word, start=max(word.start, self._last_word_end))
            for word in words
            if (word.start + word.end) / 2 > self._last_word_end and word.start < cut_seconds
        ]


def _punctuate_cut(word: TimedWord, next_word: TimedWord) -> TimedWord:
    """Return `word`, the last before a cut, with a comma for its period if `next_word` continues the sentence.

    Whisper ends most segments with a period, but starts one in lower case if it hears no new sentence.
    """
    if not (word.text.endswith(".") and next_word.text.islower()):
        return word
    from joint.text.sentences import is_sentence_end  # its rules take longer to import than a short job

    return replace(word, text=f"{word.text[:-1]},") if is_sentence_end(word.text, next_word.text) else word
