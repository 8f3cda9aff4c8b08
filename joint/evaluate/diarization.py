"""Diarization metrics, on manifests whose rows have reference `turns`."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from tqdm import tqdm

from joint.audio.io import AudioSource, open_channels, read_audio
from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE, NonNegativeFloat
from joint.data.utterance import Utterance
from joint.decoding.ctc import TimedWord
from joint.errors import JointError
from joint.tasks.diarization.turns import Turn, find_turns
from joint.tasks.model import Model

COLLAR_SECONDS = 0.25  # not scored on each side of a reference boundary, as in NIST's md-eval


class _ManifestTurn(msgspec.Struct):
    speaker: str | int
    start: NonNegativeFloat
    end: float

    def __post_init__(self) -> None:
        if not self.start < self.end < np.inf:
            raise ValueError(f"a turn cannot start at {self.start:g} s and end at {self.end:g} s")


class _ManifestRow(msgspec.Struct):
    turns: Annotated[list[_ManifestTurn], msgspec.Meta(min_length=1)]


def read_reference_turns(utterances: Sequence[Utterance]) -> list[list[Turn]]:
    """Return the manifest field `turns` of each of `utterances`. One `JointError` lists all invalid rows by id."""
    references, errors = [], []
    for utterance in utterances:
        try:
            row = msgspec.convert(utterance.extra, _ManifestRow, strict=False)
            references.append([Turn(str(turn.speaker), turn.start, turn.end) for turn in row.turns])
        except msgspec.ValidationError as error:
            errors.append(f"diarization: id {utterance.id!r}: {str(error).replace('`$.', '`')}")
    if errors:
        raise JointError("\n".join(errors))
    return references


def score_diarization(
    model: Model, utterances: Sequence[Utterance], references: Sequence[Sequence[Turn]], split_channels: bool | None
) -> dict[str, float]:
    """Diarize `utterances` with `split_channels`, and return `compute_diarization_metrics` against `references`."""
    hypotheses = (
        model.transcribe(_load_channels(utterance), speakers=True, split_channels=split_channels).words
        for utterance in tqdm(utterances, "diarization", unit="file", disable=None)
    )
    return compute_diarization_metrics(references, hypotheses)


def compute_diarization_metrics(
    references: Iterable[Sequence[Turn]], hypotheses: Iterable[Sequence[TimedWord]]
) -> dict[str, float]:
    """Return the DER and the word and speaker count accuracies in percent, from each recording's turns and words."""
    from pyannote.core import Segment, Timeline
    from pyannote.metrics.diarization import DiarizationErrorRate

    metric = DiarizationErrorRate(collar=2 * COLLAR_SECONDS)  # pyannote's collar is the total width
    correct_word_count, word_count, is_count_correct = 0, 0, []
    for reference, words in zip(references, hypotheses, strict=True):
        hypothesis = find_turns(words)
        scored_region = Timeline([Segment(0, max(turn.end for turn in (*reference, *hypothesis)))])
        metric(_build_annotation(reference), _build_annotation(hypothesis), uem=scored_region)
        correct_word_count += count_correct_words(reference, words)
        word_count += len(words)
        is_count_correct.append(len({turn.speaker for turn in reference}) == len({word.speaker for word in words}))
    return {
        "der": 100 * float(abs(metric)),
        "word_speaker_accuracy": 100 * correct_word_count / max(word_count, 1),
        "speaker_count_accuracy": 100 * float(np.mean(is_count_correct)),
    }


def count_correct_words(reference: Sequence[Turn], words: Sequence[TimedWord]) -> int:
    """Count the `words` with the right speaker, under the best one-to-one mapping of labels to `reference` speakers.

    A speaker is right if one of their turns contains the word's midpoint or, where no turn does, is the nearest.
    """
    from scipy.optimize import linear_sum_assignment

    speakers, speaker_indices = np.unique([turn.speaker for turn in reference], return_inverse=True)
    labels, label_indices = np.unique([str(word.speaker) for word in words], return_inverse=True)
    starts, ends = np.array([(turn.start, turn.end) for turn in reference]).T
    counts = np.zeros((len(labels), len(speakers)), int)
    for word, label_index in zip(words, label_indices, strict=True):
        midpoint = (word.start + word.end) / 2
        distances = np.maximum(starts - midpoint, midpoint - ends).clip(0)
        counts[label_index, np.unique(speaker_indices[distances == distances.min()])] += 1
    return int(counts[linear_sum_assignment(counts, maximize=True)].sum())


def _build_annotation(turns: Sequence[Turn]) -> Any:
    from pyannote.core import Annotation, Segment

    annotation = Annotation()
    for track, turn in enumerate(turns):
        annotation[Segment(turn.start, turn.end), track] = turn.speaker
    return annotation


def _load_channels(utterance: Utterance) -> AudioSource:
    """The audio of `utterance` without a downmix. A whole file is streamed."""
    if not utterance.start and utterance.end is None and utterance.channel is None:
        return utterance.wav
    with open_channels(utterance.wav) as (source, channel_count):
        channels = range(channel_count) if utterance.channel is None else [utterance.channel]
        return Audio(np.stack([read_audio(source, utterance.start, utterance.end, c) for c in channels]), SAMPLE_RATE)
