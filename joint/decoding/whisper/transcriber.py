"""Transcription of one recording's segments with Whisper's decoder."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from joint.audio.level import normalize_level
from joint.audio.segments import Segment
from joint.config import ENGLISH, FRAME_RATE, HOP_LENGTH
from joint.decoding.ctc import TimedWord, decode_greedy_words
from joint.decoding.options import DecodingOptions
from joint.decoding.whisper import guard
from joint.decoding.whisper.decoder_state import DecoderState
from joint.decoding.whisper.drafting import CtcDrafter
from joint.decoding.whisper.hotwords import HotwordBooster, merge_hotwords, select_hotwords
from joint.decoding.whisper.language_id import DetectedLanguage, LanguageIdentifier, compute_min_other_log_prob
from joint.decoding.whisper.search import Hypothesis, decode_beam, decode_greedy
from joint.decoding.whisper.vocabulary import WhisperVocabulary
from joint.decoding.whisper.words import build_words, convert_to_spoken, simplify_characters
from joint.errors import JointError
from joint.runtime.protocol import EncodedSegment, EncoderOutput, FloatArray, Runtime


@dataclass
class _Row:
    """One segment during decoding. Times are seconds from its start."""

    segment: Segment
    output: EncoderOutput
    ctc_words: list[TimedWord]
    language: str = ENGLISH
    detected: DetectedLanguage = DetectedLanguage(ENGLISH)
    no_speech_probability: float = 0.0
    hypothesis: Hypothesis = field(default_factory=lambda: Hypothesis([], 0))
    words: list[TimedWord] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return len(self.output.log_probs) / FRAME_RATE


class DecodingJob(NamedTuple):
    """The first decoding of consecutive `rows` of `transcriber`. `language` overrides the identification."""

    transcriber: "WhisperTranscriber"
    rows: Sequence[_Row]
    language: str | None

    @property
    def max_seconds(self) -> float:
        """The duration of the longest row, to which a batch pads the others."""
        return max(row.seconds for row in self.rows)


def run_decoding_jobs(jobs: Sequence[DecodingJob]) -> None:
    """Set the language and the hypothesis of each row of `jobs` in one batch. Their transcribers share a decoder."""
    first, rows = jobs[0].transcriber, [row for job in jobs for row in job.rows]
    state = first._create_state(rows)
    outputs = iter(state.extend([[first._vocabulary.start_token]] * len(rows), [1] * len(rows)))
    for transcriber, job_rows, language in jobs:
        for row in job_rows:
            transcriber._identify_language(row, next(outputs).log_probs[0], language)
            row.hypothesis = transcriber._create_hypothesis(row, batch_size=len(rows))
    first._search(state, [row.hypothesis for row in rows])


class WhisperTranscriber:
    """Decodes with `options` and `beam_size`. The result does not depend on how segments are batched."""

    def __init__(
        self, runtime: Runtime, vocabulary: WhisperVocabulary, options: DecodingOptions, beam_size: int = 1
    ) -> None:
        if options.language and options.language not in vocabulary.languages:
            raise JointError(f"language={options.language!r} is not one of {', '.join(sorted(vocabulary.languages))}")
        self._runtime, self._vocabulary, self._options, self._beam_size = runtime, vocabulary, options, beam_size
        self._fixed_language = options.language or (None if vocabulary.language_tokens else ENGLISH)
        self._identifier, self._seconds = LanguageIdentifier(vocabulary.languages), Counter[str]()
        self._has_english_ctc = runtime.info.config.language.code == ENGLISH
        self.candidate_languages: Collection[str] = ()  # if not empty, detection chooses among these
        self.run_job: Callable[[DecodingJob], None] | None = None  # lets other recordings share a greedy batch

    @property
    def language(self) -> str | None:
        """The given language, or else the one with the most transcribed audio so far."""
        return self._options.language or max(self._seconds, key=self._seconds.__getitem__, default=None)

    def fork(self) -> "WhisperTranscriber":
        """Return a copy for tentative segments, which then do not affect this transcriber."""
        fork = copy.copy(self)
        fork._identifier, fork._seconds = copy.copy(self._identifier), self._seconds.copy()
        return fork

    def transcribe_segments(self, segments: Sequence[EncodedSegment]) -> list[list[TimedWord]]:
        """Return the words of each of the consecutive `segments`, with times in seconds into the recording."""
        rows = [self._create_row(*pair) for pair in segments]
        for batch in [rows] if self._beam_size == 1 and rows else [[row] for row in rows]:
            self._transcribe_batch(batch)
        results = []
        for row in rows:
            words = self._fill_skipped_spans(row)
            if words:
                self._seconds[row.language] += len(row.output.log_probs)
            text_language = ENGLISH if self._options.translate else row.language
            words = simplify_characters(words, text_language)
            if self._options.written is False:
                words = convert_to_spoken(words, text_language == ENGLISH)
            results.append(_shift_words(words, row.segment.start_frame))
        return results

    def _create_row(self, segment: Segment, output: EncoderOutput) -> _Row:
        return _Row(segment, output, decode_greedy_words(output.log_probs, self._runtime.info.characters))

    def _transcribe_batch(self, rows: Sequence[_Row], language: str | None = None) -> None:
        """Set the language and the words of each of `rows`. `language` overrides the identification."""
        job = DecodingJob(self, rows, language or self._fixed_language)
        if self.run_job and self._beam_size == 1:
            self.run_job(job)
        else:
            run_decoding_jobs([job])
        for row in rows:
            row.words = self._build_words(row)
            if row.language != row.detected.code:
                self._reconsider_english(row, row.detected)
            evidence = guard.SpeechEvidence(
                self._is_guided(row),
                row.segment.speech_probability,
                row.no_speech_probability,
                row.hypothesis.mean_log_prob,
                row.segment.is_uncertain,
            )
            if guard.is_hallucination(row.words, row.ctc_words, evidence):
                row.words = []
            elif self._options.hotwords and self._is_guided(row):
                self._apply_hotwords(row)

    def _identify_language(self, row: _Row, log_probs: FloatArray, language: str | None) -> None:
        """Set the language of `row` to `language`, or else by the `log_probs` [vocabulary] after the start token."""
        row.no_speech_probability = float(np.exp(log_probs[self._vocabulary.no_speech_token]))
        if language:
            row.detected = DetectedLanguage(language)
        else:
            tokens, candidates = self._vocabulary.language_tokens, self.candidate_languages
            is_candidate = [not candidates or code in candidates for code in tokens]
            scores = np.where(is_candidate, log_probs[[*tokens.values()]], -np.inf)
            # Noise must not change the prior of later segments.
            identifier = copy.copy(self._identifier) if row.segment.is_uncertain else self._identifier
            row.detected = identifier.detect_language(scores, row.seconds)
        row.language = ENGLISH if row.detected.may_be_english and self._has_english_ctc else row.detected.code

    def _apply_hotwords(self, row: _Row) -> None:
        """Decode `row` again with the hotwords that sound like its words, and keep those that are then recognized."""
        texts = (" ".join(word.text for word in words) for words in (row.words, row.ctc_words))
        if hotwords := select_hotwords(self._options.hotwords, *texts):
            self._decode_row(biased := replace(row), hotwords)
            row.words = merge_hotwords(row.words, biased.words, hotwords)

    def _reconsider_english(self, row: _Row, detected: DetectedLanguage) -> None:
        """Replace the English words of `row` if those in the `detected` language are more probable."""
        min_log_prob = compute_min_other_log_prob(row.words, row.hypothesis.mean_log_prob, row.ctc_words, detected)
        if min_log_prob is not None:
            other = replace(row, language=detected.code)
            self._decode_row(other, translate=False)
            is_loop = other.hypothesis.is_truncated and not row.hypothesis.is_truncated  # loops score highly
            if other.hypothesis.mean_log_prob > min_log_prob and not is_loop:
                if self._options.translate:
                    self._decode_row(other)
                vars(row).update(vars(other))

    def _decode_row(self, row: _Row, boosted_hotwords: Sequence[str] = (), translate: bool = True) -> None:
        """Decode `row` again, alone and in its language. `translate=False` overrides the options."""
        row.hypothesis = self._create_hypothesis(row, boosted_hotwords, translate)
        self._search(self._create_state([row]), [row.hypothesis])
        row.words = self._build_words(row)

    def _create_hypothesis(
        self, row: _Row, boosted_hotwords: Sequence[str] = (), translate: bool = True, batch_size: int = 1
    ) -> Hypothesis:
        vocabulary, is_guided = self._vocabulary, self._is_guided(row)
        translate = translate and self._options.translate and row.language != ENGLISH
        hotwords = boosted_hotwords if is_guided else self._options.hotwords
        context = f"{', '.join(hotwords)}." if hotwords else ""  # Whisper imitates its punctuation
        max_length = guard.compute_max_length(row.ctc_words if is_guided else None, row.seconds)
        return Hypothesis(
            vocabulary.build_prompt(row.language, translate, context),
            min(max_length, vocabulary.max_length),
            stops_at_loop=not is_guided,
            drafter=CtcDrafter(row.ctc_words, vocabulary, batch_size) if is_guided else None,
            booster=HotwordBooster(boosted_hotwords, vocabulary) if boosted_hotwords else None,
        )

    def _search(self, state: DecoderState, hypotheses: Sequence[Hypothesis]) -> None:
        """Complete `hypotheses`, one for each row of `state`, which has cached at most the start token."""
        for index, hypothesis in enumerate(hypotheses):
            if hypothesis.prompt[0] != self._vocabulary.start_token:  # a context precedes it
                state.lengths[index] = 0
        if self._beam_size == 1:
            decode_greedy(state, hypotheses, self._vocabulary)
        else:
            decode_beam(state, hypotheses[0], self._vocabulary, self._beam_size)

    def _build_words(self, row: _Row) -> list[TimedWord]:
        characters = self._runtime.info.characters if self._is_guided(row) else None
        return build_words(row.hypothesis, self._vocabulary, row.output.log_probs, characters)

    def _fill_skipped_spans(self, row: _Row) -> list[TimedWord]:
        """Return the words of `row`, with those of each span that Whisper skipped, which is transcribed alone."""
        words = list(row.words)
        is_translation = self._options.translate and row.language != ENGLISH  # whose words have only rough times
        if not words or (is_translation and not row.hypothesis.is_truncated):
            return words
        for span in guard.find_skipped_spans(row.words, row.ctc_words, row.seconds):
            start_frame, end_frame = (round(time * FRAME_RATE) for time in span)
            samples = normalize_level(row.segment.samples[start_frame * HOP_LENGTH : end_frame * HOP_LENGTH])
            part = self._create_row(row.segment._replace(samples=samples), self._runtime.encode_speech(samples))
            self._transcribe_batch([part], row.language)
            words += _shift_words(part.words, start_frame)
        return sorted(words, key=lambda word: word.start)

    def _create_state(self, rows: Sequence[_Row]) -> DecoderState:
        return DecoderState(self._runtime, [row.output.whisper for row in rows if row.output.whisper])

    def _is_guided(self, row: _Row) -> bool:
        """Whether the CTC head drafts, times and guards `row`."""
        return self._has_english_ctc and row.language == ENGLISH


def _shift_words(words: Sequence[TimedWord], frame_count: int) -> list[TimedWord]:
    offset = frame_count / FRAME_RATE
    return [replace(word, start=round(word.start + offset, 3), end=round(word.end + offset, 3)) for word in words]
