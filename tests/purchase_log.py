"""Synthetic logs with repeat purchases and with views, whose structure a repeat model should learn."""

from functools import cache

import numpy as np
import polars as pl

from recmodels.data.histories import DAY
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log


def build_log(events):
    """`events` holds (user, item, day) or (user, item, day, event type). Of the types, "buy" is the target."""
    frame = pl.DataFrame(events, ["user_id", "item_id", "day", "event"][: len(events[0])], orient="row")
    if "event" in frame.columns:
        frame = frame.with_columns(target=pl.col("event") == "buy")
    return Log.from_frame(frame.with_columns(time=((19_000 + pl.col("day")) * DAY).cast(pl.Int64)))


@cache
def build_reorder_log():
    """Each user orders weekly: three staples in most orders from week 0, 8 and 16 for 12 weeks, and one other item."""
    rng, events = np.random.default_rng(0), []
    for user in range(150):
        staples, first_day = rng.choice(60, (3, 3), replace=False), int(rng.integers(7))
        for week in range(22):
            is_current = (week >= np.array([0, 8, 16])) & (week < np.array([12, 20, 28]))
            current = staples[is_current].ravel()
            items = [*current[rng.random(len(current)) < 0.8], rng.integers(200)]
            events += [(f"u{user}", f"i{item}", first_day + 7 * week) for item in items]
    return build_log(events)


@cache
def build_funnel_log():
    """Users view random items. They buy most of those that they add to the cart, a few days later."""
    rng, events = np.random.default_rng(0), []
    for user in range(150):
        for item, day in zip(rng.choice(200, 50, replace=False), rng.integers(100, size=50), strict=True):
            events.append((f"u{user}", f"i{item}", int(day), "view"))
            if rng.random() < 0.25:
                events.append((f"u{user}", f"i{item}", int(day), "cart"))
                if rng.random() < 0.8:
                    events.append((f"u{user}", f"i{item}", int(day + rng.integers(1, 15)), "buy"))
    return build_log([event for event in events if event[2] < 100])


def split_last_days(log, day_count):
    """Return the events of `log` before its last `day_count` days, and those in them."""
    is_past = log.events["time"].to_physical() <= log.reference_time - day_count * DAY
    return log.filter_events(is_past), log.filter_events(~is_past)


def build_holdout(log, keep_seen):
    """Return `log` without its last week, and a holdout set of that week."""
    past, future = split_last_days(log, 7)
    return past, HoldoutSet.from_logs(past, future, past.ids, keep_seen)
