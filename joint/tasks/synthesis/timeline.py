"""Arrange sentences and pauses in time, and time the source words."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from joint.config import FRAME_RATE
from joint.decoding.ctc import Span
from joint.runtime.protocol import FloatArray, Runtime
from joint.tasks.render import fade_edges
from joint.tasks.synthesis.passage import Passage
from joint.tasks.synthesis.sentence import Prosody, embed_sentence, render_sentence
from joint.tasks.synthesis.speech import Speech
from joint.text.script.style import MAX_BREAK_SECONDS, Style
from joint.text.sentences import sentences


class Timeline:
    """Synthesizes the consecutive passages of one text at `sample_rate` Hz. `get_prosody` resolves their styles."""

    def __init__(self, runtime: Runtime, get_prosody: Callable[[Style], Prosody], sample_rate: int) -> None:
        self._runtime, self._get_prosody, self._sample_rate = runtime, get_prosody, sample_rate
        self._sample_count = 0

    def synthesize_passage(self, passage: Passage) -> Iterator[Speech]:
        """Yield a chunk for each sentence and pause. A source word comes with the chunk in which it ends."""
        pending, times = deque(passage.source_words), list[tuple[float, float]]()
        for samples, word_times in self._generate_chunks(passage):
            offset, words = self._sample_count / self._sample_rate, []
            times += [(round(offset + start, 3), round(offset + end, 3)) for start, end in word_times]
            while word_times and pending and pending[0].spoken_indices.stop <= len(times):
                text, indices = pending.popleft()
                end = times[indices.stop - 1][1] if indices.stop else times[0][0]
                words += [Span(text, times[indices.start][0] if indices else end, end)] if text else []
            self._sample_count += len(samples)
            yield Speech(samples, self._sample_rate, words)

    def _generate_chunks(self, passage: Passage) -> Iterator[tuple[FloatArray, list[list[float]]]]:
        """Yield waveforms, each with the start and end of its spoken words in seconds from its own start."""
        start = 0
        for words in sentences(passage.words):
            yield from self._generate_silence(passage.breaks.get(start, 0.0))
            prosodies = [*map(self._get_prosody, passage.styles[start : start + len(words)])]
            breaks = {i: passage.breaks[start + i] for i in range(1, len(words)) if start + i in passage.breaks}
            embedding = embed_sentence(self._runtime, words, prosodies, breaks)
            samples = render_sentence(self._runtime, embedding, prosodies, self._sample_rate)
            yield from self._insert_breaks(samples, (embedding.word_frames / FRAME_RATE).tolist(), breaks)
            start += len(words)
        yield from self._generate_silence(passage.breaks.get(start, 0.0))

    def _insert_breaks(
        self, samples: FloatArray, word_times: list[list[float]], breaks: dict[int, float]
    ) -> Iterator[tuple[FloatArray, list[list[float]]]]:
        """Lengthen each synthesized pause to its break's seconds, with silence in its middle."""
        rate = self._sample_rate
        gaps = {index: (word_times[index - 1][1], word_times[index][0]) for index in breaks}
        missing_seconds = {index: breaks[index] - (end - start) for index, (start, end) in gaps.items()}
        cuts = [(index, round(sum(gaps[index]) / 2 * rate)) for index in gaps if missing_seconds[index] * rate >= 1]
        for (first_word, start), (end_word, end) in pairwise([(0, 0), *cuts, (len(word_times), len(samples))]):
            times = [[time - start / rate for time in span] for span in word_times[first_word:end_word]]
            yield fade_edges(samples[start:end], rate), times
            yield from self._generate_silence(missing_seconds.get(end_word, 0.0))

    def _generate_silence(self, seconds: float) -> Iterator[tuple[FloatArray, list[list[float]]]]:
        length, max_length = round(seconds * self._sample_rate), MAX_BREAK_SECONDS * self._sample_rate
        for start in range(0, length, max_length):
            yield np.zeros(min(length - start, max_length), np.float32), []
