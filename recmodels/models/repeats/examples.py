"""The repeat model's training data: histories at past cut-off times, labelled by the events that followed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recmodels.data.histories import DAY, Array, Arrays, Histories
from recmodels.models.repeats.events import PairEvents, PairSummary
from recmodels.models.repeats.features import build_features, compute_statistics
from recmodels.models.repeats.neighbours import find_neighbours

MIN_CUTOFF_COUNT, MAX_CUTOFF_COUNT = 3, 8
EVENT_BUDGET = 2_000_000
"""The number of cut-offs is this over the number of events, within the bounds above."""
CUTOFFS_PER_NEIGHBOUR_SEARCH = 4
"""The search is the costliest step, so later cut-offs reuse its result."""
EXAMPLE_BUDGET = 300_000
"""The approximate maximum number of events behind the examples of all cut-offs."""


class Examples(NamedTuple):
    """History entries of users with a target event after a cut-off. All arrays have shape (examples,)."""

    features: Arrays
    labels: Array
    weights: Array
    new_target_count: float
    """The mean number of those users' targets that were not in their history."""


def sample_rows(histories: Histories, rows: Array, max_events: float, seed: int) -> Array:
    """Return a sorted random subset of `rows` that ends with the row at which it reaches `max_events` events."""
    rows = np.random.default_rng(seed).permutation(rows)
    event_counts = np.diff(np.append(0, histories.counts.cumsum())[histories.indptr])[rows]
    return np.sort(rows[event_counts.cumsum() - event_counts < max_events])


def build_examples(events: PairEvents, horizon_days: float, seed: int) -> Iterator[Examples]:
    """Yield the examples of each cut-off. Their features use no event after it."""
    histories = events.histories
    windows = list_windows(events.ages, horizon_days)
    for index, (start_age, stop_age) in enumerate(reversed(windows)):
        past = events.rewind(start_age)
        if index % CUTOFFS_PER_NEIGHBOUR_SEARCH == 0:
            neighbours = find_neighbours(PairSummary(past))
        future = events.select(events.is_target & (events.ages < start_age) & (events.ages >= stop_age))
        is_active = np.bincount(future.rows, minlength=len(histories)) > 0
        is_active &= np.bincount(past.rows, minlength=len(histories)) > 0
        rows = sample_rows(histories, np.flatnonzero(is_active), EXAMPLE_BUDGET / len(windows), seed + index)
        if not len(rows):
            continue
        sample = PairEvents.from_histories(histories.take(rows), events.unit_days).rewind(start_age)
        is_known = sample.sum_by_entry() > 0
        features = build_features(sample, compute_statistics(past) | neighbours)
        labels = future.sum_by_entry()[np.isin(histories.rows, rows, kind="table")] > 0
        example_rows = sample.histories.rows[is_known]
        yield Examples(
            {key: values[is_known] for key, values in features.items()},
            labels[is_known],
            # Metrics are means over users, so the longest histories must not dominate.
            np.bincount(example_rows)[example_rows] ** -0.5,
            labels[~is_known].sum() / len(rows),
        )


def list_windows(ages: Array, horizon_days: float) -> list[tuple[int, int]]:
    """Return the age of each cut-off and of the end of its window of labels. In a short log, windows overlap.

    A cut-off is moved back to the last event before it, as the reference time is that of the last event.
    """
    span = np.quantile(ages, 0.99) if len(ages) else 0
    if not span:
        return []
    length = min(horizon_days * DAY, span / 4)
    cutoff_count = int(np.clip(EVENT_BUDGET // max(len(ages), 1), MIN_CUTOFF_COUNT, MAX_CUTOFF_COUNT))
    step = min(length, (0.8 * span - length) / (cutoff_count - 1))
    stop_ages = [int(index * step) for index in range(cutoff_count)]
    windows = {int(ages[ages >= stop_age + length].min()): stop_age for stop_age in stop_ages}
    return list(windows.items())
