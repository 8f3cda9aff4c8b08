"""Forced alignment: word and phoneme timestamps for a known transcript.

CTC forced alignment locates the words in a recording of any length. The TTS aligner then times each phrase's phonemes.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby, pairwise
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from joint.audio.chunking import has_speech
from joint.audio.io import AudioSource, get_source_name, read_blocks, read_speech
from joint.audio.level import SPEECH_RMS, compute_block_power, normalize_level
from joint.audio.segments import Segment, Segmenter
from joint.config import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from joint.decoding.ctc import Span
from joint.decoding.forced_alignment import FrameCosts, WordInterval, compute_frame_costs, force_align
from joint.errors import AudioError
from joint.files import convert_write_errors
from joint.nn.monotonic_alignment import search_monotonic_alignment
from joint.runtime.graph_names import GraphName
from joint.runtime.protocol import FloatArray, IntArray, Runtime
from joint.tasks.source_words import SourceWord, map_source_words
from joint.tasks.speak import phonemize_text
from joint.tasks.transcribe import encode_segments
from joint.text.language import Language
from joint.text.languages import get_language
from joint.text.sentences import is_sentence_end, split_between
from joint.text.symbols import Word, symbols_to_ids, words_to_tokens
from joint.text.tags import remove_tags

log = logging.getLogger(__name__)

MAX_SINGLE_PASS_SECONDS = 180  # of the TTS aligner alone, whose [frames, tokens] scores grow quadratically
_MIN_LOUD_POWER = SPEECH_RMS**2 * 10**-1.5
_MAX_PHRASE_FRAMES, _MIN_PHRASE_GAP_FRAMES, _PHRASE_MARGIN_FRAMES = 1000, 50, 25
# A word's phonemes may extend this far before and after its CTC interval. Each further frame adds a penalty.
_LEADING_TOLERANCE_FRAMES, _TRAILING_TOLERANCE_FRAMES = 6, 10
_PENALTY_PER_FRAME, _MIN_PENALTY_WEIGHT = 1.0, 0.1
_MAX_SPOOL_MEMORY_BYTES, _FRAME_BYTES = 2**24, 4 * HOP_LENGTH
_NO_SPEECH_MESSAGE = "{}: no speech to align: it is silent, or noise"

type Phonemes = tuple[Span, ...]


@dataclass(frozen=True)
class AlignedWord(Span):
    """A word as typed and its `phonemes`, with times in seconds.

    A word that has nothing to pronounce or is absent from the audio has no phonemes, and `start == end`.
    """

    phonemes: Phonemes


def align_transcript(runtime: Runtime, source: AudioSource, text: str, use_ctc: bool) -> list[AlignedWord]:
    """Align the words of `text` with `source`.

    Without `use_ctc`, `text` must cover all of `source`, which lasts at most `MAX_SINGLE_PASS_SECONDS`.
    """
    language, words = get_language(runtime.info.config.language), phonemize_text(runtime, remove_tags(text))
    if use_ctc:
        phonemes = _align_by_phrase(runtime, language, source, words)
    else:
        phonemes = align_in_single_pass(runtime, source, words)
    source_words = map_source_words(language, text, words)
    spans = [tuple(span for index in word.spoken_indices for span in phonemes[index]) for word in source_words]
    if absent := [
        word.text for word, span in zip(source_words, spans, strict=True) if word.spoken_indices and not span
    ]:
        message = "%s: %d of the transcript's %d words were not found and have no duration; the first is %r"
        log.warning(message, get_source_name(source), len(absent), len(source_words), absent[0])
    return list(_build_aligned_words(source_words, spans))


def align_in_single_pass(runtime: Runtime, source: AudioSource, words: Sequence[Word]) -> list[Phonemes]:
    """Return the phonemes of each of `words`, which cover all of `source`, timed by the TTS aligner alone."""
    samples, name = read_speech(source, end=MAX_SINGLE_PASS_SECONDS + 1), get_source_name(source)
    if len(samples) > MAX_SINGLE_PASS_SECONDS * SAMPLE_RATE:
        raise AudioError(f"{name}: longer than {MAX_SINGLE_PASS_SECONDS} s, the limit for a model without a CTC head")
    tokens = _get_token_ids(runtime, words)
    if len(tokens) > len(samples) // HOP_LENGTH:
        raise AudioError(f"{name}: the text is too long for {len(samples) / SAMPLE_RATE:.2f} s of audio")
    if not has_speech(samples):
        raise AudioError(_NO_SPEECH_MESSAGE.format(name))
    return _build_phonemes(words, 0, runtime.align_tokens(samples, tokens))


def _align_by_phrase(
    runtime: Runtime, language: Language, source: AudioSource, words: Sequence[Word]
) -> list[Phonemes]:
    """The samples are spooled for the second pass, because `source` may be a pipe."""
    with convert_write_errors("the temporary directory"), SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES) as spool:
        segments = list(_compute_segment_costs(runtime, _spool_and_segment(source, spool)))
        frame_count = spool.tell() // _FRAME_BYTES
        intervals = _locate_words(runtime, language, get_source_name(source), segments, words, frame_count)
        phrases = _group_phrases(intervals)
        midpoints = [(intervals[a[-1]].end_frame + intervals[b[0]].start_frame) // 2 for a, b in pairwise(phrases)]
        phonemes: dict[int, Phonemes] = {}
        for phrase, (low, high) in zip(phrases, pairwise([0, *midpoints, frame_count]), strict=True):
            start = max(intervals[phrase[0]].start_frame - _PHRASE_MARGIN_FRAMES, low)
            end = min(intervals[phrase[-1]].end_frame + _PHRASE_MARGIN_FRAMES, high)
            spool.seek(start * _FRAME_BYTES)
            samples = normalize_level(np.frombuffer(spool.read((end - start) * _FRAME_BYTES), np.float32))
            phrase_words = [words[index] for index in phrase]
            durations = _align_phrase(runtime, samples, start, phrase_words, [intervals[index] for index in phrase])
            phonemes.update(zip(phrase, _build_phonemes(phrase_words, start, durations), strict=True))
    return [phonemes.get(index, ()) for index in range(len(words))]


def _spool_and_segment(source: AudioSource, spool: IO[bytes]) -> Iterator[Segment]:
    segmenter = Segmenter()
    for block in read_blocks(source):
        spool.write(block.astype(np.float32).tobytes())
        yield from segmenter.feed(block)
    yield from segmenter.finish()


def _compute_segment_costs(runtime: Runtime, segments: Iterator[Segment]) -> Iterator[FrameCosts]:
    """Yield the CTC costs of `segments`, without the frames in which they overlap."""
    space, next_frame = runtime.info.characters.index(" "), 0
    for segment, output in encode_segments(runtime, segments):
        log_probs, power = output.log_probs, compute_block_power(normalize_level(segment.samples))
        start, end = max(next_frame, segment.start_frame), segment.start_frame + min(len(log_probs), len(power))
        next_frame = min(end, segment.cut_frame or end)
        rows = slice(start - segment.start_frame, next_frame - segment.start_frame)
        yield compute_frame_costs(log_probs[rows], space, start, power[rows] > _MIN_LOUD_POWER)


def _locate_words(
    runtime: Runtime,
    language: Language,
    name: str,
    segments: Sequence[FrameCosts],
    words: Sequence[Word],
    frame_count: int,
) -> dict[int, WordInterval]:
    """Map the index of each word that occurs in `segments` to its interval. Raise if the transcript is unrelated."""
    if not segments:
        raise AudioError(_NO_SPEECH_MESSAGE.format(name))
    classes = {unit: index for index, unit in enumerate(runtime.info.characters)}
    get_units = cache(lambda text: [classes.get(unit, -1) for unit in language.text_to_units(text) if unit != " "])
    units = [get_units(word.text) or [-1] for word in words]
    alignment, unit_count = force_align(segments, units), sum(map(len, units))
    intervals = {index: interval for index, interval in enumerate(alignment.intervals) if interval}
    if not intervals or not alignment.is_match:
        cause = f", and is too long for {frame_count / FRAME_RATE:.2f} s of audio" if unit_count > frame_count else ""
        raise AudioError(f"{name}: the transcript does not match the speech{cause}")
    return intervals


def _group_phrases(intervals: dict[int, WordInterval]) -> list[list[int]]:
    """Group the keys of `intervals` at long gaps, and split each long group at the widest gap in its middle half."""

    def get_gap(index: int, next_index: int) -> int:
        return intervals[next_index].start_frame - intervals[index].end_frame

    def split_to_fit(phrase: list[int]) -> list[list[int]]:
        count = len(phrase)
        if count == 1 or intervals[phrase[-1]].end_frame - intervals[phrase[0]].start_frame <= _MAX_PHRASE_FRAMES:
            return [phrase]
        cut = max(range(count // 4 + 1, count - count // 4), key=lambda cut: get_gap(*phrase[cut - 1 : cut + 1]))
        return split_to_fit(phrase[:cut]) + split_to_fit(phrase[cut:])

    groups = split_between(list(intervals), lambda *pair: get_gap(*pair) >= _MIN_PHRASE_GAP_FRAMES)
    return [phrase for group in groups for phrase in split_to_fit(group)]


def _align_phrase(
    runtime: Runtime, samples: FloatArray, start_frame: int, words: Sequence[Word], intervals: Sequence[WordInterval]
) -> IntArray | FloatArray:
    """Return the durations [tokens] in frames of the tokens of `words` in `samples`, which start at `start_frame`.

    The CTC `intervals` are a soft constraint, weighted by their confidence.
    """
    tokens, frame_count = _get_token_ids(runtime, words), len(samples) // HOP_LENGTH
    if len(tokens) > frame_count:
        return np.full(len(tokens), frame_count / len(tokens), np.float32)
    [scores] = runtime.run_graph(GraphName.SCORE_ALIGNMENT, runtime.compute_mel(samples), np.array(tokens, np.int64))
    frames, penalties = start_frame + np.arange(len(scores)), np.zeros_like(scores)
    for token_range, (start, end, confidence) in zip(_list_token_ranges(words), intervals, strict=True):
        excess = np.maximum(start - _LEADING_TOLERANCE_FRAMES - frames, frames - end - _TRAILING_TOLERANCE_FRAMES)
        penalties[:, token_range] = _PENALTY_PER_FRAME * max(confidence, _MIN_PENALTY_WEIGHT) * excess.clip(0)[:, None]
    return search_monotonic_alignment(scores - penalties)


def _get_token_ids(runtime: Runtime, words: Sequence[Word]) -> list[int]:
    return symbols_to_ids(words_to_tokens(words, pauses=False), runtime.info.tokens)


def _list_token_ranges(words: Sequence[Word]) -> list[range]:
    """Return the indices of each word's phonemes in `words_to_tokens`, where a boundary token precedes each word."""
    end = 0
    return [range(end + 1, end := end + 1 + len(word.phonemes)) for word in words]


