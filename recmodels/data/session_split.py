"""The `session` split: a time split in which later sessions are held out complete, and folded in.

A held-out log of this split has the boolean column `IS_HISTORY`. It marks the first events of each session or
new user, which are that user's history and no targets.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from recmodels.data.histories import Array
from recmodels.data.log import IS_HISTORY, Log

RECENT_FRACTION = 0.1
"""The latest fraction of a log's events, which represents its current traffic."""

_TIME = pl.col("time").to_physical()


def has_mostly_new_visitors(log: Log) -> bool:
    """Return whether under half of the latest events of `log` belong to identified users with earlier events."""
    times = log.events["time"].to_physical().to_numpy()
    start_time = np.quantile(times, 1 - RECENT_FRACTION, method="higher")
    is_returning = (times[log.lengths.cumsum() - log.lengths] < start_time) & ~log.is_session_user
    return bool(is_returning[log.events["user"].to_numpy()[times >= start_time]].mean() < 0.5)


def assign_complete_sessions(log: Log, parts: Array) -> Array:
    """Return `parts`, the part of each event of `log`, with each session moved to the latest of its parts."""
    last_parts = np.maximum.reduceat(parts, log.lengths.cumsum() - log.lengths)
    users = log.events["user"].to_numpy()
    return np.where(log.is_session_user[users], last_parts[users], parts)


def mark_histories(part: Log, earlier_parts: Sequence[Log]) -> Log:
    """Add `IS_HISTORY` to the held-out `part`: true for the first half of each user who is not in `earlier_parts`.

    It is also true for their events up to the end of `earlier_parts`, so that no target precedes a training event.
    """
    is_new = ~part.ids.users.is_in(pl.concat(log.ids.users for log in earlier_parts).implode())
    is_early = 2 * pl.int_range(pl.len()).over("user") < pl.len().over("user")
    if part.has_time:
        end_time = pl.concat(log.events["time"].to_physical() for log in earlier_parts).max()
        is_early |= _TIME.le(end_time).fill_null(False)
    is_history = is_early & is_new.gather(part.events["user"])
    return replace(part, events=part.events.with_columns(is_history.alias(IS_HISTORY)))


def move_histories(past: Log, future: Log) -> tuple[Log, Log]:
    """Return `past` with the `IS_HISTORY` events of `future`, and `future` without them but with the same `ids`.

    The first log has only users of `future`. As in a query, each moved history ends at the reference time of `past`.
    Both logs are returned unchanged if `future` has no such column.
    """
    if IS_HISTORY not in future.events.columns:
        return past, future
    histories = replace(future.filter_events(pl.col(IS_HISTORY)), exclusions=future.exclusions.clear())
    if past.reference_time is not None and histories.has_time:
        offsets = (_TIME.max().over("user") - past.reference_time).clip(lower_bound=0)
        times = (_TIME - offsets).cast(histories.events.schema["time"])
        histories = replace(histories, events=histories.events.with_columns(times))
    targets = replace(future, events=future.events.remove(pl.col(IS_HISTORY)))
    return past.select_users(future.ids.users).concat(histories), targets
