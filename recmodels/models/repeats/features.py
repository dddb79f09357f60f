"""The repeat model's features of each history entry, and the statistics of the log that they need.

Two estimates carry most of the signal. Both shrink a pair's own evidence towards its user's and its item's:

    rate     = (repeats + 1) / (baskets since the first purchase + 1 / (user's rate * item's lift))
    interval = (time from the first to the last purchase + user's interval * item's lift) / (repeats + 1)

Ages and half-lives are in units of `PairEvents.unit_days`, which the stored keys abbreviate as `d`.
"""

from collections.abc import Collection

import numpy as np

from recmodels.data.histories import Array, Arrays
from recmodels.models.item_statistics import (
    compute_conversion,
    compute_decay,
    compute_item_ages,
    compute_trend,
)
from recmodels.models.repeats.events import PairEvents, PairSummary
from recmodels.models.repeats.neighbours import link_entries

ALL_EVENTS, TARGETS, TYPE_PREFIX = "events", "targets", "type."
"""The prefixes of keys. The last two occur only in logs with `data.target_events`."""
COUNT_HALF_LIVES, BASKET_HALF_LIVES = (3, 14, 60), (1, 4, 16)
TREND_HALF_LIVES = (2, 8, 32, np.inf)
ITEM_FEATURE_KEYS = (
    *(f"trend_{half_life}d" for half_life in TREND_HALF_LIVES),
    "repeat_trend_8d",
    "item_age",
)
MAX_ITEM_AGE = 60
"""Beyond it, the age of most items would only tell the date of the cut-off."""
PRIOR_REPEATS = 3
"""The weight of the log's mean in a user's or an item's rate and interval, as a number of repeats."""
PRIOR_COUNT, PRIOR_WEIGHT = 0.05, 0.01
"""Added to a decayed count, and to a weighted sum over neighbours, before the logarithm."""


def compute_statistics(events: PairEvents) -> Arrays:
    """Return the statistics of a whole log: arrays of shape (items,), and means of shape (1,)."""
    summary = PairSummary(events)
    statistics = _add_prefix(ALL_EVENTS, _compute_repeat_statistics(summary))
    if events.histories.target_counts is not None:
        targets = events.select(events.is_target)
        statistics |= _add_prefix(TARGETS, _compute_repeat_statistics(PairSummary(targets)))
        pair_counts = summary.sum_by_item(summary.purchase_counts > 0)
        subsets = {TYPE_PREFIX + name: events.select_type(name) for name in events.histories.event_types}
        for prefix, subset in (subsets | {TARGETS: targets}).items():
            converted_counts = summary.sum_by_item(subset.sum_by_entry() > 0)
            statistics[f"{prefix}.conversion"] = compute_conversion(converted_counts, pair_counts)
    return {key: np.atleast_1d(values).astype(np.float32) for key, values in statistics.items()}


def build_features(events: PairEvents, statistics: Arrays) -> Arrays:
    """Return each feature of the entries of `events`; shape (nnz,). No row depends on another.

    `statistics` holds the results of `compute_statistics` and `find_neighbours`.
    """
    items, summary = events.histories.items, PairSummary(events)
    features = _build_repeat_features(summary, ALL_EVENTS, statistics)
    features |= _build_neighbour_features(summary, statistics)
    if f"{TARGETS}.conversion" in statistics:
        features |= _build_repeat_features(PairSummary(events.select(events.is_target)), TARGETS, statistics)
        features[f"{TARGETS}.conversion"] = statistics[f"{TARGETS}.conversion"][items]
    for name in _list_event_types(statistics):
        subset, prefix = events.select_type(name), TYPE_PREFIX + name
        features[f"{prefix}.count"] = np.log1p(subset.sum_by_entry())
        features[f"{prefix}.recent_count"] = np.log1p(subset.sum_by_entry(compute_decay(subset.unit_ages, 7)))
        features[f"{prefix}.conversion"] = statistics[f"{prefix}.conversion"][items]
    return features


def _compute_repeat_statistics(summary: PairSummary) -> Arrays:
    repeat_count = summary.repeat_counts.sum(dtype=float) + 1
    mean_rate = repeat_count / (summary.baskets_since_first.sum(dtype=float) + 2)
    mean_interval = (summary.spans.sum(dtype=float) + 1) / repeat_count
    expected_repeats = summary.baskets_since_first * _estimate_user_rates(summary, mean_rate)
    repeat_counts = summary.sum_by_item(summary.repeat_counts) + PRIOR_REPEATS
    statistics = {
        "mean_rate": mean_rate,
        "mean_interval": mean_interval,
        "rate_lift": repeat_counts / (summary.sum_by_item(expected_repeats) + PRIOR_REPEATS),
        "interval_lift": (summary.sum_by_item(summary.spans) / mean_interval + PRIOR_REPEATS) / repeat_counts,
    }
    purchases, histories = summary.purchases, summary.histories
    items = histories.items[purchases.entries]
    for half_life in TREND_HALF_LIVES:
        counts = np.bincount(items, compute_decay(purchases.unit_ages, half_life), histories.item_count)
        statistics[f"trend_{half_life}d"] = compute_trend(counts, counts.mean())
    counts = np.bincount(
        items, compute_decay(purchases.unit_ages, 8) * ~summary.is_first, histories.item_count
    )
    statistics["repeat_trend_8d"] = compute_trend(counts, counts.mean())
    item_ages = compute_item_ages(items, purchases.unit_ages, histories.item_count)
    statistics["item_age"] = np.log1p(item_ages.clip(max=MAX_ITEM_AGE))
    return statistics


