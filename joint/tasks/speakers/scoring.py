"""Calibrated scoring: the probability that an impostor scores as high as a trial, at its durations and bandwidths."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joint.runtime.protocol import FloatArray, IntArray
from joint.storage.speaker_calibration import LOG_P_VALUES, SpeakerCalibration
from joint.tasks.speakers.profile import SpeakerProfile

# Half of the intended false-accept rate of 5%: impostors from one corpus score above those of the calibration.
MAX_P_VALUE = 0.025
_HALF_RELIABILITY_SECONDS = 1.5
_MIN_DEVIATION = 1e-3
_NEIGHBOR_COUNT, _PRIOR_NEIGHBOR_COUNT = 3, 0.5

type Side = Sequence[SpeakerProfile]  # the recordings of one speaker, on one side of a trial


class ProjectedSides(NamedTuple):
    """Unit `vectors` [sides, dim], `reliabilities` in (0, 1) from the durations, and `bands`: 1 if narrowband."""

    vectors: FloatArray
    reliabilities: FloatArray
    bands: IntArray


class Trials(NamedTuple):
    """All pairs of two lists of sides, as [first, second] matrices. `features` is [first, second, 3]."""

    scores: FloatArray
    features: FloatArray
    types: IntArray  # the number of narrowband sides


def project_sides(projection: FloatArray, sides: Sequence[Side]) -> ProjectedSides:
    """Pool the recordings of each of `sides`, weighted by reliability, after `projection` [embedding_dim, dim]."""
    starts = np.cumsum([0, *map(len, sides)])[:-1]
    embeddings, seconds, is_narrowband = map(np.array, zip(*chain.from_iterable(sides), strict=True))
    weighted = _normalize(embeddings @ projection) * _compute_reliability(seconds)[:, None]
    total_seconds, narrowband_seconds = (np.add.reduceat(x, starts) for x in (seconds, seconds * is_narrowband))
    bands = (2 * narrowband_seconds >= total_seconds).astype(np.int64)
    return ProjectedSides(_normalize(np.add.reduceat(weighted, starts)), _compute_reliability(total_seconds), bands)


def build_trials(first: ProjectedSides, second: ProjectedSides) -> Trials:
    """Pair each side of `first` with each side of `second`."""
    products = np.outer(first.reliabilities, second.reliabilities)
    features = np.stack([np.ones_like(products), np.add.outer(first.reliabilities, second.reliabilities), products], 2)
    return Trials(first.vectors @ second.vectors.T, features, np.add.outer(first.bands, second.bands))


def standardize_scores(scores: FloatArray, features: FloatArray, duration_weights: FloatArray) -> FloatArray:
    """Standardize `scores` [trials] by the impostor mean and deviation at their duration `features` [trials, 3]."""
    means, deviations = duration_weights @ features.T
    return (scores - means) / deviations.clip(_MIN_DEVIATION)


def compute_p_values(
    calibration: SpeakerCalibration, first: Sequence[Side], second: Sequence[Side]
) -> NDArray[np.float64]:
    """Return the probability [first, second] that an impostor trial scores at least as high as each pair."""
    trials = build_trials(*(project_sides(calibration.projection, sides) for sides in (first, second)))
    log_p_values = np.zeros(trials.scores.shape)
    for trial_type, quantiles in enumerate(calibration.quantiles):
        mask = trials.types == trial_type
        scores = standardize_scores(
            trials.scores[mask], trials.features[mask], calibration.duration_weights[trial_type]
        )
        log_p_values[mask] = np.interp(scores, quantiles, LOG_P_VALUES)
    return np.exp(log_p_values)


def compute_impostor_score(calibration: SpeakerCalibration, side: Side, p_value: float) -> float:
    """Return the projected cosine that impostors exceed with `p_value`, if both have the seconds and band of `side`."""
    projected = project_sides(calibration.projection, [side])
    _, features, types = build_trials(projected, projected)
    mean, deviation = calibration.duration_weights[types[0, 0]] @ features[0, 0]
    return float(mean + deviation * np.interp(-np.log(p_value), -LOG_P_VALUES, calibration.quantiles[types[0, 0]]))


def correct_p_values(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the Šidák correction of `p_values` [probes, enrolled] for each probe's search of all enrolled speakers.

    The effective trial count is the density of the runners-up near p = 0, with the enrolled count as its prior. It is
    higher if the store resembles the probe, as on a shared line, and lower if most of the store is unlike it.
    """
    enrolled_count = p_values.shape[1]
    neighbor_count = min(_NEIGHBOR_COUNT, enrolled_count - 1)
    radii = np.partition(p_values, neighbor_count, 1)[:, [neighbor_count]] if neighbor_count else 0
    trial_counts = (neighbor_count + _PRIOR_NEIGHBOR_COUNT) / (radii + _PRIOR_NEIGHBOR_COUNT / enrolled_count)
    return -np.expm1(np.maximum(trial_counts, 1) * np.log1p(-p_values))


def _compute_reliability(seconds: np.ndarray) -> FloatArray:
    return (seconds / (seconds + _HALF_RELIABILITY_SECONDS)).astype(np.float32)


def _normalize(vectors: FloatArray) -> FloatArray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
