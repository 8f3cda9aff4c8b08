"""Estimation of the scoring back end, and of its impostor distributions on held-out speakers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from joint.runtime.protocol import FloatArray
from joint.storage.speaker_calibration import LOG_P_VALUES, TRIAL_TYPE_COUNT, SpeakerCalibration
from joint.tasks.speakers.profile import SpeakerProfile
from joint.tasks.speakers.scoring import Trials, build_trials, project_sides, standardize_scores
from joint.train.speaker_calibration.conditions import ORIGINAL

MIN_PROJECTION_SPEAKER_COUNT = 200  # with fewer speakers, an existing projection is adapted instead of replaced
_MAX_PROJECTED_DIM = 256
_SHRINKAGE = 2.0  # added to the within-speaker variances, relative to their mean
_MAX_VARIANCE_RATIO = 2.0  # to the largest variance of isotropic speakers, the Marchenko-Pastur bound
_SPEAKERS_PER_FOLD, _MIN_FOLD_COUNT, _MAX_FOLD_COUNT = 100, 2, 4
_MIN_CONDITION_RATIO = 0.02  # of the trials of one type; a smaller group is too noisy to set quantiles
_MIN_TRIAL_COUNT = 20
_TAIL_TRIAL_COUNT, _MAX_TAIL_RATIO = 100, 0.25  # the highest scores, which fit the exponential tail
# Each simulated line differs, but real callers can share one, which gave up to this many times the false accepts.
SHARED_LINE_FACTOR = 5

type GroupKey = tuple[str, str]  # the conditions of both sides
type TrialGroups = dict[GroupKey, Trials]


class Observation(NamedTuple):
    """The `profile` of one recording of `speaker` in the simulated `condition`. `corpus` indexes its manifest."""

    speaker: str
    condition: str
    profile: SpeakerProfile
    corpus: int = 0


def fit_calibration(
    observations: Sequence[Observation], head_checksum: int, base: SpeakerCalibration | None = None
) -> SpeakerCalibration:
    """Fit to `observations` of at least four speakers. `base` is the head's previous calibration, if it has one."""
    speakers = sorted({observation.speaker for observation in observations})
    base = base if len(speakers) < MIN_PROJECTION_SPEAKER_COUNT else None
    fold_count = min(max(len(speakers) // _SPEAKERS_PER_FOLD, _MIN_FOLD_COUNT), _MAX_FOLD_COUNT)
    impostors = [defaultdict[GroupKey, list[Trials]](list) for _ in range(TRIAL_TYPE_COUNT)]
    for held_out in (set(speakers[fold::fold_count]) for fold in range(fold_count)):
        projection = _fit_projection([x for x in observations if x.speaker not in held_out], base)
        for trial_type, key, trials in _score_impostors(projection, [x for x in observations if x.speaker in held_out]):
            impostors[trial_type][key].append(trials)
    groups = [{key: _concatenate_trials(folds) for key, folds in x.items()} for x in impostors]
    has_real_lines = (ORIGINAL, ORIGINAL) in _select_frequent_groups(groups[-1])
    fitted = [
        *map(_fit_distribution, groups[:-1]),
        _fit_distribution(groups[-1], 1 if has_real_lines else SHARED_LINE_FACTOR),
    ]
    narrowband = fitted[-1]
    assert narrowband, "every recording has a telephone condition"
    # A corpus of telephone audio has no wideband trials.
    fallbacks = [*zip(base.duration_weights, base.quantiles, strict=True)] if base else [narrowband] * len(fitted)
    weights, quantiles = zip(*(x or fallback for x, fallback in zip(fitted, fallbacks, strict=True)), strict=True)
    return SpeakerCalibration(
        _fit_projection(observations, base), np.stack(weights), np.stack(quantiles), head_checksum
    )


def _fit_projection(observations: Sequence[Observation], base: SpeakerCalibration | None) -> FloatArray:
    """The projection of `base` or else an LDA, orthogonal to the mean embedding of each condition.

    Unlike subtracting a mean, removing its direction also holds where a real channel shifts embeddings more or less.
    """
    embeddings = np.stack([observation.profile.embedding for observation in observations]).astype(np.float64)
    conditions = np.array([observation.condition for observation in observations])
    means = np.stack([embeddings[conditions == condition].mean(0) for condition in np.unique(conditions)])
    projection = base.projection if base else _fit_lda(embeddings, [x.speaker for x in observations])
    basis = np.linalg.qr((means @ projection).T)[0]
    projection = projection - projection @ basis @ basis.T
    for group in _group_observations(observations).values():
        projection = _shrink_dominant_directions(projection, group)
    return (projection / np.abs(projection).max()).astype(np.float32)


def _group_observations(observations: Sequence[Observation]) -> dict[tuple[int, str], list[Observation]]:
    groups = defaultdict(list)
    for observation in observations:
        groups[observation.corpus, observation.condition].append(observation)
    return dict(sorted(groups.items()))


def _shrink_dominant_directions(projection: np.ndarray, group: Sequence[Observation]) -> np.ndarray:
    """Limit the variance of `group` in every direction: where a corpus is concentrated, its impostors score high."""
    vectors = project_sides(projection.astype(np.float32), [[x.profile] for x in group]).vectors
    variances, directions = np.linalg.eigh(vectors.T @ vectors / len(vectors))
    dim, speaker_count = vectors.shape[1], len({x.speaker for x in group})
    max_variance = _MAX_VARIANCE_RATIO * (1 + np.sqrt(dim / speaker_count)) ** 2 / dim
    return projection @ (directions * np.sqrt(max_variance / variances.clip(max_variance)))


def _fit_lda(embeddings: np.ndarray, speakers: Sequence[str]) -> np.ndarray:
    """Whiten the within-speaker covariance, with shrinkage, and keep the directions with the most total variance."""
    _, labels, counts = np.unique(speakers, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), embeddings.shape[1]))
    np.add.at(sums, labels, embeddings)
    variances, directions = np.linalg.eigh(np.cov(embeddings - (sums / counts[:, None])[labels], rowvar=False))
    whitening = directions / np.sqrt(variances / (variances.mean() + 1e-12) + _SHRINKAGE)
    if len(counts) < MIN_PROJECTION_SPEAKER_COUNT:  # these do not span the directions in which speakers differ
        return whitening
    return whitening @ np.linalg.eigh(np.cov(embeddings @ whitening, rowvar=False))[1][:, -_MAX_PROJECTED_DIM:]