def _build_repeat_features(summary: PairSummary, prefix: str, statistics: Arrays) -> Arrays:
    items, rows = summary.histories.items, summary.histories.rows
    events, purchases, repeat_counts = summary.events, summary.purchases, summary.repeat_counts
    user_rates = _estimate_user_rates(summary, statistics[f"{prefix}.mean_rate"])
    rate_lifts = statistics[f"{prefix}.rate_lift"][items]
    user_intervals = (
        summary.sum_over_user(summary.spans) + PRIOR_REPEATS * statistics[f"{prefix}.mean_interval"]
    ) / (summary.sum_over_user(repeat_counts) + PRIOR_REPEATS)
    prior_intervals = user_intervals * statistics[f"{prefix}.interval_lift"][items]
    intervals = (summary.spans + prior_intervals) / (repeat_counts + 1)
    basket_counts = summary.basket_counts[rows]
    counts = {
        "event_count": events.sum_by_entry(),
        "purchase_count": summary.purchase_counts,
        "first_age": summary.first_ages,
        "last_age": summary.last_ages,
        "baskets_since_first": summary.baskets_since_first,
        "baskets_since_last": summary.baskets_since_last,
        "last_basket_size": summary.last_basket_sizes,
        "interval": intervals,
        "user_basket_count": basket_counts,
        "user_basket_size": summary.sum_over_user(summary.purchase_counts) / basket_counts.clip(min=1),
        "user_idle_days": summary.idle_times[rows],
    }
    ratios = {
        "rate": (repeat_counts + 1) / (summary.baskets_since_first + 1 / (user_rates * rate_lifts)),
        "user_rate": user_rates,
        "rate_lift": rate_lifts,
    }
    for half_life in COUNT_HALF_LIVES:
        ratios[f"count_{half_life}d"] = (
            events.sum_by_entry(compute_decay(events.unit_ages, half_life)) + PRIOR_COUNT
        )
    for baskets in BASKET_HALF_LIVES:
        decayed_counts = purchases.sum_by_entry(compute_decay(summary.basket_ranks, baskets))
        ratios[f"count_{baskets}_baskets"] = decayed_counts + PRIOR_COUNT
    features = {key: np.log1p(values) for key, values in counts.items()}
    features |= {key: np.log(values) for key, values in ratios.items()}
    features |= {key: statistics[f"{prefix}.{key}"][items] for key in ITEM_FEATURE_KEYS}
    features["elapsed_interval"] = np.minimum(summary.last_ages / intervals, 2)
    return _add_prefix(prefix, features)


def _build_neighbour_features(summary: PairSummary, statistics: Arrays) -> Arrays:
    """Describe the similar items in the same history: their total weight, their repeats and their recency."""
    links = link_entries(summary.histories, statistics["neighbour_items"], statistics["neighbour_weights"])
    rates = _estimate_user_rates(summary, statistics[f"{ALL_EVENTS}.mean_rate"])
    rates *= statistics[f"{ALL_EVENTS}.rate_lift"][summary.histories.items]
    recent_counts = summary.purchases.sum_by_entry(compute_decay(summary.basket_ranks, 1))
    values = (
        summary.purchase_counts > 0,
        summary.repeat_counts,
        summary.baskets_since_first * rates,
        recent_counts,
    )
    weights, repeats, expected_repeats, recent_counts = (links @ value + PRIOR_WEIGHT for value in values)
    return {
        "neighbours.weight": np.log(weights),
        "neighbours.rate_lift": np.log(repeats / expected_repeats),
        "neighbours.recency": np.log(recent_counts / weights),
    }


def _estimate_user_rates(summary: PairSummary, mean_rate: Array | float) -> Array:
    """Return, for each entry, its user's repeats per basket and previously bought item."""
    repeat_counts = summary.sum_over_user(summary.repeat_counts) + PRIOR_REPEATS
    return repeat_counts / (summary.sum_over_user(summary.baskets_since_first) + PRIOR_REPEATS / mean_rate)


def _list_event_types(keys: Collection[str]) -> list[str]:
    return [key.removeprefix(TYPE_PREFIX).rpartition(".")[0] for key in keys if key.startswith(TYPE_PREFIX)]


def _add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{key}": values for key, values in arrays.items()}
