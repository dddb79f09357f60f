"""Detection of missing time ranges in the log, allowing for a sliding window. Times are in microseconds."""

import numpy as np
import polars as pl

from recmodels.data.histories import DAY, NO_TIME
from recmodels.data.log import Log
from recmodels.data.settings import DataSettings
from recmodels.gate.live import TIME_MICROSECONDS, LiveRelease
from recmodels.gate.verdict import Check, build_check

HOUR = DAY // 24
MIN_LOST_USERS = 5
"""Minimum number of lost users in a time range that blocks a run. Smaller losses may be due to data erasure."""
MAX_LISTED_RANGES = 3
RECENT_GAP_COUNT = 28


def find_window_start(log: Log, live_log: Log, data: DataSettings) -> int | None:
    """Return the time before which events of `live_log` may be absent from `log`, or None."""
    if log.reference_time is None or live_log.reference_time is None:
        return None
    start_times = _find_export_start(log, live_log), data.resolve_since(log.reference_time)
    return max((start for start in start_times if start is not None), default=None)


def _find_export_start(log: Log, live_log: Log) -> int | None:
    """Return the start of `log` if its files are a sliding window, whose start advances no further than its end."""
    end, live_end = log.reference_time, live_log.reference_time
    if end is None or live_end is None:
        return None
    start, live_start = _compute_start_time(log), _compute_start_time(live_log)
    live_duration = live_end - live_start
    # Load timestamps are replaced in every export, which is not a sliding window.
    if start > live_end and not HOUR <= live_duration <= 2 * (end - start):
        return None
    # An export that is filtered by date advances by full days, even on days without events.
    elapsed_days = (end - 1) // DAY - (live_end - 1) // DAY
    day_count = max(elapsed_days, 1 if live_duration > DAY else 0)
    max_advance = max(end - live_end, day_count * DAY)
    window_start = min(start, live_start + max_advance)
    return window_start if window_start > live_start else None


def check_periods(events: Log, live: LiveRelease, data: DataSettings) -> Check:
    """Block if a period of `live` lost over half its users in `events`; only report a gap among new events."""
    name = "Periods"
    live_end = live.log.reference_time
    if (
        events.reference_time is None
        or live_end is None
        or (duration := live_end - _compute_start_time(live.log)) == 0
    ):
        return build_check(name, "skipped", "the log or the live release has no time range")
    if duration < HOUR and _compute_start_time(events) > live_end:
        return build_check(name, "skipped", "the time column contains load timestamps, not event timestamps")

    period_length = DAY if duration > 2 * DAY else duration // 48 + 1
    window_start = find_window_start(events, live.log, data)
    is_compared = TIME_MICROSECONDS.is_between(NO_TIME if window_start is None else window_start, live_end)
    user_counts = _count_lost_users(events, live.log, is_compared, period_length)
    if ranges := _find_lost_ranges(user_counts, period_length):
        unit = "D" if period_length == DAY else "s"
        description = ", ".join(
            _format_range(first, last, unit) for first, last in ranges[:MAX_LISTED_RANGES]
        )
        if len(ranges) > MAX_LISTED_RANGES:
            description += f" and {len(ranges) - MAX_LISTED_RANGES} more ranges"
        detail = f"over 50% of the live release's users are missing from the log in {description}"
        return build_check(name, "blocked", f"{detail}. Are files missing, or is this a backfill?")
    if gap := _find_new_gap(events, live_end):
        return build_check(name, "reported", f"the log has no events in {gap}: a holiday or a missing export")
    return build_check(
        name, "passed", f"the log contains all {len(user_counts):,} periods of the live release"
    )


def _count_lost_users(events: Log, live_log: Log, is_compared: pl.Expr, period_length: int) -> pl.DataFrame:
    """Return, per `period`, the `users` of `live_log` and the decrease `lost` of that count in `events`."""
    end_time = events.events.select(TIME_MICROSECONDS.max()).item()
    # The remainder of the period in which `events` ends is a separate group.
    keys = {"period": TIME_MICROSECONDS // period_length, "is_after_end": end_time < TIME_MICROSECONDS}

    def count_users(log: Log) -> pl.DataFrame:
        events = log.events.select("user", "time").filter(is_compared).select("user", **keys)
        # Events are sorted by user and time, so a user's events of one period are adjacent.
        is_first = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
        return events.filter(is_first).group_by(*keys).agg(users=pl.len())

    counts = count_users(live_log).join(count_users(events), list(keys), "left").sort(*keys)
    return counts.with_columns(lost=pl.col("users") - pl.col("users_right").fill_null(0).cast(pl.Int64))


def _find_lost_ranges(user_counts: pl.DataFrame, period_length: int) -> list[tuple[int, int]]:
    """Return the start times of the first and last period of each sequence that lost over half its users."""
    is_lost = 2 * pl.col("lost") > pl.col("users")
    ranges = (
        user_counts.with_columns(range_index=is_lost.rle_id())
        .filter(is_lost)
        .group_by("range_index", maintain_order=True)
        .agg(
            first=pl.min("period") * period_length, last=pl.max("period") * period_length, lost=pl.sum("lost")
        )
        .filter(pl.col("lost") >= MIN_LOST_USERS)
    )
    return ranges["first", "last"].rows()


def _compute_start_time(log: Log) -> int:
    """Return the 0.1% quantile of the timestamps in `log`, which is robust to early outliers."""
    return int(np.quantile(log.events["time"].to_physical().to_numpy(), 0.001, method="higher"))


def _find_new_gap(events: Log, live_end: int) -> str | None:
    """Return the longest date range without events after `live_end`, if it exceeds all recent earlier gaps."""
    days = events.events.select((TIME_MICROSECONDS // DAY).unique().sort()).to_series().to_numpy()
    old_gap_count = int(np.count_nonzero(days[1:] <= live_end // DAY))
    old_gaps, new_gaps = np.split(np.diff(days), [old_gap_count])
    if new_gaps.max(initial=0) <= old_gaps[-RECENT_GAP_COUNT:].max(initial=1):
        return None
    index = old_gap_count + new_gaps.argmax()
    return _format_range((days[index] + 1) * DAY, (days[index + 1] - 1) * DAY, "D")


def _format_range(first_time: int, last_time: int, unit: str) -> str:
    times = np.array([first_time, last_time], "datetime64[us]").astype(f"datetime64[{unit}]")
    return " to ".join(dict.fromkeys(map(str, times)))
