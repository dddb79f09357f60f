"""The reference time of a set of events, and the detection of misdated events."""

import numpy as np

from recmodels.data.histories import DAY, Array

OUTLIER_FRACTION, OUTLIER_COUNT = 0.001, 10
"""The number of latest events that may be outliers is the larger of these, capped at 5% of all events."""
MIN_GAP_DAYS = 21
"""The default `max_gap_days`, which exceeds the length of a holiday closure."""
MIN_ACTIVITY = 0.1
"""The number of active days per day of a gap from which activity counts as resumed."""
CLOCK_TOLERANCE_DAYS = 2
"""Tolerance for local times parsed as UTC, and for the delay of a daily export."""


def get_reference_time(times: Array) -> int:
    """Return the maximum of the non-empty `times` (microseconds), excluding isolated late outliers."""
    outlier_count = min(max(OUTLIER_COUNT, int(OUTLIER_FRACTION * len(times))), len(times) // 20)
    latest = np.sort(np.partition(times, -2 * outlier_count - 1)[-2 * outlier_count - 1 :])
    last_inlier = latest[outlier_count]
    tolerance = max(DAY, 4 * (last_inlier - latest[0]))
    return int(latest[latest <= last_inlier + tolerance][-1])


def find_quarantine_start(times: Array, clock_time: int, max_gap_days: float | None = None) -> int | None:
    """Return the start of the first day of misdated events, in microseconds, or None if there are none.

    An event is misdated if it is later than `clock_time`, or follows a long gap after which activity has not
    resumed. Only days after the median of `times` qualify. Without `max_gap_days`, a gap is long if it
    exceeds both `MIN_GAP_DAYS` and twice the longest recent gap.
    """
    days, counts = np.unique(times // DAY, return_counts=True)
    median_index = int(np.searchsorted(counts.cumsum(), len(times) / 2, side="right"))
    today = clock_time // DAY
    end = len(days)
    if days[median_index] <= today:  # otherwise the times are synthetic
        end = int(np.searchsorted(days, today + CLOCK_TOLERANCE_DAYS))
    past_days, gaps = days[:end], np.diff(days[:end])
    for index in np.flatnonzero(gaps > (max_gap_days or MIN_GAP_DAYS)):
        gap, later_days = gaps[index], past_days[index + 1 :]
        is_long = max_gap_days or gap > 2 * gaps[index // 2 : index].max(initial=0)
        has_resumed = np.count_nonzero(later_days <= later_days[0] + gap) >= MIN_ACTIVITY * gap
        is_current = today - CLOCK_TOLERANCE_DAYS <= later_days[-1] <= today + 1
        if index >= median_index and is_long and not has_resumed and not is_current:
            end = int(index) + 1
            break
    return int(days[end]) * DAY if end < len(days) else None
