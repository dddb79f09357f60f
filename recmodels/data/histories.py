"""The input of models: each user's distinct items, as CSR arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

DAY = 86_400_000_000
"""One day in microseconds, the unit of all times (counted from the Unix epoch)."""

NO_TIME = -(2**62)
"""The time of an event that did not occur. It precedes all times, and a difference with it cannot overflow."""

UNKNOWN = -1
CANCELLED, NEGATIVE = 1, 2
"""Exclusion codes. `CANCELLED` applies unless `keep_seen` is set; `NEGATIVE` always applies."""

REPEAT_EVENT = np.dtype([("lag", np.int64), ("type", np.int16), ("is_target", np.bool_)])
"""An event's microseconds before its pair's last event, its index in `event_types` (or -1), and its target flag."""

_TIME_FIELDS = ("times", "target_times", "type_times")
_ENTRY_FIELDS = ("items", "weights", "counts", "ratings", "target_counts", "type_counts", *_TIME_FIELDS)


def argsort_rows(keys: Array, indptr: Array) -> Array:
    """Return the permutation that sorts the non-negative integer `keys` within each CSR row. It is not stable."""
    # SciPy sorts each row separately, which is several times faster than one sort by (row, key).
    shape = len(indptr) - 1, int(keys.max(initial=0)) + 1
    matrix = sp.csr_array((np.arange(len(keys)), keys.copy(), indptr), shape)
    matrix.sort_indices()
    return matrix.data


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return the `lengths[i]` indices from `starts[i]`, for each i in turn."""
    offsets = np.cumsum(lengths) - lengths
    return np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Histories:
    """A block of histories in CSR form: one row per user and one entry per distinct item, sorted by item index."""

    users: Array
    """Each row's user index in the model, or `UNKNOWN`."""
    indptr: Array
    items: Array
    item_count: int
    weights: Array
    """The maximum event weight of each (user, item) pair."""
    counts: Array
    """The number of events of each pair."""
    times: Array | None = None
    """The time of each pair's last event, in microseconds."""
    ratings: Array | None = None
    """The mean rating of each pair; NaN for an unrated pair."""
    reference_time: int | None = None
    """The reference time of the source log, in microseconds."""
    exclusions: sp.csr_array | None = None
    """`NEGATIVE` or `CANCELLED` for the items that a row's other events exclude; shape (rows, item_count)."""
    target_counts: Array | None = None
    """The number of target events of each pair; None if every event is a target."""
    target_times: Array | None = None
    """The time of each pair's last target event, or `NO_TIME`. None if `target_counts` or `times` is None."""
    event_types: tuple[str, ...] = ()
    """The names of the columns of `type_counts` and `type_times`."""
    type_counts: Array | None = None
    """The number of events of each pair and type; shape (nnz, types). None without `event_types`."""
    type_times: Array | None = None
    """The time of the last event of each pair and type, or `NO_TIME`; shape (nnz, types)."""
    repeat_events: Array | None = None
    """A `REPEAT_EVENT` for each event of the pairs that have several, by entry and then by time. None if there are
    no such pairs, or no times."""

    @classmethod
    def from_matrix(cls, matrix: Any) -> Self:
        """Build histories without times from a weight `matrix` of shape (users, items)."""
        rows = sp.csr_array(matrix, dtype=np.float32)
        rows.sum_duplicates()
        users, counts = np.arange(rows.shape[0]), np.ones(rows.nnz, np.int32)
        return cls(users, rows.indptr, rows.indices, rows.shape[1], rows.data, counts)

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.indptr)

    @cached_property
    def rows(self) -> Array:
        """The row index of each entry; shape (nnz,)."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @cached_property
    def item_degrees(self) -> Array:
        """The number of histories that contain each item; shape (item_count,)."""
        return np.bincount(self.items, minlength=self.item_count)

    @cached_property
    def ages(self) -> Array:
        """Age of each entry in days, relative to `reference_time`; shape (nnz,), clipped at 0."""
        if self.times is None or self.reference_time is None:
            return np.zeros(len(self.items))
        return (self.reference_time - self.times).clip(min=0) / DAY

    @cached_property
    def idle_days(self) -> Array:
        """The age of each history's latest entry, or 0 for an empty history; shape (rows,)."""
        idle_days = np.full(len(self), np.inf)
        np.minimum.at(idle_days, self.rows, self.ages)
        return np.nan_to_num(idle_days, posinf=0)

    @cached_property
    def first_ages(self) -> Array:
        """The age in days of each history's oldest entry, or 0 for an empty history; shape (rows,)."""
        first_ages = np.zeros(len(self))
        np.maximum.at(first_ages, self.rows, self.ages)
        return first_ages

    @cached_property
    def recency_ranks(self) -> Array:
        """The number of strictly newer entries in each entry's row; shape (nnz,)."""
        if self.times is None or not len(self.items):
            return np.zeros(len(self.items), np.float32)
        order = argsort_rows(self.times.max() - self.times, self.indptr)
        times, row_starts = self.times[order], self.indptr[:-1][self.rows]
        indices = np.arange(len(order))
        is_group_start = (indices == row_starts) | (times != np.roll(times, 1))
        ranks = np.empty(len(order), np.float32)
        ranks[order] = np.maximum.accumulate(indices * is_group_start) - row_starts
        return ranks

    def compute_recency_weights(self, power: float) -> Array:
        """Return `weights * (1 + recency_ranks) ** -power`; shape (nnz,)."""
        return self.weights * (1 + self.recency_ranks) ** -power if power else self.weights

    def to_matrix(self, values: Array | None = None) -> sp.csr_array:
        """Return a CSR matrix of shape (rows, item_count) with the entries `values` (default: `weights`)."""
        data = np.asarray(self.weights if values is None else values, np.float32)
        indices = self.items.astype(np.int32, copy=False), self.indptr.astype(np.int32, copy=False)
        return sp.csr_array((data, *indices), shape=(len(self), self.item_count))

    def find_excluded(self, keep_seen: bool) -> tuple[Array, Array]:
        """Return the row and item indices of the excluded pairs, which include targets unless `keep_seen`."""
        rows, items = (self.rows[:0], self.items[:0]) if keep_seen else (self.rows, self.items)
        if not keep_seen and self.target_counts is not None:
            is_target = self.target_counts > 0
            rows, items = rows[is_target], items[is_target]
        if self.exclusions is None:
            return rows, items
        pairs = self.exclusions.tocoo()
        is_applicable = pairs.data >= (NEGATIVE if keep_seen else CANCELLED)
        return np.append(rows, pairs.row[is_applicable]), np.append(items, pairs.col[is_applicable])

    def take(self, rows: Array) -> Self:
        """Return the histories at the indices `rows`, which may contain duplicates."""
        lengths = self.lengths[rows]
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        entries = concatenate_ranges(self.indptr[:-1][rows], lengths)
        exclusions = None if self.exclusions is None else self.exclusions[rows]
        return replace(self._select_entries(self.users[rows], indptr, entries), exclusions=exclusions)

    def filter_entries(self, mask: Array) -> Self:
        """Return all rows, restricted to the entries where `mask` (shape (nnz,)) is true."""
        indptr = np.concatenate([[0], np.cumsum(mask)])[self.indptr]
        return self._select_entries(self.users, indptr, mask)

    def shift_times(self, offsets: Array) -> Self:
        """Return the histories with `offsets` (microseconds; shape (rows,)) added to all times of each row."""
        shifted: dict[str, Any] = {
            name: np.where(times == NO_TIME, NO_TIME, (times.T + offsets[self.rows]).T)
            for name, times in self._get_arrays(_TIME_FIELDS).items()
        }
        return replace(self, **shifted)

    def _select_entries(self, users: Array, indptr: Array, entries: Array) -> Self:
        selected: dict[str, Any] = {
            name: values[entries] for name, values in self._get_arrays(_ENTRY_FIELDS).items()
        }
        if self.repeat_events is not None:
            is_repeated = selected["counts"] > 1
            starts = self._repeat_event_starts[entries][is_repeated]
            selected["repeat_events"] = self.repeat_events.take(
                concatenate_ranges(starts, selected["counts"][is_repeated])
            )
        return replace(self, users=users, indptr=indptr, **selected)

    @cached_property
    def _repeat_event_starts(self) -> Array:
        """The index of each entry's first event in `repeat_events`; shape (nnz,)."""
        lengths = self.counts * (self.counts > 1)
        return np.cumsum(lengths, dtype=np.int32) - lengths

    def _get_arrays(self, names: tuple[str, ...]) -> Arrays:
        return {name: values for name in names if (values := getattr(self, name)) is not None}
