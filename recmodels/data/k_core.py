"""The k-core filter."""

import numpy as np

from recmodels.data.log import Log


def select_k_core(log: Log, k: int) -> Log:
    """Return the maximal subset of `log` in which each user has `k` distinct items and each item `k` users."""
    if k == 1:
        return log
    pairs = log.events.lazy().select("user", "item").unique().collect()
    users, items = pairs["user"].to_numpy(), pairs["item"].to_numpy()
    while True:
        user_mask = np.bincount(users, minlength=len(log.ids.users)) >= k
        item_mask = np.bincount(items, minlength=len(log.ids.items)) >= k
        pair_mask = user_mask[users] & item_mask[items]
        if pair_mask.all():
            return log.filter_events(
                user_mask[log.events["user"].to_numpy()] & item_mask[log.events["item"].to_numpy()]
            )
        users, items = users[pair_mask], items[pair_mask]
