"""What is known about the items at one time. It is cheap enough to recompute at every cut-off."""

import numpy as np
import scipy.sparse as sp

from recmodels.data.histories import Array, Arrays, Histories, argsort_rows
from recmodels.data.time_scales import TimeScales
from recmodels.embeddings.substructures import normalize_vectors
from recmodels.embeddings.svd import compute_right_singular_vectors
from recmodels.models.item_statistics import (
    compute_decay,
    compute_item_ages,
    compute_mean_rating,
    compute_rating_scale,
    compute_trend,
    scale_item_ages,
    standardize_ratings,
)
from recmodels.numerics.sparse import keep_top_entries
from recmodels.ranking.item_to_item import pack_sparse

MAX_ENTRIES = 500_000
"""A snapshot uses only this many of the latest entries."""
RANK, NEIGHBOUR_COUNT = 64, 100
MAX_DISTANCE = 6
"""Two items co-occur if at most this many steps apart in a history."""
AGE_BUCKET_COUNT = 24
PRIOR_USERS = 3
"""A pseudo-count that shrinks the means over an item's users."""


def build_snapshot(histories: Histories, scales: TimeScales, seed: int) -> Arrays:
    """The arrays that `SnapshotFeatures` reads, from `histories` at their reference time."""
    histories = histories.filter_entries(histories.ages <= find_max_age(histories, MAX_ENTRIES))
    histories = histories.take(np.flatnonzero(histories.lengths))
    arrays = _describe_items(histories, scales) | _count_by_age(histories, scales)
    arrays |= _embed_items(histories, scales, seed)
    arrays |= {
        "half_lives": np.array(scales.half_lives),
        "session_gap_days": np.array([scales.session_gap_days]),
    }
    co_occurrences = pack_sparse(count_co_occurrences(histories, scales.target_days), "co_occurrences")
    return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()} | co_occurrences


def find_max_age(histories: Histories, entry_count: int) -> float:
    """The age in days within which `histories` have `entry_count` entries; infinite if they have no more."""
    return (
        np.partition(histories.ages, entry_count)[entry_count]
        if len(histories.ages) > entry_count
        else np.inf
    )


def count_co_occurrences(histories: Histories, half_life_days: float) -> sp.csr_array:
    """D^-1/2 G D^-1/2, where G counts how often an item follows another, and half as much how often it precedes it.

    A pair weighs less with its distance in the history, and with its gap in time.
    """
    ranks = histories.recency_ranks.astype(np.int64)
    # Equal times are ordered by a hash, so that item indices do not decide which items of a basket are close.
    ties = (histories.items.astype(np.int64) * (2 * histories.rows + 1) * 2654435761 >> 16) % 1024
    order = argsort_rows((ranks.max(initial=0) - ranks) * 1024 + ties, histories.indptr)
    items, ages, rows = histories.items[order], histories.ages[order].astype(np.float32), histories.rows
    pairs = []
    for distance in range(1, MAX_DISTANCE + 1):
        earlier = np.flatnonzero(rows[distance:] == rows[:-distance])
        decay = compute_decay(ages[earlier] - ages[earlier + distance], half_life_days)
        pairs.append((items[earlier], items[earlier + distance], distance**-0.5 * (0.2 + decay)))
    sources, targets, weights = map(np.concatenate, zip(*pairs, strict=True))
    graph = sp.csr_array((weights, (sources, targets)), (histories.item_count,) * 2)
    graph += 0.5 * graph.T
    scales = (graph.sum(1) + 5) ** -0.5
    graph.data *= np.repeat(scales, np.diff(graph.indptr)) * scales[graph.indices]
    return keep_top_entries(graph, NEIGHBOUR_COUNT)


