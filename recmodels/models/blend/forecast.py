"""A forecast of each item's share of future events, trained on many past cut-off times.

Validation covers a single period, so a reranker that learned trends from it alone would overfit the few items
that rose or fell in that period.
"""

from collections.abc import Iterator

import numpy as np
import torch

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.time_scales import TimeScales
from recmodels.models.item_statistics import (
    compute_decay,
    compute_item_ages,
    compute_mean_rating,
    compute_trend,
    scale_item_ages,
)
from recmodels.ranking.examples import Examples
from recmodels.ranking.reranker import Prior, Reranker

FIRST_TIME_SCALES = (3, 4)
"""The indices of the half-lives at which first events are also counted alone."""
BASELINE_KEY = "trend.3"
"""The feature that selects training items, and the forecast of a log that is too short to train on."""
CUTOFF_COUNT, CUTOFFS_PER_HORIZON = 96, 7
ITEMS_PER_CUTOFF = 500
HIDDEN_UNITS, L2 = 8, 1.0


def forecast_shares(events: Histories, ratings: Array, scales: TimeScales, seed: int) -> Array:
    """The log of each item's expected share of returning users' first events, over a uniform share.

    `events` has one entry per event (`Log.list_events`), and `ratings` holds their z-scores. Cut-off c lies
    c steps before the reference time, and its features use no later event.
    """
    step_days = (
        min(scales.target_days, max(np.quantile(events.ages, 0.99), scales.half_lives[0]) / 4)
        / CUTOFFS_PER_HORIZON
    )
    cutoffs = np.minimum(events.ages // step_days, CUTOFF_COUNT).astype(np.int16)
    events_by_cutoff = group_by_cutoff(cutoffs)
    first_cutoffs = np.zeros(len(events), np.int16)
    np.maximum.at(first_cutoffs, events.rows, cutoffs)
    examples = []
    for cutoff, features, is_known in compute_features(events, ratings, scales, step_days, events_by_cutoff):
        if CUTOFFS_PER_HORIZON <= cutoff <= 0.8 * first_cutoffs.max():
            future = np.concatenate(events_by_cutoff[cutoff - CUTOFFS_PER_HORIZON : cutoff])
            future = future[(first_cutoffs[events.rows[future]] >= cutoff) & (events.counts[future] == 1)]
            user_weights = np.bincount(events.rows[future])[events.rows[future]] ** -0.5
            targets = np.bincount(events.items[future], user_weights, events.item_count) * is_known
            example = _select_top_items(features, targets, is_known)
            if example.targets.any():
                examples.append(example)

    latest_features = {key: torch.from_numpy(values)[None] for key, values in features.items()}
    scores = latest_features[BASELINE_KEY]
    if examples:
        reranker = Reranker.fit(
            Examples.concat(examples), Prior(L2, {BASELINE_KEY: 1}), HIDDEN_UNITS, seed, max_iterations=80
        )
        scores = reranker.score(latest_features)
    return scores[0].log_softmax(0).numpy() + np.float32(np.log(events.item_count))


def group_by_cutoff(cutoffs: Array) -> list[Array]:
    """For each cut-off, the indices of the events that first become known at it."""
    bounds = np.bincount(cutoffs, minlength=CUTOFF_COUNT + 1).cumsum()[:-1]
    return np.split(np.argsort(cutoffs, kind="stable"), bounds)


def compute_features(
    events: Histories, ratings: Array, scales: TimeScales, step_days: float, events_by_cutoff: list[Array]
) -> Iterator[tuple[int, Arrays, Array]]:
    """Yield each cut-off down to 0, its item features by key, and whether each item has an event by then."""
    half_lives = {f"trend.{index}": days for index, days in enumerate((*scales.half_lives, np.inf))}
    half_lives |= {f"first_time_trend.{index}": scales.half_lives[index] for index in FIRST_TIME_SCALES}
    item_count = events.item_count
    decayed_counts = {key: np.zeros(item_count) for key in half_lives}
    user_counts, rating_sums = np.zeros((2, item_count))
    item_ages = compute_item_ages(events.items, events.ages, item_count)

    def sum_decayed(indices: Array, cutoff: int, half_life_days: float) -> Array:
        decay = compute_decay(events.ages[indices] - cutoff * step_days, half_life_days)
        return np.bincount(events.items[indices], events.weights[indices] * decay, item_count)

    for cutoff in range(CUTOFF_COUNT, -1, -1):
        new_events = events_by_cutoff[cutoff]
        is_first = events.counts[new_events] == 1
        first_events, superseded_events = new_events[is_first], new_events[~is_first] - 1
        for key, days in half_lives.items():
            decayed_counts[key] *= compute_decay(step_days, days)
            if key.startswith("first_time"):
                decayed_counts[key] += sum_decayed(first_events, cutoff, days)
            else:  # a pair counts once, at its latest event so far
                decayed_counts[key] += sum_decayed(new_events, cutoff, days) - sum_decayed(
                    superseded_events, cutoff, days
                )
        user_counts += np.bincount(events.items[first_events], minlength=item_count)
        rating_sums += np.bincount(events.items[first_events], ratings[first_events], item_count)
        if (is_known := user_counts > 0).any():
            features = {
                key: compute_trend(counts, counts[is_known].mean()) for key, counts in decayed_counts.items()
            }
            features["age"] = scale_item_ages(item_ages - cutoff * step_days, scales)
            features["mean_rating"] = compute_mean_rating(rating_sums, user_counts)
            yield cutoff, {key: values.astype(np.float32) for key, values in features.items()}, is_known


def _select_top_items(features: Arrays, targets: Array, is_known: Array) -> Examples:
    """One training row, whose candidates are the known items with the highest `BASELINE_KEY`."""
    order_keys = np.where(is_known, -features[BASELINE_KEY], np.inf)
    items = np.argpartition(order_keys, min(ITEMS_PER_CUTOFF, len(targets)) - 1)[None, :ITEMS_PER_CUTOFF]
    return Examples(
        {key: torch.from_numpy(values[items]) for key, values in features.items()},
        torch.from_numpy(targets[items]).float(),
        torch.from_numpy(is_known[items]),
        torch.from_numpy(items),
    )
