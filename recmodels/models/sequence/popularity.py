"""The popularity of items over time, which `sasrec` adds to its scores instead of learning it."""

import numpy as np

from recmodels.data.histories import Array
from recmodels.models.sequence.events import EventSequences

MAX_PERIODS, MAX_CELLS = 64, 2**24
KERNEL_POWER, PSEUDO_COUNT = 1.5, 0.3


def count_by_period(events: EventSequences, item_count: int, is_forecast: bool) -> tuple[Array, Array]:
    """Each event's period, and the smoothed event counts; shape (periods, items).

    Periods hold equal numbers of events, so they follow the pace of the log. A period d away has the weight
    (1 + d)^-`KERNEL_POWER`. Unless `is_forecast`, there is one period.
    """
    period_count = max(1, min(MAX_PERIODS, MAX_CELLS // item_count)) if is_forecast else 1
    bounds = np.unique(np.quantile(events.times, np.arange(1, period_count) / period_count, method="lower"))
    bounds = bounds[bounds < events.times.max()]
    periods, indices = np.searchsorted(bounds, events.times), np.arange(len(bounds) + 1)
    counts = np.bincount(periods * item_count + events.items, minlength=len(indices) * item_count)
    kernel = (1 + abs(indices[:, None] - indices)) ** -KERNEL_POWER
    smoothed = kernel.astype(np.float32) @ counts.reshape(-1, item_count).astype(np.float32)
    return periods.astype(np.int8), smoothed + PSEUDO_COUNT
