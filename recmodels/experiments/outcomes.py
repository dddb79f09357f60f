"""Each user's conversion and net revenue, from the events after that user entered the experiment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from recmodels.data.feedback import Kind, get_kinds, select_positives
from recmodels.data.log import Log
from recmodels.data.sessions import is_session

TIME = pl.col("time").to_physical()
END_OF_TIME = 2**62

Interval = tuple[int, int]
"""The times in (start, stop], in microseconds."""


@dataclass(frozen=True)
class Activity:
    """What the analysis reads of a log. `user` is a row index of `users`, and times are in microseconds."""

    users: pl.DataFrame
    """`user_id`, sorted, and `first_time`. Anonymous sessions have no arm, and are left out."""
    conversions: pl.DataFrame
    """`user`, `time` and, with prices, `revenue` of the target events, net of returns and cancellations."""

    @classmethod
    def from_log(cls, log: Log, known_users: pl.DataFrame) -> Self:
        """`log` is classified. `known_users` has `user_id` and `first_time`, for users that `log` may lack."""
        users = pl.concat([known_users, list_first_times(log)]).group_by("user_id").min().sort("user_id")
        users = users.filter(~is_session(users["user_id"]))
        # Unlike a return, later negative feedback does not undo a purchase.
        log = log.filter_events(get_kinds(log.events, log.negative_ratings) != Kind.NEGATIVE.value)
        targets = select_positives(log.select_users(users["user_id"])).select_targets()
        indices = users["user_id"].search_sorted(targets.ids.users, "left").gather(targets.events["user"])
        events = targets.events.select(indices.alias("user"), TIME, pl.col("^revenue$").fill_null(0))
        return cls(users, events)

    def measure_outcomes(self, entry_times: pl.Series, intervals: Sequence[Interval]) -> pl.DataFrame:
        """Return `conversion` (0 or 1) and, with prices, `revenue` for each user whose entry time is not null.

        An event counts if it is in one of `intervals` and later than the user's entry time.
        """
        is_inside = pl.any_horizontal(TIME.is_between(*bounds, "right") for bounds in intervals)
        events = self.conversions.filter(is_inside, entry_times.gather(self.conversions["user"]) < TIME)
        columns = {"conversion": np.bincount(events["user"], minlength=len(self.users)) > 0}
        if "revenue" in events.columns:
            columns["revenue"] = np.bincount(events["user"], events["revenue"], len(self.users)).clip(min=0)
        outcomes = self.users.select("user_id").hstack(pl.DataFrame(columns).cast(pl.Float64))
        return outcomes.filter(entry_times.is_not_null())

    def find_entry_times(self, release_times: Sequence[int]) -> pl.Series:
        """Return for each user the first of the sorted `release_times` at which the user was known, or null."""
        times = pl.Series(release_times, dtype=pl.Int64)
        return pl.concat([times, times.clear(1)]).gather(
            times.search_sorted(self.users["first_time"], "left")
        )


def list_first_times(log: Log) -> pl.DataFrame:
    """Return `user_id` and `first_time` for each user of `log`."""
    first_times = log.events.group_by("user").agg(first_time=TIME.min())
    return first_times.select(log.ids.users.gather(first_times["user"]).alias("user_id"), "first_time")
