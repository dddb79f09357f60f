"""The time scales of a log, derived from the serving horizon and from the measured turnover of its items."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recmodels.data.histories import Array, Histories

HALF_LIFE_COUNT = 7
RECENCY_UNITS = 14
"""The number of `TimeScales.unit_days` within which an event counts as recent."""
MIN_DECAYED_EVENTS = 100
"""The shortest half-life spans at least this many events."""
MIN_TARGET_USERS = 500
"""`TimeScales.target_days` grows until it spans this many users."""
MAX_SAMPLED_EVENTS = 200_000
MIN_EXPECTED_MATCHES = 100
"""An overlap is compared only if this many matching pairs of events are expected, so that noise is not turnover."""


@dataclass(frozen=True)
class TimeScales:
    """All values are in days."""

    turnover_days: float
    target_days: float
    """The period whose events models learn to predict: the horizon, or longer if that holds too few users."""
    half_lives: tuple[float, ...]
    """A geometric series from far below the horizon and the turnover to far above both."""

    @classmethod
    def from_histories(cls, histories: Histories, horizon_days: float) -> Self:
        ages = histories.ages
        if not ages.any():
            return cls(horizon_days, horizon_days, (horizon_days,) * HALF_LIFE_COUNT)
        turnover_days, min_age = measure_turnover(ages, histories.items), ages[ages > 0].min()
        user_days = _find_nth_smallest(histories.idle_days[histories.lengths > 0], MIN_TARGET_USERS)
        target_days = max(horizon_days, min(user_days, turnover_days), min_age)
        shortest = max(
            min(target_days, turnover_days) / 128, _find_nth_smallest(ages, MIN_DECAYED_EVENTS), min_age / 2
        )
        longest = max(min(8 * max(target_days, turnover_days), ages.max()), shortest)
        half_lives = np.geomspace(shortest, longest, HALF_LIFE_COUNT)
        return cls(turnover_days, _round_days(target_days), tuple(map(_round_days, half_lives)))

    @property
    def typical_half_life(self) -> float:
        return self.half_lives[HALF_LIFE_COUNT // 2]

    @property
    def unit_days(self) -> float:
        """The unit of ages in features, so that they do not depend on the log's pace. About a day in a typical shop."""
        return self.half_lives[4] / RECENCY_UNITS

    @property
    def session_gap_days(self) -> float:
        """Events of a user that are closer than this express one intent."""
        return min(self.target_days, self.turnover_days) / 4


def measure_turnover(ages: Array, items: Array) -> float:
    """The lag in days at which two events are half as likely to have the same item as at a short lag.

    The latest half of the events are compared with earlier ones. The result is at most the median age.
    """
    step = 1 + len(ages) // MAX_SAMPLED_EVENTS
    ages, items = ages[::step], items[::step].astype(np.int64)
    if not ages.any():
        return 0
    lag = max(_find_nth_smallest(ages, MIN_DECAYED_EVENTS), ages[ages > 0].min())
    max_lag, item_count, peak = max(float(np.median(ages)), lag), items.max() + 1, 0.0
    while lag < max_lag:
        # The events of each interval of length `lag` are paired with those of the interval before it.
        is_used = ages < max_lag + lag
        intervals = (ages[is_used] / lag).astype(np.int64)
        cells, counts = np.unique(intervals * item_count + items[is_used], return_counts=True)
        _, later, earlier = np.intersect1d(cells + item_count, cells, assume_unique=True, return_indices=True)
        match_count = counts[later] @ counts[earlier]
        indices, sizes = np.unique(intervals, return_counts=True)
        pair_count = (sizes[1:] * sizes[:-1]) @ (np.diff(indices) == 1)
        if match_count >= MIN_EXPECTED_MATCHES:
            peak = max(peak, match_count / pair_count)
        if peak * pair_count >= max(MIN_EXPECTED_MATCHES, 2 * match_count):
            break
        lag *= 1.5
    return _round_days(min(lag, max_lag))


def _find_nth_smallest(values: Array, count: int) -> float:
    """The `count`-th smallest of `values`, or their first decile if that is smaller."""
    index = min(count, len(values) // 10)
    return float(np.partition(values, index)[index])


def _round_days(days: float) -> float:
    return float(f"{days:.3g}")
