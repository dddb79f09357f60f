"""Sequential statistics, whose error rates hold however often the result is looked at."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from recmodels.data.histories import Array

ALPHA = 0.05
"""The probability that any challenger's interval ever excludes its true lift."""
MIN_CONVERSIONS = 30
"""The number of users with a nonzero outcome that each arm needs, for the normal approximation."""
CAP_QUANTILE = 0.99
SAMPLE_RATIO_ALPHA = 0.001
PRIOR_CONCENTRATION = 1000
"""The sum of the Dirichlet parameters of the sample-ratio check. It expects deviations of a few percent."""


@dataclass(frozen=True)
class Lift:
    """The relative difference of two means, as in 0.1 for 10% more, with its always-valid interval."""

    estimate: float
    low: float
    high: float
    variance: float
    """The variance of the logarithm of the ratio."""


def cap_outliers(values: Array) -> Array:
    """Winsorize `values` at `CAP_QUANTILE` of the positive ones. The cap does not depend on the arms."""
    positives = values[values > 0]
    return values.clip(max=np.quantile(positives, CAP_QUANTILE, method="lower")) if len(positives) else values


def compute_relative_variance(values: Array) -> float:
    """Return the squared coefficient of variation of `values`, which must have a positive mean."""
    return float(values.var() / values.mean() ** 2)


def compute_half_width(variance: Array | float, min_lift: float, alpha: float) -> Array:
    """Return the half-width of the mixture SPRT's confidence sequence, for a log ratio.

    half-width^2 = V (1 + V / T) log((1 + T / V) / alpha^2), with V the estimate's variance and T the mixture's.
    """
    ratio = np.log1p(min_lift) ** 2 / variance
    return np.sqrt(variance * (1 + 1 / ratio) * np.log((1 + ratio) / alpha**2))


def estimate_lift(values: Array, control_values: Array, min_lift: float, alpha: float) -> Lift | None:
    """Return the lift of the mean of `values`, one per user, or None with fewer than `MIN_CONVERSIONS`."""
    if min(np.count_nonzero(values), np.count_nonzero(control_values)) < MIN_CONVERSIONS:
        return None
    variance = sum(compute_relative_variance(arm) / (len(arm) - 1) for arm in (values, control_values))
    if not variance:  # every user has the same outcome
        return None
    log_ratio, half_width = (
        np.log(values.mean() / control_values.mean()),
        compute_half_width(variance, min_lift, alpha),
    )
    estimate, low, high = np.expm1(log_ratio + np.array([0, -1, 1]) * half_width).tolist()
    return Lift(estimate, low, high, variance)


def compute_sample_ratio_p_value(counts: Sequence[int], shares: Sequence[float]) -> float:
    """Return an always-valid p-value for `counts` under `shares`: 1 / the Bayes factor of a Dirichlet mixture."""
    observed, prior = np.array(counts), PRIOR_CONCENTRATION * np.array(shares)

    def compute_log_beta(parameters: Array) -> float:
        return gammaln(parameters).sum() - gammaln(parameters.sum())

    log_factor = compute_log_beta(prior + observed) - compute_log_beta(prior) - observed @ np.log(shares)
    return float(np.exp(-max(log_factor, 0)))
