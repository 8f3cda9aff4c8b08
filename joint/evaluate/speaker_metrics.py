"""Error rates and threshold calibration for speaker verification and open-set identification.

`embeddings` is unit-norm [utterances, embedding_dim], and `speakers` holds the label of each row.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joint.runtime.protocol import FloatArray, IntArray
from joint.storage.model_directory import Thresholds

_MAX_ENROLLMENT_COUNT = 5  # recordings per speaker, and at most half of that speaker's
_RANDOM_SPLIT_COUNT = 100


class OpenSetTrials(NamedTuple):
    """Each trial's best score against the enrolled speakers."""

    impostor_scores: FloatArray
    target_scores: FloatArray  # -inf where the best match is another speaker

    def compute_error_rates(self, threshold: float) -> tuple[float, float]:
        """Return the fractions of impostors accepted, and of targets rejected or misidentified, at `threshold`."""
        return float(np.mean(self.impostor_scores >= threshold)), float(np.mean(self.target_scores < threshold))


def score_pairs(
    embeddings: FloatArray, speakers: Sequence[str], groups: Sequence[str] | Sequence[int] | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the cosines of all same-speaker pairs and of all other pairs, except pairs with equal `groups`."""
    is_trial = np.triu(np.ones((len(embeddings), len(embeddings)), bool), 1)
    if groups is not None:
        is_trial &= ~_compare_labels(groups)
    scores, is_target = embeddings @ embeddings.T, _compare_labels(speakers)
    return scores[is_trial & is_target], scores[is_trial & ~is_target]


def compute_eer(target_scores: FloatArray, impostor_scores: FloatArray, miss_ratio: float = 1.0) -> tuple[float, float]:
    """Return the false-accept rate and the threshold at which the miss rate is `miss_ratio` times that rate.

    At 1, it is the equal error rate (EER), as a fraction. For separable scores, the threshold is the midpoint.
    """
    scores = np.unique(np.concatenate([target_scores, impostor_scores]))
    scores = scores[np.isfinite(scores)]
    thresholds = np.concatenate([scores[:1] - 1e-3, (scores[1:] + scores[:-1]) / 2, scores[-1:] + 1e-3])
    miss_rates = np.searchsorted(np.sort(target_scores), thresholds) / len(target_scores) / miss_ratio
    false_accept_rates = 1 - np.searchsorted(np.sort(impostor_scores), thresholds) / len(impostor_scores)
    index = int(np.abs(miss_rates - false_accept_rates).argmin())
    return float((miss_rates[index] + false_accept_rates[index]) / 2), float(thresholds[index])


def build_open_set_trials(
    embeddings: FloatArray, speakers: Sequence[str], score: Callable[[list[IntArray]], np.ndarray] | None = None
) -> OpenSetTrials:
    """Enroll a random half of `speakers` and score all other `embeddings`, pooled over 100 seeded splits.

    `score` replaces the mean cosine. It maps each enrolled speaker's rows to scores [utterances, enrolled], and may
    append columns for other enrolled speakers.
    """

    def compute_mean_cosines(enrollment_rows: list[IntArray]) -> FloatArray:
        return embeddings @ np.stack([embeddings[rows].mean(0) for rows in enrollment_rows]).T

    rng, labels = np.random.default_rng(0), np.array(speakers)
    names = [name for name in np.unique(labels) if (labels == name).sum() > 1]
    impostor_scores, target_scores = [], []
    for _ in range(_RANDOM_SPLIT_COUNT):
        enrolled = rng.permutation(names)[: max(len(names) // 2, 1)]
        shuffled_rows = [rng.permutation(np.flatnonzero(labels == name)) for name in enrolled]
        enrollment_rows = [rows[: min(_MAX_ENROLLMENT_COUNT, len(rows) // 2)] for rows in shuffled_rows]
        scores = (score or compute_mean_cosines)(enrollment_rows)
        is_trial = ~np.isin(np.arange(len(labels)), np.concatenate(enrollment_rows))
        is_target, best = np.isin(labels, enrolled), scores.argmax(1)
        is_correct = (best < len(enrolled)) & (enrolled.take(best, mode="clip") == labels)
        impostor_scores.append(scores.max(1)[~is_target])
        target_scores.append(np.where(is_correct, scores.max(1), -np.inf)[is_target & is_trial])
    return OpenSetTrials(np.concatenate(impostor_scores), np.concatenate(target_scores))


def has_verification_pairs(speakers: Sequence[str]) -> bool:
    """Return whether `speakers` gives at least one target pair and one impostor pair."""
    return 1 < len(set(speakers)) < len(speakers)


def calibrate_thresholds(embeddings: FloatArray, speakers: Sequence[str]) -> Thresholds:
    """Set `verify` at the EER, and `identify` where the false-accept rate is half of the miss rate."""
    trials = build_open_set_trials(embeddings, speakers)
    return Thresholds(
        verify=round(compute_eer(*score_pairs(embeddings, speakers))[1], 4),
        identify=round(compute_eer(trials.target_scores, trials.impostor_scores, miss_ratio=2.0)[1], 4),
    )


def _compare_labels(labels: Sequence[str] | Sequence[int]) -> NDArray[np.bool_]:
    codes = np.unique(labels, return_inverse=True)[1]
    return np.asarray(codes[:, None] == codes)
