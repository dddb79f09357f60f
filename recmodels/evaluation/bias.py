"""Popularity bias and concentration of recommendation lists."""

import numpy as np

from recmodels.data.histories import Array
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log

HEAD_SHARE = 0.1
"""Fraction of items, by descending user count in train, that forms the head of the popularity distribution."""


def find_head_items(train: Log) -> Array:
    """Return a boolean mask, shape (item_count,), of the `HEAD_SHARE` of items with the most users in `train`."""
    user_counts = train.count_item_users()
    head_size = max(1, round(HEAD_SHARE * len(user_counts)))
    is_head = np.zeros(len(user_counts), bool)
    is_head[np.argsort(-user_counts, kind="stable")[:head_size]] = True
    return is_head


def compute_popularity_bias(lists: Array, holdout: HoldoutSet, is_head: Array) -> dict[str, float]:
    """Compute `Quality.bias` for `lists`, item indices of shape (user_count, k) with negative padding."""
    list_counts = np.bincount(lists[lists >= 0], minlength=len(is_head))
    entry_count = max(list_counts.sum(), 1)
    gini_weights = np.linspace(-1, 1, len(is_head))
    return {
        "head_listed": float(list_counts[is_head].sum() / entry_count),
        "head_chosen": float(is_head[holdout.targets.items].sum() / holdout.target_counts.sum()),
        "gini": float(np.sort(list_counts) @ gini_weights / entry_count),
        "items_listed": int(np.count_nonzero(list_counts)),
    }
