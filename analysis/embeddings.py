"""Projections and metrics of the speaker embeddings, and of speech and text frames in the shared space."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from analysis.conflict.intervals import estimate_proportion
from analysis.probe import speaker_probe
from analysis.projections import plot_projections, project_vectors
from analysis.report import Report
from analysis.scores import compute_retrieval_ranks, compute_silhouette, score_nearest_centroid
from analysis.utterances import align_utterance, map_utterances, sample_round_robin
from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.evaluate.recognition import compute_dtw_distance
from joint.runtime.protocol import FloatArray
from joint.tasks.model import Model
from joint.text.symbols import PAUSE, PAUSE_FRAMES, SENTENCE_BOUNDARY, UNKNOWN_MARK_ID, WORD_BOUNDARY, symbols_to_ids

MAX_POINTS, MAX_FRAME_UTTERANCES = 10_000, 500  # the metrics compare all pairs
_MAX_DTW_SECONDS = 35  # DTW is quadratic in the duration


class Score(NamedTuple):
    """A row of the `scores` table. The field names are its columns."""

    measure: str
    of: str
    utterances: int
    speakers: int
    value: float
    low: float = np.nan
    high: float = np.nan
    chance: float = np.nan


class _FrameEmbeddings(NamedTuple):
    phonemes: list[str]  # of each frame outside silence and word boundaries
    aligned: dict[str, FloatArray]  # those frames [frames, dim] by modality; text uses the aligned durations
    speech: FloatArray  # all frames, L2-normalized
    text: FloatArray  # with predicted durations, L2-normalized


def embeddings(
    utterances: Sequence[Utterance],
    model: Model,
    *,
    speaker_utterances: int = 2000,
    frame_utterances: int = 48,
    points: int = 2000,
) -> Report:
    """Project and score `model`'s speaker embeddings of up to `speaker_utterances` of `utterances`.

    Up to `frame_utterances` go through the speech encoder, and `points` of their frames are projected.
    """
    if max(speaker_utterances, points) > MAX_POINTS or frame_utterances > MAX_FRAME_UTTERANCES:
        limits = f"{MAX_POINTS:,} speaker utterances or points, and {MAX_FRAME_UTTERANCES} frame utterances"
        raise JointError(f"the limits are {limits}")
    report = Report("embeddings")
    report.captions["scores"] = (
        "Accuracies range from 0 to 1, with 95% confidence intervals over utterances. The silhouette is 1 for "
        "compact, well-separated clusters and about 0 for no clustering. Text frames have no voice, so their probe "
        "measures how much the words and durations alone reveal about the speaker."
    )
    scores = list(_score_speakers(model, sample_round_robin(utterances, speaker_utterances), report))
    short_utterances = [utterance for utterance in utterances if utterance.duration <= _MAX_DTW_SECONDS]
    if {"asr", "tts"} <= set(model.runtime.info.config.tasks) and short_utterances:
        scores += _score_shared_space(model, sample_round_robin(short_utterances, frame_utterances), points, report)
    else:
        requirements = f"the tasks asr and tts, and utterances of at most {_MAX_DTW_SECONDS} s"
        report.notes.append(f"The shared space is omitted: it requires {requirements}.")
    report.tables["scores"] = pd.DataFrame(scores, columns=Score._fields)
    return report


def _score_speakers(model: Model, utterances: Sequence[Utterance], report: Report) -> Iterator[Score]:
    results = map_utterances("speakers", utterances, lambda u: model.embed_speaker(Audio(u.load_audio(), SAMPLE_RATE)))
    vectors, table = np.stack([vector for _, vector in results]), _tabulate_utterances([u for u, _ in results])
    table["group"] = np.where(table["speaker"].isin([*model.runtime.speakers]), "seen", "unseen")
    color_columns = ["speaker", "group"] if table["group"].nunique() > 1 else ["speaker"]
    table = table.join(project_vectors(vectors))
    caption = "One embedding per utterance. A speaker is seen if its name is in the model's training manifests."
    report.add_section("speakers", caption, table, plot_projections(table, color_columns))
    for group, rows in table[table.duplicated("speaker", keep=False)].groupby("group"):
        if (speaker_count := rows["speaker"].nunique()) > 1:
            subset, labels = (f"{group} speakers", len(rows), speaker_count), rows["speaker"]
            is_correct = score_nearest_centroid(vectors[rows.index], labels)
            yield Score("nearest centroid", *subset, *estimate_proportion(is_correct), 1 / speaker_count)
            yield Score("silhouette", *subset, compute_silhouette(vectors[rows.index], labels))
        else:
            report.notes.append(f"Only one {group} speaker has two utterances, so that group is not scored.")


def _score_shared_space(model: Model, utterances: Sequence[Utterance], points: int, report: Report) -> Iterator[Score]:
    utterances, embedded = zip(*map_utterances("shared space", utterances, partial(_embed_frames, model)), strict=True)
    metadata = _tabulate_utterances(utterances)
    counts = (len(metadata), metadata["speaker"].nunique())
    labels = metadata.assign(phoneme=pd.Series([x.phonemes for x in embedded])).explode("phoneme")
    frames = {name: np.concatenate([x.aligned[name] for x in embedded]) for name in ("speech", "text")}

    # Each frame appears in one modality only: paired frames would overstate the modalities' overlap.
    indices = np.random.default_rng(0).permutation(len(labels))[:points]
    is_speech = np.arange(len(indices)) % 2 == 0
    vectors = np.where(is_speech[:, None], frames["speech"][indices], frames["text"][indices])
    table = labels.iloc[indices].reset_index(drop=True).assign(modality=np.where(is_speech, "speech", "text"))
    table, color_columns = table.join(project_vectors(vectors)), ["modality", "phoneme", "speaker"]
    caption = "Speech and text frames in the shared space, without silence and word boundaries."
    report.add_section("frames", caption, table, plot_projections(table, color_columns))
    for column in color_columns:
        yield Score("silhouette", f"frames by {column}", *counts, compute_silhouette(vectors, table[column]))

    texts = [model.language.normalize_transcript(utterance.text) for utterance in utterances]
    distances = np.array([[compute_dtw_distance(a.speech, b.text) for b in embedded] for a in embedded])
    chance_level = float(pd.Series(texts).value_counts(normalize=True).pow(2).sum())
    for direction, matrix in (("speech to text", distances), ("text to speech", distances.T)):
        metadata[direction.replace(" ", "_")] = ranks = compute_retrieval_ranks(matrix, texts)
        yield Score("retrieval", direction, *counts, *estimate_proportion(ranks == 1), chance_level)
    caption = "The rank of each recording's text, and of each text's recording, by DTW distance."
    report.add_section("retrieval", caption, metadata)

    speakers = metadata["speaker"][metadata.duplicated("speaker", keep=False)]
    if speakers.nunique() < 2:
        report.notes.append("The speaker probe is omitted: it requires two speakers with two utterances each.")
        return
    for modality, features in frames.items():
        accuracy, chance_level = speaker_probe(features, labels["speaker"], labels["number"])
        subset = (f"{modality} frames", len(speakers), speakers.nunique())
        yield Score("speaker probe", *subset, accuracy, chance=chance_level)


def _embed_frames(model: Model, utterance: Utterance) -> _FrameEmbeddings:
    audio, tokens, durations, _ = align_utterance(model, utterance)
    runtime, labels = model.runtime, np.repeat(tokens, durations)
    pairs = zip(tokens, durations, strict=True)
    tokens = [PAUSE if token == WORD_BOUNDARY and duration >= PAUSE_FRAMES else token for token, duration in pairs]
    speech, text = model.embed_speech(audio), model.embed_text(utterance.text)
    voice, mark_ids = runtime.voices[model.voices[0]], np.full(len(tokens), UNKNOWN_MARK_ID)
    states, _ = runtime.encode_text(symbols_to_ids(tokens, runtime.info.tokens), voice, mark_ids)
    is_phoneme = ~np.isin(labels, [SENTENCE_BOUNDARY, WORD_BOUNDARY])
    aligned = {"speech": speech[is_phoneme], "text": runtime.embed_text(states, durations)[is_phoneme]}
    phonemes = [str(label).rstrip("012") for label in labels[is_phoneme]]
    return _FrameEmbeddings(phonemes, aligned, normalize(speech), normalize(text))


def _tabulate_utterances(utterances: Sequence[Utterance]) -> pd.DataFrame:
    """The column `number` is unique even where two manifests use the same id."""
    rows = [(index, utterance.id, utterance.speaker) for index, utterance in enumerate(utterances)]
    return pd.DataFrame(rows, columns=["number", "id", "speaker"])
