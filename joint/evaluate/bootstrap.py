"""Percentile bootstrap for 95% confidence intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Estimate(NamedTuple):
    """A point estimate `value`, with the bounds `low` and `high` of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f}–{self.high:.2f})"


def bootstrap_interval(
    statistic: Callable[[NDArray[np.int64]], float], row_count: int, resample_count: int = 1000
) -> Estimate:
    """Evaluate `statistic` on row indices [row_count], and on seeded resamples, for which it may return NaN."""
    rng = np.random.default_rng(0)
    values = [statistic(rng.integers(row_count, size=row_count)) for _ in range(resample_count)]
    return Estimate(statistic(np.arange(row_count)), *np.nanpercentile(values, [2.5, 97.5]).tolist())


def bootstrap_ratio(numerators: Sequence[float], denominators: Sequence[float] | None = None) -> Estimate:
    """Estimate sum(`numerators`) / sum(`denominators`), or the mean of `numerators` without `denominators`."""
    values, weights = np.array(numerators), np.ones(len(numerators)) if denominators is None else np.array(denominators)
    return bootstrap_interval(lambda rows: float(values[rows].sum() / max(weights[rows].sum(), 1)), len(values))