def _describe_items(histories: Histories, scales: TimeScales) -> Arrays:
    """The features `item.*`, each of shape (items,)."""
    half_lives, ages, degrees = scales.half_lives, histories.ages.astype(np.float32), histories.item_degrees
    decays = [compute_decay(ages, half_life) for half_life in half_lives]

    def sum_by_item(values: Array) -> Array:
        return np.bincount(histories.items, values, histories.item_count)

    def count_trend(weights: Array) -> Array:
        counts = sum_by_item(histories.weights * weights)
        return compute_trend(counts, counts[degrees > 0].mean())

    features = {f"trend.{index}": count_trend(decay) for index, decay in enumerate(decays)}
    features["popularity"] = count_trend(np.ones(1))
    for index in (2, 4):
        features[f"first_time_trend.{index}"] = count_trend(decays[index] * (histories.counts == 1))
    for index in (1, 3):  # one large basket is no trend
        user_sums = np.bincount(histories.rows, decays[index])[histories.rows]
        features[f"user_trend.{index}"] = count_trend(decays[index] / np.sqrt(1 + user_sums))
    if histories.target_counts is not None:
        features["target_trend"] = count_trend(decays[4] * (histories.target_counts > 0))
    item_ages = compute_item_ages(histories.items, ages, histories.item_count)
    features["age"] = scale_item_ages(item_ages, scales)
    idle_days = np.full(histories.item_count, half_lives[-1], np.float32)
    np.minimum.at(idle_days, histories.items, ages)
    features["idle_time"] = np.log1p(idle_days / half_lives[0])
    log_lengths = np.log(histories.lengths)[histories.rows]
    deviations = log_lengths - np.average(log_lengths, weights=decays[4])
    features["user_activity"] = sum_by_item(decays[4] * deviations) / (sum_by_item(decays[4]) + PRIOR_USERS)
    ratings = standardize_ratings(histories, compute_rating_scale(histories.ratings))
    features["mean_rating"] = compute_mean_rating(sum_by_item(ratings), degrees)
    return {f"item.{name}": values for name, values in features.items()} | {"item_ages": item_ages}


def _count_by_age(histories: Histories, scales: TimeScales) -> Arrays:
    """For geometric buckets of age, each item's share of the bucket, and the share of the item that is no older."""
    max_age = max(histories.ages.max(), scales.half_lives[-1])
    bounds = np.geomspace(scales.half_lives[0], max_age, AGE_BUCKET_COUNT)[:-1].astype(np.float32)
    cells = histories.items.astype(np.int64) * AGE_BUCKET_COUNT + np.searchsorted(bounds, histories.ages)
    counts = np.bincount(cells, minlength=histories.item_count * AGE_BUCKET_COUNT).astype(np.float32)
    counts = counts.reshape(-1, AGE_BUCKET_COUNT)
    counts[:, 1:] += 0.5 * counts[:, :-1]
    return {
        "age_bounds": bounds,
        "bucket_shares": counts / (counts.sum(0) + 20) * np.count_nonzero(histories.item_degrees),
        "recent_shares": counts.cumsum(1) / counts.sum(1, keepdims=True).clip(min=1),
    }


def _embed_items(histories: Histories, scales: TimeScales, seed: int) -> Arrays:
    """Singular vectors that embed a history, each item's own direction, and the mean of its recent users."""
    degrees, items = histories.item_degrees.astype(np.float32), np.flatnonzero(histories.item_degrees)
    item_scales = (degrees + 2) ** -0.5
    values = np.sqrt(compute_decay(histories.ages, scales.half_lives[-1]) / histories.lengths[histories.rows])
    matrix = histories.to_matrix(values * item_scales[histories.items])[:, items]
    vectors, singular_values = compute_right_singular_vectors(matrix, RANK, seed, passes=2)
    basis = np.zeros((histories.item_count, len(singular_values)), np.float32)
    basis[items] = vectors
    inputs = basis * np.sqrt(item_scales)[:, None]
    users = normalize_vectors(histories.to_matrix() @ inputs)
    recent = histories.to_matrix(compute_decay(histories.ages, scales.half_lives[4]))
    users -= recent.sum(1) @ users / recent.sum()
    return {
        "input_vectors": inputs,
        "own_vectors": normalize_vectors(basis * singular_values)
        * (degrees / (degrees + PRIOR_USERS))[:, None],
        "audience_vectors": recent.T @ users / (recent.sum(0) + PRIOR_USERS)[:, None],
    }
