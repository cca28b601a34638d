"""95% intervals. Where there is too little data for one, its bounds are NaN."""

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import stats


class Interval(NamedTuple):
    """NaN fails every comparison, so a missing bound never supports a claim."""

    mean: float
    low: float
    high: float


def wilson(k: int, n: int) -> tuple[float, float]:
    """The Wilson (1927) score interval for k successes in n trials."""
    if n == 0:
        return math.nan, math.nan
    low, high = stats.binomtest(int(k), int(n)).proportion_ci(method="wilson")
    return float(low), float(high)


def t_interval(values: Iterable[float]) -> Interval:
    """The mean with Student's t interval. NaN values are left out.

    Values that all tie, as small counts can, do not make their mean certain: they give no bounds.
    """
    known = np.array([value for value in values if not math.isnan(value)], dtype=float)
    if len(np.unique(known.round(12))) < 2:
        return Interval(float(known[0]) if len(known) else math.nan, math.nan, math.nan)
    mean = float(known.mean())
    half_width = _t_quantile(len(known) - 1) * float(known.std(ddof=1)) / math.sqrt(len(known))
    return Interval(mean, mean - half_width, mean + half_width)


@cache
def _t_quantile(degrees_of_freedom: int) -> float:
    return float(stats.t.ppf(0.975, degrees_of_freedom))
