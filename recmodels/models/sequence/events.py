"""Histories as sequences of events in order of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recmodels.data.histories import Array, Histories, argsort_rows

GAP_BOUNDS = np.append(1, 1_000_000 * 4 ** np.arange(1, 15))
"""The lower bounds of the gap buckets from 1 on, in microseconds: 4 seconds to 8 years. Bucket 0 is a tie."""
GAP_BUCKET_COUNT = len(GAP_BOUNDS) + 1
HASH_MULTIPLIER = 2_654_435_761


def bucket_gaps(gaps: Array) -> Array:
    return np.searchsorted(GAP_BOUNDS, gaps, side="right")


@dataclass(frozen=True)
class EventSequences:
    """One row per history and one element per event, in CSR form. A basket is a row's events with one time."""

    indptr: Array
    entries: Array
    """The index of each event's (user, item) pair in the histories."""
    items: Array
    times: Array
    types: Array
    """1 + the index in `Histories.event_types`, or 0."""
    is_target: Array

    @classmethod
    def from_histories(cls, histories: Histories, is_ordered: bool) -> Self:
        """Without times or `is_ordered`, a history is one basket with an event per pair.

        A basket is sorted by a hash of its items, so neither the order of the input rows nor that of the ids
        has an effect.
        """
        entries, indptr = np.arange(len(histories.items)), histories.indptr.astype(np.int64)
        times, types = np.zeros(len(entries), np.int64), np.zeros(len(entries), np.int16)
        is_target = np.ones(len(entries), bool)
        if histories.target_counts is not None:
            is_target = histories.target_counts > 0
        if histories.type_counts is not None:
            types[:] = (1 + histories.type_counts.argmax(1)) * histories.type_counts.any(1)
        if is_ordered and histories.times is not None:
            times = histories.times
            if (repeats := histories.repeat_events) is not None:
                entries = np.repeat(entries, histories.counts)
                indptr = np.append(0, histories.counts.cumsum())[indptr]
                times, types, is_target = times[entries], types[entries], is_target[entries]
                is_repeated = histories.counts[entries] > 1
                times[is_repeated] -= repeats["lag"]
                types[is_repeated], is_target[is_repeated] = 1 + repeats["type"], repeats["is_target"]
        events = cls(indptr, entries, histories.items[entries], times, types, is_target)
        events = events._permute_events(argsort_rows(times - times.min(initial=0), indptr))
        hashes = (events.items.astype(np.int64) * HASH_MULTIPLIER % 2**32) << 16 | events.types
        return events._permute_events(argsort_rows(hashes, events.basket_indptr))

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.indptr)

    @cached_property
    def is_first(self) -> Array:
        """Whether each event is the first of its row."""
        is_first = np.zeros(len(self.items) + 1, bool)
        is_first[self.indptr] = True
        return is_first[:-1]

    @cached_property
    def gap_buckets(self) -> Array:
        """The bucket of each event's time since the previous one; the last bucket for a row's first event."""
        buckets = bucket_gaps(np.diff(self.times, prepend=0))
        return np.where(self.is_first, GAP_BUCKET_COUNT - 1, buckets).astype(np.int8)

    @cached_property
    def basket_indptr(self) -> Array:
        return np.append(np.flatnonzero(self.gap_buckets), len(self.items))

    def _permute_events(self, order: Array) -> Self:
        arrays = self.entries, self.items, self.times, self.types, self.is_target
        return type(self)(self.indptr, *(values[order] for values in arrays))
