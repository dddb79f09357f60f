"""Held-out events, in the user and item indices of a model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from recmodels.data.histories import UNKNOWN, Array, Histories

if TYPE_CHECKING:
    from recmodels.data.log import Ids, Log


@dataclass(frozen=True)
class HoldoutSet:
    """User histories with their held-out target items. All fields have one row per user, in the same order."""

    histories: Histories
    targets: Histories
    """The held-out items that have an index in the model."""
    target_counts: Array
    """The number of distinct targets of each user. Items unknown to the model are included, and count as misses."""
    user_indices: Array
    """Each user's index in the ids of the held-out log."""
    keep_seen: bool = False

    @classmethod
    def from_logs(cls, past: "Log", future: "Log", ids: "Ids", keep_seen: bool = False) -> Self:
        """Build histories from `past` and targets from `future`, for the users of both, in the indices of `ids`.

        Only target events count. Pairs that `past` excludes are not targets, and neither are pairs with a target
        event in `past` unless `keep_seen` is set.
        """
        import polars as pl

        from recmodels.data.log import find_indices
        from recmodels.data.session_split import move_histories

        reference_time = past.reference_time
        past, future = move_histories(past, future)
        past, future = past.select_users(future.ids.users), future.select_targets()
        past_rows = find_indices(future.ids.users, past.ids.users)
        future_pairs = future.reindex_events(past.ids).select("user", "item")
        is_target = future_pairs["user"] != UNKNOWN
        if not keep_seen:
            past_targets = past.select_targets().events
            repeats = future_pairs.with_row_index().join(past_targets, on=["user", "item"], how="semi")
            is_target = is_target.scatter(repeats["index"], False)
        if not past.exclusions.is_empty():
            excluded = past.exclusions.filter(pl.col("negative") | (not keep_seen))
            excluded_events = (
                future.to_frame().with_row_index().join(excluded, ["user_id", "item_id"], "semi")
            )
            is_target = is_target.scatter(excluded_events["index"], False)
        target_log = type(future)(future.ids, future.events.filter(is_target))
        target_counts = target_log.to_histories().lengths
        rows = np.flatnonzero(target_counts)
        histories = replace(past.to_histories(ids).take(past_rows[rows]), reference_time=reference_time)
        return cls(histories, target_log.to_histories(ids).take(rows), target_counts[rows], rows, keep_seen)

    def __len__(self) -> int:
        return len(self.target_counts)

    @property
    def is_chronological(self) -> bool:
        """Whether over 90% of the targets are no earlier than their user's last event; false for a random split."""
        if self.targets.times is None or self.histories.times is None or not len(self.targets.times):
            return False
        last_times = np.full(len(self), np.iinfo(np.int64).min)
        np.maximum.at(last_times, self.histories.rows, self.histories.times)
        return bool(np.mean(self.targets.times >= last_times[self.targets.rows]) > 0.9)

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            histories=self.histories.take(rows),
            targets=self.targets.take(rows),
            target_counts=self.target_counts[rows],
            user_indices=self.user_indices[rows],
        )

    def sample(self, max_users: int) -> Self:
        """Return a random sample of at most `max_users` users, with a fixed seed."""
        if len(self) <= max_users:
            return self
        rows = np.random.default_rng(0).choice(len(self), max_users, replace=False)
        return self.take(np.sort(rows))

    def split_in_half(self) -> tuple[Self, Self]:
        """Split the users randomly, with a fixed seed: one half to select settings, the other to compare models."""
        order = np.random.default_rng(0).permutation(len(self))
        return self.take(np.sort(order[1::2])), self.take(np.sort(order[::2]))
