"""The trend, age and rating formulas that models and blend features share."""

import numpy as np

from recmodels.data.histories import Array, Histories
from recmodels.data.time_scales import TimeScales

TREND_PRIOR = 0.3
"""A pseudo-count added to each decayed count, so that a single event is not a trend."""
RATING_PRIOR = 5
"""A pseudo-count of ratings at the global mean."""
CONVERSION_PRIOR = 10
"""A pseudo-count of users who convert at the global rate."""


def compute_decay(age_days: Array | float, half_life_days: Array | float) -> Array:
    """2^(-age / half-life), bounded below so that float32 stays normal."""
    return np.exp2(-np.minimum(age_days / half_life_days, 60))


def sum_decayed_weights(histories: Histories, half_life_days: float) -> Array:
    """Each item's sum of weight * decay at the reference time; shape (items,)."""
    weights = histories.weights * compute_decay(histories.ages, half_life_days)
    return np.bincount(histories.items, weights, histories.item_count).astype(np.float32)


def compute_trend(decayed_counts: Array, expected_counts: Array) -> Array:
    """The smoothed log ratio of `decayed_counts` to `expected_counts`."""
    return np.log((decayed_counts + TREND_PRIOR) / (expected_counts + TREND_PRIOR))


def compute_growth(histories: Histories, half_life_days: float) -> Array:
    """Each item's trend relative to its own all-time share of the events; shape (items,)."""
    recent, total = sum_decayed_weights(histories, half_life_days), sum_decayed_weights(histories, np.inf)
    return compute_trend(recent, recent.sum() / total.sum() * total)


def compute_item_ages(items: Array, event_age_days: Array, item_count: int) -> Array:
    """The age in days of each item's oldest event, or 0 for an item without events; shape (items,)."""
    age_days = np.zeros(item_count)
    np.maximum.at(age_days, items, event_age_days)
    return age_days


def scale_item_ages(age_days: Array, scales: TimeScales) -> Array:
    """The log of `age_days` in short half-lives. It is capped, since the oldest items only show the log's start."""
    return np.log1p(age_days.clip(0, scales.half_lives[5]) / scales.half_lives[1])


def compute_conversion(converted_counts: Array, user_counts: Array) -> Array:
    """The log of the share of each item's users who converted, shrunk towards that of all items; shape (items,)."""
    mean_rate = (converted_counts.sum() + 1) / (user_counts.sum() + 1)
    return np.log((converted_counts + CONVERSION_PRIOR * mean_rate) / (user_counts + CONVERSION_PRIOR))


def compute_rating_scale(ratings: Array | None) -> Array | None:
    """The mean and the standard deviation of `ratings`, or None if all are missing."""
    if ratings is None or np.isnan(ratings).all():
        return None
    return np.array([np.nanmean(ratings), np.nanstd(ratings) or 1])


def standardize_ratings(histories: Histories, rating_scale: Array | None) -> Array:
    """Each entry's rating as a z-score in [-4, 4], or 0 where it is missing; shape (nnz,)."""
    if histories.ratings is None or rating_scale is None:
        return np.zeros(len(histories.items))
    return np.nan_to_num((histories.ratings - rating_scale[0]) / rating_scale[1]).clip(-4, 4)


def compute_mean_rating(rating_sums: Array, user_counts: Array) -> Array:
    """The mean of standardized ratings, shrunk towards 0 by `RATING_PRIOR`."""
    return rating_sums / (user_counts + RATING_PRIOR)
