"""A forecast of the time that an experiment needs, from the log's latest weeks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recmodels.data.histories import DAY, Array
from recmodels.experiments.outcomes import Activity
from recmodels.experiments.settings import Metric
from recmodels.experiments.statistics import (
    MIN_CONVERSIONS,
    cap_outliers,
    compute_half_width,
    compute_relative_variance,
)

MIN_WINDOW_DAYS = 28
MAX_DAYS = 730


@dataclass(frozen=True)
class VarianceModel:
    """After t days, the relative variance of a user's outcome is `floor` + `rate` / t.

    `rate` is the noise that time averages out, and `floor` the lasting differences between users.
    """

    floor: float
    rate: float
    new_users_per_day: float

    @classmethod
    def fit(cls, activity: Activity, metric: Metric, end: int, elapsed_days: float) -> Self | None:
        """Fit on the window before `end` and on its two halves. None if a half has too few conversions."""
        log_days = (end - activity.users["first_time"].to_numpy().min()) / DAY
        window_days = min(max(MIN_WINDOW_DAYS, elapsed_days), log_days / 2)
        start, middle = end - int(window_days * DAY), end - int(window_days * DAY / 2)
        entry_times = activity.find_entry_times([start])
        variances = []
        for interval in ((start, end), (start, middle), (middle, end)):
            values = activity.measure_outcomes(entry_times, [interval])[metric].to_numpy()
            if np.count_nonzero(values) < MIN_CONVERSIONS:
                return None
            variances.append(compute_relative_variance(cap_outliers(values)))
        excess = (variances[1] + variances[2]) / 2 - variances[0]
        return cls(variances[0] - excess, excess * window_days, entry_times.null_count() / window_days)

    def predict_variance(self, days: Array, initial_user_count: int) -> Array:
        """Return the relative variance of the mean outcome of all users, after each of `days`."""
        new_user_counts = self.new_users_per_day * days
        user_counts = initial_user_count + new_user_counts
        mean_days = days * (initial_user_count + new_user_counts / 2) / user_counts
        return (self.floor + self.rate / mean_days).clip(min=1e-9) / user_counts


def forecast_days(variances: Array, min_lift: float, alpha: float) -> int | None:
    """Return the first index of `variances` at which an estimate of `min_lift` is significant, if any.

    That is about the median time to detect a true lift of that size.
    """
    days = np.flatnonzero(compute_half_width(variances, min_lift, alpha) <= np.log1p(min_lift))
    return int(days[0]) if len(days) else None
