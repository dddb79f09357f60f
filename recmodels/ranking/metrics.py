"""Top-k metrics of lists against held-out items."""

from collections.abc import Iterable

import numpy as np

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.holdout import HoldoutSet


def find_hits(targets: Histories, lists: Array) -> Array:
    """Whether each item in `lists` is in its row of `targets`; False for padding (-1)."""
    target_cells = targets.rows.astype(np.int64) * targets.item_count + targets.items
    target_cells = np.append(target_cells, np.iinfo(np.int64).max)
    listed_cells = np.arange(len(lists))[:, None] * targets.item_count + lists
    return (target_cells[np.searchsorted(target_cells, listed_cells)] == listed_cells) & (lists >= 0)


def compute_user_metrics(is_hit: Array, target_counts: Array, k: int) -> Arrays:
    """Each user's metrics at `k`. NDCG's ideal list has min(k, target count) hits."""
    is_hit = is_hit[:, :k]
    hit_counts, ranks = is_hit.sum(1), np.arange(1, k + 1)
    gains = 1 / np.log2(ranks + 1)
    ideal_gains = np.cumsum(gains)[np.minimum(target_counts, k) - 1]
    return {
        "hits": hit_counts,
        "recall": hit_counts / target_counts,
        "ndcg": is_hit @ gains[: is_hit.shape[1]] / ideal_gains,
        "precision": hit_counts / k,
        "f1": 2 * hit_counts / (target_counts + k),
        "hit_rate": (hit_counts > 0).astype(float),
        "mrr": (is_hit / ranks[: is_hit.shape[1]]).max(1, initial=0),
    }


def compute_metrics(lists: Array, holdout: HoldoutSet, ks: Iterable[int]) -> dict[int, dict[str, float]]:
    """For each of `ks`: the means over users, pooled recall and catalogue coverage."""
    is_hit, metrics = find_hits(holdout.targets, lists), {}
    for k in ks:
        user_metrics = compute_user_metrics(is_hit, holdout.target_counts, k)
        listing_counts = np.bincount(lists[:, :k].ravel() + 1)[1:]
        metrics[k] = {
            "pooled_recall": float(user_metrics.pop("hits").sum() / holdout.target_counts.sum()),
            "coverage": float(np.count_nonzero(listing_counts) / holdout.targets.item_count),
        } | {name: float(values.mean()) for name, values in user_metrics.items()}
    return metrics
