"""The single events behind the entries of `Histories`, and their summary by entry."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from recmodels.data.histories import DAY, Array, Histories, argsort_rows

NO_EVENT_AGE = 365
"""The age, in time units, that stands for an event that did not occur."""


@dataclass(frozen=True)
class PairEvents:
    """Events in the order of their entries, and oldest first within an entry. An entry may have none.

    All arrays have shape (events,).
    """

    histories: Histories
    entries: Array
    """The index of each event's entry in `histories`."""
    ages: Array
    """Microseconds before the reference time; 0 in a log without times."""
    is_target: Array
    types: Array
    """Indices into `histories.event_types`, or -1."""
    unit_days: float
    """The unit of all times in features."""

    @classmethod
    def from_histories(cls, histories: Histories, unit_days: float = 1) -> Self:
        entries = np.repeat(np.arange(len(histories.items), dtype=np.int32), histories.counts)
        ages, types = np.zeros(len(entries), np.int64), np.full(len(entries), -1, np.int16)
        is_target = np.ones(len(entries), bool)
        if histories.times is not None and histories.reference_time is not None:
            ages = (histories.reference_time - histories.times)[entries]
        if histories.target_counts is not None:
            is_target = (histories.target_counts > 0)[entries]
        if (type_counts := histories.type_counts) is not None:
            types = np.where(type_counts.any(1), type_counts.argmax(1), -1).astype(np.int16)[entries]
        if (repeats := histories.repeat_events) is not None:
            is_repeated = (histories.counts > 1)[entries]
            ages[is_repeated] += repeats["lag"]
            is_target[is_repeated], types[is_repeated] = repeats["is_target"], repeats["type"]
        return cls(histories, entries, ages.clip(min=0), is_target, types, unit_days)

    @cached_property
    def unit_ages(self) -> Array:
        return (self.ages / (self.unit_days * DAY)).astype(np.float32)

    @cached_property
    def rows(self) -> Array:
        return self.histories.rows[self.entries]

    def select(self, mask: Array) -> Self:
        entries, ages, is_target, types = (
            values[mask] for values in (self.entries, self.ages, self.is_target, self.types)
        )
        return replace(self, entries=entries, ages=ages, is_target=is_target, types=types)

    def select_type(self, name: str) -> Self:
        names = self.histories.event_types
        return self.select(self.types == (names.index(name) if name in names else len(names)))

    def rewind(self, duration: int) -> Self:
        """Return the events as they were `duration` microseconds before the reference time."""
        past = self.select(self.ages >= duration)
        return replace(past, ages=past.ages - duration)

    def sum_by_entry(self, values: Array | None = None) -> Array:
        """Return the sum of `values` (default: 1) over each entry's events; shape (nnz,)."""
        return np.bincount(self.entries, values, len(self.histories.items)).astype(np.float32)


class PairSummary:
    """Counts and ages by entry, with shape (nnz,), where a basket is one user's events at one time."""

    def __init__(self, events: PairEvents) -> None:
        self.histories, self.events = events.histories, events
        is_first = np.diff(events.entries, prepend=-1) != 0
        is_distinct = is_first | (np.diff(events.ages, prepend=-1) != 0)
        self.purchases = events.select(is_distinct)
        """One event for each basket that holds the entry's item."""
        self.basket_ranks, self.basket_counts, self.idle_times = _rank_baskets(self.purchases)
        first_baskets = self.basket_counts.cumsum() - self.basket_counts
        self.baskets = first_baskets[self.purchases.rows] + self.basket_ranks
        """The index of each purchase's basket."""
        self.basket_sizes = np.bincount(self.baskets)[self.baskets]
        self.purchase_counts = self.purchases.sum_by_entry()
        self.repeat_counts = (self.purchase_counts - 1).clip(min=0)
        self.is_first = is_first = is_first[is_distinct]
        is_last = np.roll(is_first, -1)
        self.first_ages = self._scatter_to_entries(self.purchases.unit_ages, is_first, NO_EVENT_AGE)
        self.last_ages = self._scatter_to_entries(self.purchases.unit_ages, is_last, NO_EVENT_AGE)
        self.baskets_since_first = self._scatter_to_entries(self.basket_ranks, is_first, 0)
        self.baskets_since_last = self._scatter_to_entries(self.basket_ranks, is_last, 0)
        self.last_basket_sizes = self._scatter_to_entries(self.basket_sizes, is_last, 0)
        self.spans = self.first_ages - self.last_ages

    def sum_by_item(self, values: Array) -> Array:
        """Return the sum of the entries' `values` for each item; shape (items,)."""
        return np.bincount(self.histories.items, values, self.histories.item_count)

    def sum_over_user(self, values: Array) -> Array:
        """Return, for each entry, the sum of `values` over the entries of its user."""
        rows = self.histories.rows
        return np.bincount(rows, values, len(self.histories)).astype(np.float32)[rows]

    def _scatter_to_entries(self, values: Array, mask: Array, default: float) -> Array:
        entry_values = np.full(len(self.histories.items), default, np.float32)
        entry_values[self.purchases.entries[mask]] = values[mask]
        return entry_values


def _rank_baskets(events: PairEvents) -> tuple[Array, Array, Array]:
    """Return the number of newer baskets of each event's user, and each row's basket count and idle time."""
    rows, row_count = events.rows, len(events.histories)
    indptr = np.searchsorted(rows, np.arange(row_count + 1, dtype=rows.dtype))
    order = argsort_rows(events.ages, indptr)
    is_row_start = np.diff(rows, prepend=-1) != 0
    is_basket_start = is_row_start | (np.diff(events.ages[order], prepend=-1) != 0)
    baskets_before = np.append(0, np.cumsum(is_basket_start))
    ranks = np.empty(len(rows), np.int32)
    ranks[order] = baskets_before[1:] - 1 - baskets_before[indptr][rows]
    idle_times = np.full(row_count, NO_EVENT_AGE, np.float32)
    idle_times[rows[is_row_start]] = events.unit_ages[order[is_row_start]]
    return ranks, np.diff(baskets_before[indptr]), idle_times
