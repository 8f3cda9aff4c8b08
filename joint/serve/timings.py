"""The word times of synthesized speech, for HTTP and gRPC."""

from collections.abc import Iterable, Iterator
from typing import Literal, get_args

from joint.decoding.ctc import Span
from joint.serve.errors import ApiError
from joint.tasks.subtitles import to_srt, to_vtt
from joint.tasks.synthesis.speech import Speech

TimingsFormat = Literal["json", "srt", "vtt"]
SUBTITLE_FORMATTERS = {"srt": to_srt, "vtt": to_vtt}


class WordTimings:
    """The words of one request. Unless `format` is "json", `subtitles` has them all once synthesis has ended."""

    def __init__(self, format: str) -> None:
        if format not in get_args(TimingsFormat):
            raise ApiError(400, f"timings must be one of {', '.join(get_args(TimingsFormat))}", "timings")
        self._format, self._words, self._popped_count = format, list[Span](), 0
        self.subtitles: str | None = None

    def collect_words(self, chunks: Iterable[Speech]) -> Iterator[Speech]:
        """Yield `chunks`, and record their words."""
        for chunk in chunks:
            self._words += chunk.words
            yield chunk
        if formatter := SUBTITLE_FORMATTERS.get(self._format):
            self.subtitles = formatter(self._words)

    def pop_words(self) -> list[Span]:
        """Return the words that were recorded since the previous call."""
        words, self._popped_count = self._words[self._popped_count :], len(self._words)
        return words
