"""Checks for data loss since the live release: user-item pairs, columns and feedback."""

import math

import numpy as np
import polars as pl

from recmodels.data.histories import Array
from recmodels.data.log import Log
from recmodels.data.settings import NO_COLUMN, DataSettings
from recmodels.gate.live import TIME_MICROSECONDS, LiveRelease
from recmodels.gate.periods import find_window_start
from recmodels.gate.settings import GateSettings
from recmodels.gate.verdict import Check, build_check

SURVIVAL_RELEASE_COUNT = 28
"""Number of releases over which surviving shares are multiplied."""
TOLERATED_EVENT_COUNT = 10
"""A change of classification that affects at most this many events never blocks."""
CLASSIFICATION_SETTINGS = {"negative_feedback", "min_rating", "returns", "rating", "event", "label", "status"}
CLASSIFICATION_SETTINGS |= {"quantity", "weights", "k_core"}


def check_cumulative_survival(
    name: str, share: float, detail: str, hint: str, live: LiveRelease, settings: GateSettings
) -> Check:
    """Block if the product of `share` and the previous releases' surviving shares is below `min_surviving`.

    A blocked check stores no shares, so a forced release resets the product.
    """
    shares = [*live.get_state(name).get("shares", []), share][-SURVIVAL_RELEASE_COUNT:]
    cumulative_share = math.prod(shares)
    if cumulative_share < share - 0.001:
        detail += f" ({cumulative_share:.1%} over the last {len(shares)} releases)"
    if cumulative_share < settings.min_surviving:
        return build_check(
            name, "blocked", f"{detail}, below gate.min_surviving = {settings.min_surviving:g}. {hint}"
        )
    return build_check(name, "passed" if share > 0.99 else "reported", detail, shares=shares)


def check_surviving_pairs(
    events: Log, live: LiveRelease, data: DataSettings, settings: GateSettings
) -> Check:
    """Check the share of the live release's user-item pairs that also occur in `events`."""
    name = "Surviving pairs"
    live_events, scope = live.log.events, ""
    if (window_start := find_window_start(events, live.log, data)) is not None:
        live_events = live_events.filter(window_start <= TIME_MICROSECONDS)
        scope = " within the sliding window"
    pairs = _encode_distinct_pairs(live_events)
    if not len(pairs):
        return build_check(name, "skipped", "the sliding window starts after the live release's last event")
    current_pairs = _encode_distinct_pairs(events.reindex_events(live.log.ids))
    share = len(np.intersect1d(pairs, current_pairs, assume_unique=True)) / len(pairs)
    detail = f"the log contains {share:.1%} of the live release's {len(pairs):,} user-item pairs{scope}"
    hint = "Check for missing files or changed ids."
    return check_cumulative_survival(name, share, detail, hint, live, settings)


def check_columns(
    events: Log, new_events: Log, live: LiveRelease, data: DataSettings, settings: GateSettings
) -> Check:
    """Block if a column of the live release is missing from `events` or mostly null in `new_events`.

    Columns that `data` sets to "none" are ignored.
    """
    name = "Columns"
    live_events = live.log.events
    for column in ("time", "rating", "quantity"):
        if column not in live_events.columns or getattr(data, column) == NO_COLUMN:
            continue
        expected_count = len(new_events) * live_events[column].count() / len(live_events)
        if column not in events.events.columns:
            scope = "the log"
        elif new_events.events[column].count() + 1 < settings.collapse * expected_count:
            scope = f"most of the {len(new_events):,} new events"
        else:
            continue
        detail = f"the live release's {column} column is missing from {scope}"
        hint = f"Set data.{column} to the new column name, or to none to disable the column."
        return build_check(name, "blocked", f"{detail}. {hint}")
    return build_check(name, "passed", "the log has every column of the live release")


def check_feedback(
    log: Log, events: Log, live: LiveRelease | None, data: DataSettings, settings: GateSettings
) -> Check:
    """Block if more than `max_drop` of the positives became negative feedback or returns, or the reverse.

    Applies only if the `CLASSIFICATION_SETTINGS` in `data` equal those of `live`.
    """
    name = "Feedback"
    share = len(log) / len(events)
    classification_settings = data.model_dump(mode="json", include=CLASSIFICATION_SETTINGS)
    state = {"rule": classification_settings, "share": share}
    detail = f"{share:.1%} of the events are positives"
    if live and (live_state := live.get_state(name)).get("rule") == classification_settings:
        min_ratio = 1 - settings.max_drop
        is_share_low = share < min_ratio * live_state["share"]
        is_count_low = len(log) + TOLERATED_EVENT_COUNT < min_ratio * len(live.log)
        if is_share_low and is_count_low:
            detail += f", compared with {live_state['share']:.1%} in the live release"
            return build_check(name, "blocked", f"{detail}. Check for changed ratings or labels.", **state)
        pair_count = _count_reclassified_pairs(log, live.log, find_window_start(events, live.log, data))
        if pair_count > max(TOLERATED_EVENT_COUNT, settings.max_drop * len(live.log.exclusions)):
            detail = f"{pair_count:,} user-item pairs changed from negative feedback or cancelled to positive"
            return build_check(name, "blocked", f"{detail}. Check for a renamed column.", **state)
    return build_check(name, "passed", detail, **state)


def _encode_distinct_pairs(events: pl.DataFrame) -> Array:
    """Return an integer for each distinct (user, item) in `events`. It is negative if an index is `UNKNOWN`."""
    keys = np.sort(events["user"].to_numpy().astype(np.int64) << 32 | events["item"].to_numpy())
    return keys[np.diff(keys, prepend=keys[:1] - 1) != 0]


def _count_reclassified_pairs(log: Log, live_log: Log, window_start: int | None) -> int:
    """Count the user-item pairs that are exclusions in `live_log` and positives in `log`."""
    key_columns = ["user_id", "item_id"]
    removed_exclusions = live_log.exclusions.join(log.exclusions, key_columns, "anti")
    if removed_exclusions.is_empty():
        return 0
    user_ids = removed_exclusions["user_id"].unique().sort()
    positives = log.select_users(user_ids).to_frame()
    if window_start is not None:
        # An exclusion also ends when its event leaves the window, so count only old events that became positives.
        positives = positives.filter(live_log.reference_time >= TIME_MICROSECONDS)
        positives = positives.join(live_log.select_users(user_ids).to_frame(), [*key_columns, "time"], "anti")
    return len(removed_exclusions.join(positives, key_columns, "semi"))
