"""Sorting of events by user and time, through one integer key."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

KEY_BITS = 63


def sort_by_user_and_time(
    events: pl.DataFrame, list_tie_breakers: Callable[[pl.DataFrame], Sequence[pl.Series | str]]
) -> pl.DataFrame:
    """Sort `events` by `user`, by `time` if they have one, and then by the columns that `list_tie_breakers` gives.

    A key holds the user, the leading bits of the time and the row index. Sorting such integers is several times
    faster than a sort by columns, which only the rows that share their user and those bits then need.
    """
    if "time" not in events.columns or events.is_empty():
        return events.sort("user", *list_tie_breakers(events))
    users, times = events["user"].to_numpy().astype(np.int64), events["time"].to_physical()
    users, offsets = users - users.min(), (times - times.min()).fill_null(0).to_numpy()
    index_bits = events.height.bit_length()
    time_bits = KEY_BITS - index_bits - int(users.max()).bit_length()
    leading_bits = offsets >> max(int(offsets.max()).bit_length() - time_bits, 0)
    keys = np.sort((users << time_bits | leading_bits) << index_bits | np.arange(events.height))
    order, is_repeated = keys & ((1 << index_bits) - 1), np.diff(keys >> index_bits) == 0
    is_tied = np.append(is_repeated, False) | np.append(False, is_repeated)
    tied_rows = order[is_tied]
    tied = events[tied_rows]
    tied_order = tied.select(pl.arg_sort_by("user", "time", *list_tie_breakers(tied))).to_series()
    order[is_tied] = tied_rows[tied_order.to_numpy()]
    return events[order]
