"""Agglomerative speaker clustering with Viterbi smoothing.

A cluster is one row of sufficient statistics: the duration-weighted sums of (embedding, reliability, 1).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from joint.runtime.protocol import FloatArray, IntArray

_EMBEDDING, _RELIABILITY, _SECONDS = slice(-2), -2, -1  # columns of a cluster's statistics
_UNIT_SNR_SECONDS = 1.0  # duration at which an embedding has equal speaker and noise variance
_MIN_PHRASE_SECONDS = 0.02  # weight of a phrase whose words have no duration
_MIN_SEED_SECONDS = 0.8  # shorter phrases are assigned to clusters, but initialize none
_MERGE_SIMILARITY = 0.28  # minimum within a speaker, on a scale from the verification threshold (0) to identity (1)
_MAX_RELAXATION = 0.5  # reduction of `_MERGE_SIMILARITY` for a cluster of near-zero duration
_RELAXATION_DECAY_SECONDS = 8.0  # the reduction decays exponentially with the cluster's duration
_DURATION_RATIO_WEIGHT = 2.0  # and falls with the cluster's ratio of all speech, so that a short exchange stays apart
_SWITCH_PENALTY = 0.05  # for a speaker change after a gap of 0.5 s
_BATCH_SIZE = 200  # phrases added per merge pass, which keeps the cost linear


class Phrase(NamedTuple):
    """A unit-norm speaker `embedding` [embedding_dim], with its `start` and `end` in seconds."""

    embedding: FloatArray
    start: float
    end: float


def cluster_speakers(phrases: Sequence[Phrase], verify_threshold: float, speaker_count: int | None = None) -> IntArray:
    """Return speaker labels [phrases]. `verify_threshold` is the model's cosine threshold for speaker verification.

    With `speaker_count` there are exactly that many labels, or one per phrase if there are fewer phrases.
    """
    embeddings, statistics = np.stack([phrase.embedding for phrase in phrases]), _compute_statistics(phrases)
    starts, ends = np.array([(phrase.start, phrase.end) for phrase in phrases], np.float32).T
    seconds = ends - starts
    gap_seconds = np.abs(starts[1:] - ends[:-1])  # time restarts at the first phrase of each channel

    def compute_scores(clusters: FloatArray) -> FloatArray:
        return embeddings @ _compute_centroids(clusters).T * np.sqrt(seconds)[:, None]

    seeds, clusters = statistics[seconds >= min(_MIN_SEED_SECONDS, seconds.max())], statistics[:0]
    for offset in range(0, len(seeds), _BATCH_SIZE):
        clusters = _merge_similar(np.concatenate([clusters, seeds[offset : offset + _BATCH_SIZE]]), verify_threshold)
    for _ in range(2):
        clusters = _sum_by_label(statistics, _decode_viterbi(compute_scores(clusters), gap_seconds))
        clusters = _merge_similar(clusters, verify_threshold)
    if speaker_count is None:
        return _decode_viterbi(compute_scores(clusters), gap_seconds)
    if len(clusters) < speaker_count:
        clusters = seeds if len(seeds) >= speaker_count else statistics
    clusters = _merge_to_count(clusters, speaker_count)
    for _ in range(3):
        scores = compute_scores(clusters)
        labels = _fill_empty_clusters(_decode_viterbi(scores, gap_seconds), scores)
        clusters = _sum_by_label(statistics, labels)
    return labels


def compute_speaker_centroids(phrases: Sequence[Phrase], labels: Sequence[int]) -> dict[int, FloatArray]:
    """Map each of `labels` [phrases] to the unit-norm, duration-weighted mean [embedding_dim] of its `phrases`."""
    clusters = _sum_by_label(_compute_statistics(phrases), np.array(labels))
    return dict(zip(sorted(set(labels)), _compute_centroids(clusters), strict=True))


def _compute_statistics(phrases: Sequence[Phrase]) -> FloatArray:
    seconds = np.array([phrase.end - phrase.start for phrase in phrases], np.float32).clip(_MIN_PHRASE_SECONDS)
    embeddings = np.stack([phrase.embedding for phrase in phrases])
    reliability = np.sqrt(seconds / (seconds + _UNIT_SNR_SECONDS))
    return np.column_stack([embeddings, reliability, np.ones_like(seconds)]) * seconds[:, None]


def _sum_by_label(statistics: FloatArray, labels: IntArray) -> FloatArray:
    """Return one cluster for each distinct value of `labels` [phrases], in ascending order."""
    return np.stack([statistics[labels == label].sum(0) for label in np.unique(labels)])


def _compute_centroids(clusters: FloatArray) -> FloatArray:
    return clusters[:, _EMBEDDING] / np.linalg.norm(clusters[:, _EMBEDDING], axis=1, keepdims=True)


def _merge_similar(clusters: FloatArray, verify_threshold: float) -> FloatArray:
    """Merge by average linkage, on cosines divided by the reliabilities to compensate for short phrases."""

    def compute_margins(relaxation: float, clusters: FloatArray, gram: FloatArray) -> FloatArray:
        seconds = clusters[:, _SECONDS]
        weights = np.exp(-seconds / _RELAXATION_DECAY_SECONDS) * (
            1 - _DURATION_RATIO_WEIGHT * seconds / seconds.sum()
        ).clip(0)
        min_similarity = _MERGE_SIMILARITY - relaxation * weights
        thresholds = verify_threshold + (1 - verify_threshold) * np.minimum.outer(min_similarity, min_similarity)
        return gram / np.outer(clusters[:, _RELIABILITY], clusters[:, _RELIABILITY]) - thresholds

    for relaxation in (0.0, _MAX_RELAXATION):
        clusters = _merge_greedily(clusters, partial(compute_margins, relaxation), min_score=0.0)
    return clusters


def _merge_to_count(clusters: FloatArray, count: int) -> FloatArray:
    """Merge by Ward's linkage, which needs no threshold and leaves no cluster to a single outlier."""

    def compute_negative_costs(clusters: FloatArray, gram: FloatArray) -> FloatArray:
        seconds = clusters[:, _SECONDS]
        products = gram / np.outer(seconds, seconds)
        squared_distances = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
        return -squared_distances * np.outer(seconds, seconds) / np.add.outer(seconds, seconds)

    merged = clusters[:0]
    for offset in range(0, len(clusters), _BATCH_SIZE):
        batch = np.concatenate([merged, clusters[offset : offset + _BATCH_SIZE]])
        merged = _merge_greedily(batch, compute_negative_costs, min_count=count + _BATCH_SIZE // 4)
    return _merge_greedily(merged, compute_negative_costs, min_count=count)


def _merge_greedily(
    clusters: FloatArray,
    score_pairs: Callable[[FloatArray, FloatArray], FloatArray],
    min_score: float = -np.inf,
    min_count: int = 1,
) -> FloatArray:
    """Merge the best pair by `score_pairs(clusters, gram)` until it is below `min_score` or `min_count` remain."""
    gram = clusters[:, _EMBEDDING] @ clusters[:, _EMBEDDING].T
    while len(clusters) > min_count:
        scores = score_pairs(clusters, gram)
        np.fill_diagonal(scores, -np.inf)
        target, source = np.unravel_index(scores.argmax(), scores.shape)
        if scores[target, source] < min_score:
            break
        for sums in (clusters, gram, gram.T):
            sums[target] += sums[source]
        clusters, gram = np.delete(clusters, source, 0), np.delete(np.delete(gram, source, 0), source, 1)
    return clusters


def _fill_empty_clusters(labels: IntArray, scores: FloatArray) -> IntArray:
    """Give each unused column of `scores` [phrases, speakers] the phrase that loses least by the change of label."""
    for label in sorted(set(range(scores.shape[1])) - set(labels.tolist())):
        losses = scores[np.arange(len(labels)), labels] - scores[:, label]
        labels[np.where(np.bincount(labels)[labels] > 1, losses, np.inf).argmin()] = label
    return labels


def _decode_viterbi(scores: FloatArray, gap_seconds: FloatArray) -> IntArray:
    """Return the best path through `scores` [phrases, speakers]. A longer gap lowers the switch penalty."""
    totals, backpointers = scores[0], []
    for row, gap in zip(scores[1:], gap_seconds, strict=True):
        switch_score = totals.max() - _SWITCH_PENALTY / (0.5 + gap)
        backpointers.append(np.where(totals >= switch_score, np.arange(len(row)), totals.argmax()))
        totals = np.maximum(totals, switch_score) - totals.max() + row
    path = [totals.argmax()]
    for previous_labels in reversed(backpointers):
        path.append(previous_labels[path[-1]])
    return np.array(path[::-1])
