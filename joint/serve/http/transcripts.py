"""Transcripts in OpenAI's response formats, with each word's confidence and speaker added."""

import math
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby, product
from statistics import fmean
from string import ascii_uppercase
from typing import Any, Literal

from starlette.responses import JSONResponse, PlainTextResponse, Response

from joint.config import ENGLISH
from joint.config.language_codes import LANGUAGE_NAMES
from joint.decoding.ctc import TimedWord
from joint.serve.http.response_schemas import Language, Logprob, Segment, SpeakerTurn, TextSpan, Transcription, Word
from joint.tasks.diarization.turns import to_rttm
from joint.tasks.subtitles import cues, to_srt, to_vtt
from joint.tasks.transcribe import Transcript
from joint.text.scripts import join_words

TranscriptFormat = Literal["json", "text", "srt", "vtt", "rttm", "verbose_json", "diarized_json"]


@dataclass(frozen=True)
class TranscriptRenderer:
    """Renders one recording's transcript in `format`. `details` selects among "word", "segment" and "logprobs"."""

    format: TranscriptFormat
    details: Collection[str]
    is_translation: bool
    file_id: str  # names the recording in RTTM
    speaker_names: Collection[str]  # the labels that `diarized_json` keeps; the others become letters

    def create_response(self, transcript: Transcript) -> Response:
        """Return the complete `transcript`."""
        words, format = transcript.words, self.format
        if format == "text":
            return PlainTextResponse(transcript.text + "\n")
        if format == "rttm":
            return PlainTextResponse(to_rttm(words, self.file_id))
        if format in ("srt", "vtt"):
            return PlainTextResponse(to_srt(words) if format == "srt" else to_vtt(words))
        body = Transcription(
            text=transcript.text,
            languages=_languages_to_json(transcript.language),
            usage={"type": "duration", "seconds": transcript.duration},
        )
        if format != "json":
            code = ENGLISH if self.is_translation else transcript.language or ENGLISH  # OpenAI's field is never null
            body["task"] = "translate" if self.is_translation and format == "verbose_json" else "transcribe"
            body["language"], body["duration"] = LANGUAGE_NAMES.get(code, code), transcript.duration
        if format == "diarized_json":
            body["segments"] = [turn for turn, _ in self._split_turns(words)]
        if format == "verbose_json" and "segment" in self.details:
            body["segments"] = [_segment_to_json(index, cue) for index, cue in enumerate(cues(words))]
        if format == "verbose_json" and "word" in self.details:
            body["words"] = [word_to_json(word) for word in words]
        return JSONResponse({**body, **self._logprobs_to_json(words)})

    async def generate_events(self, chunks: AsyncIterator[Transcript]) -> AsyncGenerator[dict[str, Any], None]:
        """Yield OpenAI's stream events for consecutive `chunks`. The deltas sum to the final text."""
        text, language, all_words = "", None, list[TimedWord]()
        async for chunk in chunks:
            language = chunk.language
            all_words += chunk.words
            if not chunk.words:
                continue
            # With speakers, the last chunk has all words.
            for turn, words in (
                self._split_turns(chunk.words) if self.format == "diarized_json" else [(None, chunk.words)]
            ):
                delta = join_words(word.text for word in words)
                delta = join_words([text[-1], delta])[1:] if text else delta
                text += delta
                event = {"type": "transcript.text.delta", "delta": delta, **self._logprobs_to_json(words)}
                yield event | {"segment_id": turn["id"]} if turn else event
                if turn:
                    yield dict(turn)
        languages = _languages_to_json(language)
        yield {
            "type": "transcript.text.done",
            "text": text,
            "languages": languages,
            **self._logprobs_to_json(all_words),
        }

    def _split_turns(self, words: Sequence[TimedWord]) -> Iterator[tuple[SpeakerTurn, Sequence[TimedWord]]]:
        labels: dict[str | None, str] = {name: name for name in self.speaker_names}
        letters = ("".join(letters) for length in count(1) for letters in product(ascii_uppercase, repeat=length))
        for index, (speaker, group) in enumerate(groupby(words, lambda word: word.speaker)):
            if speaker not in labels:
                labels[speaker] = next(letter for letter in letters if letter not in self.speaker_names)
            span = _span_to_json(turn_words := list(group))
            yield (
                {"type": "transcript.text.segment", "id": f"seg_{index}", "speaker": labels[speaker], **span},
                turn_words,
            )

    def _logprobs_to_json(self, words: Sequence[TimedWord]) -> dict[str, list[Logprob]]:
        if "logprobs" not in self.details:
            return {}
        tokens = [
            Logprob(token=word.text, logprob=_compute_logprob(word), bytes=list(word.text.encode())) for word in words
        ]
        return {"logprobs": tokens}


def word_to_json(word: TimedWord) -> Word:
    """Return `word` in OpenAI's format, with times in seconds, plus its confidence and speaker."""
    return {
        "word": word.text,
        "start": word.start,
        "end": word.end,
        "confidence": word.confidence,
        "speaker": word.speaker,
    }


def _span_to_json(words: Sequence[TimedWord]) -> TextSpan:
    return {"start": words[0].start, "end": words[-1].end, "text": join_words(word.text for word in words)}


def _segment_to_json(index: int, words: Sequence[TimedWord]) -> Segment:
    """Return a Whisper segment. As in Whisper, its text has a leading space, so clients can concatenate segments."""
    span = _span_to_json(words)
    data = span["text"].encode()
    return {
        **span,
        "id": index,
        "text": f" {span['text']}",
        "avg_logprob": fmean(map(_compute_logprob, words)),
        "compression_ratio": len(data) / len(zlib.compress(data)),
        "no_speech_prob": 0.0,
        "seek": 0,
        "temperature": 0.0,
        "tokens": [],
    }


def _languages_to_json(code: str | None) -> list[Language]:
    return [{"code": code}] if code else []


def _compute_logprob(word: TimedWord) -> float:
    return math.log(max(word.confidence, 1e-9))