def _build_phonemes(words: Sequence[Word], start_frame: int, durations: IntArray | FloatArray) -> list[Phonemes]:
    ends = ((start_frame + np.cumsum(durations, dtype=np.float64)) / FRAME_RATE).round(3).tolist()
    return [
        tuple(
            Span(phoneme, ends[index - 1], ends[index]) for phoneme, index in zip(word.phonemes, indices, strict=True)
        )
        for word, indices in zip(words, _list_token_ranges(words), strict=True)
    ]


def _build_aligned_words(words: Sequence[SourceWord], phonemes: Sequence[Phonemes]) -> Iterator[AlignedWord]:
    """A word without phonemes is placed at the next word's start if it opens that sentence, else at the last end."""
    for is_timed, group in groupby(range(len(words)), lambda index: bool(phonemes[index])):
        indices = list(group)
        if is_timed:
            yield from (
                AlignedWord(words[i].text, phonemes[i][0].start, phonemes[i][-1].end, phonemes[i]) for i in indices
            )
            continue
        first, end = indices[0], indices[-1] + 1
        sentence_start = end if first else 0
        if first and end < len(words):
            starts = (i for i in range(first, end + 1) if is_sentence_end(words[i - 1].text, words[i].text))
            sentence_start = max(starts, default=end)
        for index in indices:
            time = phonemes[first - 1][-1].end if index < sentence_start else phonemes[end][0].start
            yield AlignedWord(words[index].text, time, time, ())