def _score_impostors(
    projection: FloatArray, observations: Sequence[Observation]
) -> Iterator[tuple[int, GroupKey, Trials]]:
    """Yield each trial type and group, with its trials between different speakers of one corpus as flat arrays."""
    groups = _group_observations(observations)
    sides = {key: project_sides(projection, [[x.profile] for x in group]) for key, group in groups.items()}
    speakers = {key: np.array([x.speaker for x in group]) for key, group in groups.items()}
    for first, second in (pair for pair in combinations_with_replacement(groups, 2) if pair[0][0] == pair[1][0]):
        trials = build_trials(sides[first], sides[second])
        is_impostor = (np.less if first == second else np.not_equal)(speakers[first][:, None], speakers[second])
        for trial_type in range(TRIAL_TYPE_COUNT):
            mask = is_impostor & (trials.types == trial_type)
            yield trial_type, (first[1], second[1]), Trials(*(array[mask] for array in trials))


def _concatenate_trials(groups: Sequence[Trials]) -> Trials:
    return Trials(*map(np.concatenate, zip(*groups, strict=True)))


def _select_frequent_groups(groups: TrialGroups) -> TrialGroups:
    min_count = max(_MIN_TRIAL_COUNT, _MIN_CONDITION_RATIO * sum(len(group.scores) for group in groups.values()))
    return {key: group for key, group in groups.items() if len(group.scores) >= min_count}


def _fit_distribution(groups: TrialGroups, p_value_factor: float = 1) -> tuple[FloatArray, FloatArray] | None:
    """Return the duration weights, and each quantile's maximum over `groups`; None if there are too few trials."""
    if not (selected := [*_select_frequent_groups(groups).values()]):
        return None
    scores, features, _ = _concatenate_trials(selected)
    mean_weights = _fit_ridge(features, scores)
    weights = np.stack([mean_weights, _fit_ridge(features, np.abs(scores - features @ mean_weights))])
    p_values = np.exp(LOG_P_VALUES)
    p_values = p_values / (p_values + p_value_factor * (1 - p_values))  # the factor applies to the odds
    pooled, quantiles = standardize_scores(scores, features, weights), []
    pooled_quantiles = _compute_quantiles(pooled, p_values)
    for group in selected:
        # A group's own tail is too noisy for a search of many speakers, so it continues with the pooled shape.
        supported = p_values.clip(_get_tail_ratio(group.scores))
        own = np.quantile(standardize_scores(group.scores, group.features, weights), 1 - supported)
        quantiles.append(own + pooled_quantiles - np.quantile(pooled, 1 - supported))
    return weights, np.max(quantiles, 0).astype(np.float32)


def _fit_ridge(features: FloatArray, targets: FloatArray) -> FloatArray:
    """The first feature is the intercept. The penalty bounds extrapolation from a narrow range of durations."""
    design = features.astype(np.float64)
    penalty = np.diag([0.0] + [1 + 1e-3 * len(design)] * (design.shape[1] - 1))
    return np.linalg.solve(design.T @ design + penalty, design.T @ targets).astype(np.float32)


def _get_tail_ratio(scores: FloatArray) -> float:
    """The lowest p-value whose quantile is read from `scores` without extrapolation."""
    return min(_TAIL_TRIAL_COUNT / len(scores), _MAX_TAIL_RATIO)


def _compute_quantiles(scores: FloatArray, p_values: np.ndarray) -> np.ndarray:
    """The scores exceeded with the decreasing `p_values`. An exponential tail replaces the highest `scores`."""
    tail_ratio = _get_tail_ratio(scores)
    quantiles = np.quantile(scores, 1 - p_values.clip(tail_ratio))
    mean_excess = (scores[scores >= quantiles[-1]] - quantiles[-1]).mean()
    return quantiles + mean_excess * np.log(tail_ratio / p_values).clip(0)
