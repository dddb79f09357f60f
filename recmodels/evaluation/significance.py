"""Confidence intervals for per-user means, paired differences and proportions, and the paired t-test."""

from dataclasses import dataclass

import numpy as np
import scipy

from recmodels.data.histories import Array

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A sample mean and the bounds of its two-sided Student's t confidence interval."""

    mean: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        return max(self.high - self.mean, self.mean - self.low)

    def __str__(self) -> str:
        return f"{self.mean:.4f} ± {self.margin:.4f}"


def estimate_mean(
    values: Array, confidence: float = CONFIDENCE, bounds: tuple[float, float] = (0, 1)
) -> Estimate:
    """Return the mean of `values` with its interval, clipped to `bounds`. For one value the interval is `bounds`."""
    mean = float(np.mean(values, dtype=np.float64))
    if len(values) < 2:
        return Estimate(mean, *bounds)
    standard_error = np.std(values, ddof=1, dtype=np.float64) / np.sqrt(len(values))
    margin = float(scipy.special.stdtrit(len(values) - 1, (1 + confidence) / 2) * standard_error)
    return Estimate(mean, max(mean - margin, bounds[0]), min(mean + margin, bounds[1]))


def estimate_paired_difference(first: Array, second: Array, confidence: float = CONFIDENCE) -> Estimate:
    """Return the paired t interval of `first - second`; `first` is significantly higher if `low > 0`."""
    return estimate_mean(first - second, confidence, bounds=(-1, 1))


def compute_paired_p_value(first: Array, second: Array) -> float:
    """Return the two-sided p-value of the paired t-test; 1 for fewer than two pairs, or if no pair differs."""
    differences = np.subtract(first, second, dtype=np.float64)
    if len(differences) < 2 or not differences.any():
        return 1.0
    standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
    statistic = abs(differences.mean()) / standard_error if standard_error else np.inf
    return float(2 * scipy.special.stdtr(len(differences) - 1, -statistic))


def compute_proportion_upper_bound(count: int, total: int, confidence: float) -> float:
    """Return the upper bound of the exact (Clopper-Pearson) interval of `count / total`."""
    if count >= total:
        return 1.0
    return float(scipy.special.betaincinv(count + 1, total - count, (1 + confidence) / 2))
