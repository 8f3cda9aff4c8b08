"""95% confidence intervals from independent samples. With so few samples, a bootstrap's would be too narrow."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from joint.evaluate.bootstrap import Estimate


def estimate_mean(samples: ArrayLike) -> Estimate:
    """Return the mean of `samples` [n] with Student's t interval. One sample gives NaN bounds."""
    mean, variance, count, t = _compute_statistics(samples)
    margin = t * (variance / count) ** 0.5
    return Estimate(mean, mean - margin, mean + margin)


def estimate_proportion(samples: ArrayLike) -> Estimate:
    """Return the mean of the proportions `samples` [n], each in [0, 1], with Wilson's score interval.

    Trials within a sample (the layers of a batch) are correlated, so their effective number comes from the
    variance between samples. With zero variance, a sample counts as one trial.
    """
    mean, variance, count, t = _compute_statistics(samples)
    trial_count = count * max(mean * (1 - mean) / variance, 1) if variance > 1e-12 else count
    correction = t * t / trial_count
    center, margin = mean + correction / 2, (correction * mean * (1 - mean) + correction * correction / 4) ** 0.5
    low, high = (center - margin) / (1 + correction), (center + margin) / (1 + correction)
    return Estimate(mean, float(np.clip(low, 0, mean)), float(np.clip(high, mean, 1)))


def _compute_statistics(samples: ArrayLike) -> tuple[float, float, int, float]:
    """Return the mean, the unbiased variance, the count and the two-sided 95% critical value of t."""
    values = np.asarray(samples, float)
    variance = float(values.var(ddof=1)) if len(values) > 1 else np.nan
    return float(values.mean()), variance, len(values), float(stdtrit(len(values) - 1, 0.975))
