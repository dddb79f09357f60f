"""The blend's per-item features, which `fit` computes once from the training log."""

from dataclasses import replace

import numpy as np

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.time_scales import TimeScales
from recmodels.models.blend.forecast import FIRST_TIME_SCALES, forecast_shares
from recmodels.models.item_statistics import (
    compute_conversion,
    compute_item_ages,
    compute_mean_rating,
    compute_rating_scale,
    compute_trend,
    scale_item_ages,
    standardize_ratings,
    sum_decayed_weights,
)
from recmodels.ranking.model import FitContext

TREND_SCALES = (2, 3, 4, 5)
"""Indices in `TimeScales.half_lives`."""
TIME_BUCKET_COUNT = 24


def build_item_features(context: FitContext) -> Arrays:
    """`item.*` arrays of shape (items,), with `rating_scale` and the time buckets where the log has them."""
    train, degrees = context.train, context.train.item_degrees
    features, state = {"item.popularity": np.log(degrees / degrees.mean() + 0.05)}, {}
    if (rating_scale := compute_rating_scale(train.ratings)) is not None:
        rating_sums = np.bincount(train.items, standardize_ratings(train, rating_scale), train.item_count)
        features["item.mean_rating"] = compute_mean_rating(rating_sums, degrees)
        state["rating_scale"] = rating_scale
    if train.target_counts is not None:
        converted_counts = np.bincount(train.items, train.target_counts > 0, train.item_count)
        features["item.conversion"] = compute_conversion(converted_counts, degrees)
    if train.times is not None:
        events, scales = context.events, context.time_scales
        ratings = standardize_ratings(events, rating_scale)
        features["item.forecast"] = forecast_shares(events, ratings, scales, context.seed)
        features["item.age"] = scale_item_ages(
            compute_item_ages(train.items, train.ages, train.item_count), scales
        )
        features |= _compute_trends(train, scales)
        if (targets := _select_target_events(events)) is not None:
            ratings = standardize_ratings(targets, rating_scale)
            features["item.target_forecast"] = forecast_shares(targets, ratings, scales, context.seed)
        state |= _build_time_buckets(train, train.times)
    return state | {key: values.astype(np.float32) for key, values in features.items()}


def _select_target_events(events: Histories) -> Histories | None:
    """The targets among the result of `Log.list_events`, renumbered in `counts`; None if all or none are targets."""
    if events.target_counts is None or not events.target_counts.any():
        return None
    targets = events.filter_entries(events.target_counts > 0)
    is_first = (np.diff(targets.items, prepend=-1) != 0) | (np.diff(targets.rows, prepend=-1) != 0)
    indices = np.arange(len(is_first))
    return replace(targets, counts=indices - np.maximum.accumulate(indices * is_first) + 1)


def _compute_trends(train: Histories, scales: TimeScales) -> Arrays:
    # Lists hold items that are new to a user, which repeat purchases predict poorly.
    first_time = replace(train, weights=train.weights * (train.counts == 1))
    variants = {"trend": (train, TREND_SCALES), "first_time_trend": (first_time, FIRST_TIME_SCALES)}
    trends = {}
    for name, (histories, indices) in variants.items():
        for index in indices:
            counts = sum_decayed_weights(histories, scales.half_lives[index])
            trends[f"item.{name}.{index}"] = compute_trend(counts, counts.mean())
    return trends


def _build_time_buckets(train: Histories, times: Array) -> Arrays:
    """Quantiles of `times`, and each item's log lift in each bucket; shape (items, `TIME_BUCKET_COUNT`)."""
    bounds = np.quantile(times, np.linspace(0, 1, TIME_BUCKET_COUNT + 1)[1:-1], method="lower")
    cells = train.items.astype(np.int64) * TIME_BUCKET_COUNT + np.searchsorted(bounds, times)
    counts = np.bincount(cells, minlength=train.item_count * TIME_BUCKET_COUNT).reshape(train.item_count, -1)
    expected_counts = train.item_degrees[:, None] / TIME_BUCKET_COUNT
    popularity = np.log((counts + 1) / (expected_counts + 1), dtype=np.float32)
    return {"time_bucket_bounds": bounds, "time_bucket_popularity": popularity}
