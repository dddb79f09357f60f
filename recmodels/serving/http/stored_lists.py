"""Stored lists by key, in microseconds: a query through Polars expressions takes about a millisecond."""

from bisect import bisect_left

import numpy as np
import polars as pl


class StoredLists:
    """The result of `Recommender.lists`, whose first column is the sorted key. They are complete up to rank `k`."""

    def __init__(self, lists: pl.DataFrame, k: int) -> None:
        keys = lists.to_series()
        starts = keys.ne_missing(keys.shift()).arg_true()
        self.k, self._keys = k, keys.gather(starts).to_list()
        self._offsets = np.append(starts.to_numpy().astype(np.int64), len(lists))
        self._arms = lists["arm"].gather(starts).cast(pl.Categorical) if "arm" in lists.columns else None
        self._entries = select_entries(lists).rechunk()

    def find_list(self, key: str, k: int | None) -> tuple[str | None, pl.DataFrame] | None:
        """Return the arm and the first `k` entries of `key`, or None if the stored rows cannot answer."""
        index = bisect_left(self._keys, key)
        if self._keys[index : index + 1] != [key] or (k or 0) > self.k:
            return None
        start, stop = self._offsets[index : index + 2].tolist()
        arm = None if self._arms is None else self._arms[index]
        return arm, self._entries.slice(start, min(k or stop, stop - start))


def select_entries(lists: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `lists` that differ within one list."""
    return lists.drop(lists.columns[0], "release", "arm", strict=False)
