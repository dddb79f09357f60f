"""Checks that the event log is a continuation of the live release's log."""

import math

import numpy as np
import polars as pl
import scipy

from recmodels.data.histories import DAY, UNKNOWN, Array
from recmodels.data.log import Log, find_indices
from recmodels.data.sessions import is_session
from recmodels.data.settings import DataSettings
from recmodels.evaluation.significance import compute_proportion_upper_bound
from recmodels.gate.live import TIME_MICROSECONDS, LiveRelease
from recmodels.gate.losses import check_columns, check_feedback, check_surviving_pairs
from recmodels.gate.periods import check_periods
from recmodels.gate.quality import EVALUATION
from recmodels.gate.sessions import apply_logins, remove_backfilled_sessions
from recmodels.gate.settings import GateSettings
from recmodels.gate.verdict import Check, build_check

RECENT_PERIOD_COUNT = 28
USERS_PER_PERIOD = 30
MAX_PERIOD_DAYS = 7
EVALUATED_PERIOD_COUNT = 3
"""Number of periods after a release on which its lists are evaluated. Recall decays afterwards on valid data too."""
LIVE_LISTS = "Live lists on new events"


def check_data(
    log: Log, events: Log, live: LiveRelease | None, data: DataSettings, settings: GateSettings
) -> list[Check]:
    """Run the checks that need no model. `log` contains the positives of the classified `events`."""
    feedback_check = check_feedback(log, events, live, data, settings)
    if live is None:
        return [build_check("Data", "skipped", "there is no live release to compare with"), feedback_check]
    live = apply_logins(live, events)
    new_events = remove_backfilled_sessions(live.select_new_events(log), live)
    checks = [
        check_surviving_pairs(events, live, data, settings),
        check_periods(events, live, data),
        check_columns(events, new_events, live, data, settings),
        feedback_check,
    ]
    if not len(new_events):
        return [*checks, build_check("Newest events", "skipped", "the log has no new events")]
    period_length = _compute_period_length(live.log) if log.has_time and live.log.has_time else None
    for column in ("user", "item"):
        checks.append(check_known_ids(column, new_events, live.log, period_length, settings))
    if log.event_types and live.log.event_types:
        checks.append(check_target_share(new_events, live.log, settings))
    return [*checks, check_live_lists(new_events, live, period_length, settings)]


def check_target_share(new_events: Log, live_log: Log, settings: GateSettings) -> Check:
    """Block if the share of targets in `new_events` is significantly below `collapse` times that in `live_log`."""
    name, target_count = "Target events", int(new_events.is_target.sum())
    live_share = int(live_log.is_target.sum()) / len(live_log)
    detail = f"{target_count:,} of {len(new_events):,} new events are targets, compared with {live_share:.1%}"
    if (
        compute_proportion_upper_bound(target_count, len(new_events), settings.confidence)
        < settings.collapse * live_share
    ):
        return build_check(name, "blocked", f"{detail}. Check for a renamed event type or a missing export.")
    return build_check(name, "passed", detail)


def check_known_ids(
    column: str, new_events: Log, live_log: Log, period_length: int | None, settings: GateSettings
) -> Check:
    """Block if both the count and the share of known ids in a new period are below `collapse` times their median.

    `column` is "user" or "item". Low traffic reduces only the count, and a spike of new ids only the share.
    """
    name = f"Known {column}s"
    period = TIME_MICROSECONDS // period_length if period_length else pl.lit(0, pl.Int64)
    live_events = live_log.events.select(id=column, period=period)
    if column == "item" and live_events["period"].n_unique() < 2:
        # Two random halves estimate the recurrence of items, but not that of users.
        live_events = live_events.with_columns(period=(live_log.hash_pairs(0) % 2).astype(np.int64))
    recent_indices = live_events["period"].unique().sort().slice(1).tail(RECENT_PERIOD_COUNT)
    if recent_indices.is_empty():
        detail = f"the live release has fewer than 2 periods, so the share of known {column}s has no baseline"
        return build_check(name, "skipped", detail)
    live_ids, new_ids = (getattr(log.ids, f"{column}s") for log in (live_log, new_events))
    is_recent = live_events["period"] >= recent_indices[0]
    is_earlier_id = np.bincount(live_events["id"].filter(~is_recent).to_numpy(), minlength=len(live_ids)) > 0
    recent_periods = _count_known_ids(live_events.filter(is_recent), is_earlier_id, live_ids)
    median_share, median_count = recent_periods.select(pl.col("share", "known").median()).row(0)
    comparison = f"compared with a median of {median_share:.0%}"

    is_in_release = find_indices(new_ids, live_ids) != UNKNOWN
    new_periods = _count_known_ids(new_events.events.select(id=column, period=period), is_in_release, new_ids)
    for period_index, known_count, total_count, share in new_periods.iter_rows():
        if known_count >= settings.collapse * median_count:
            continue
        share_upper_bound = compute_proportion_upper_bound(known_count, total_count, settings.confidence)
        if share_upper_bound < settings.collapse * median_share:
            start = (
                f" from {np.datetime64(period_index * period_length // DAY, 'D')}" if period_length else ""
            )
            detail = f"{share:.0%} of the {total_count:,} {column} ids in the new events{start} are known"
            hint = "Check for swapped columns or changed ids."
            return build_check(name, "blocked", f"{detail}, {comparison}. {hint}")
    share = new_periods.select(pl.sum("known") / pl.sum("total")).item()
    detail = f"{share:.0%} of the {column} ids in the new events are known"
    return build_check(name, "passed", f"{detail}, {comparison}")


def check_live_lists(
    new_events: Log, live: LiveRelease, period_length: int | None, settings: GateSettings
) -> Check:
    """Block if the live lists' recall on `new_events` is below `collapse` times the expected recall.

    A decrease that is not significant is reported, and its users are added to the next run's sample.
    """
    start_time, expected_recall = live.log.reference_time, live.recall
    if not expected_recall or period_length is None or start_time is None:
        return build_check(LIVE_LISTS, "skipped", "the live release was not evaluated on a time split")
    if live.filters.frequency_cap:
        return build_check(
            LIVE_LISTS, "skipped", "the expected recall is that of lists without a frequency cap"
        )
    end_time = start_time + EVALUATED_PERIOD_COUNT * period_length
    is_in_window = new_events.events.select(TIME_MICROSECONDS.is_between(start_time, end_time)).to_series()
    # Targets that are in no list would count the release's filters as misses.
    items = pl.Series(find_indices(live.lists["item_id"], live.log.ids.items)).unique()
    listed_ids = live.log.ids.items.gather(items.filter(items != UNKNOWN)).implode()
    is_listed = new_events.ids.items.is_in(listed_ids).gather(new_events.events["item"])
    recalls = live.compute_list_metrics(new_events.filter_events(is_in_window & is_listed)).get(
        "recall", np.empty(0)
    )
    state = live.get_state(LIVE_LISTS)
    if not len(recalls):
        detail = f"no known user has a target among the listed items in the first {EVALUATED_PERIOD_COUNT} new periods"
        return build_check(LIVE_LISTS, "skipped", detail, **state)

    recall_sum = state.get("total", 0) + float(recalls.sum())
    user_count = state.get("users", 0) + len(recalls)
    recall = recall_sum / user_count
    detail = f"recall@{live.k} is {recall:.4f} on {user_count:,} users, expected {expected_recall:.4f}"
    if recall >= settings.collapse * expected_recall:
        return build_check(LIVE_LISTS, "passed", detail)
    # The z-test uses the variance from evaluation, because a sample without hits has zero variance.
    variance = live.get_state(EVALUATION).get("recall_variance", expected_recall * (1 - expected_recall))
    margin = scipy.special.ndtri((1 + settings.confidence) / 2) * math.sqrt(variance / user_count)
    if recall + margin < expected_recall:
        return build_check(LIVE_LISTS, "blocked", f"{detail}. Check for reassigned user or item ids.")
    detail += "; the difference is not yet significant"
    return build_check(LIVE_LISTS, "reported", detail, total=recall_sum, users=user_count)


def _compute_period_length(log: Log) -> int:
    """Return the time, in microseconds and rounded up to days, in which `log` has `USERS_PER_PERIOD` users."""
    days = log.events.select("user", day=TIME_MICROSECONDS // DAY)
    first_day = days["day"].unique().top_k(RECENT_PERIOD_COUNT).min()
    daily_users = days.filter(pl.col("day") >= first_day).group_by("day").agg(pl.col("user").n_unique())
    median_user_count = daily_users.select(pl.median("user")).item()
    return DAY * min(math.ceil(USERS_PER_PERIOD / median_user_count), MAX_PERIOD_DAYS)


def _count_known_ids(events: pl.DataFrame, is_known_id: Array, all_ids: pl.Series) -> pl.DataFrame:
    """Count the distinct ids of `events` per period; the columns are `period`, `known`, `total` and `share`.

    An id is known if `is_known_id` is set at its index, or if it occurs in an earlier period. A session among
    `all_ids` never is, since it recurs only where it happens to span the end of a period or an export.
    """
    ids = events.unique()
    is_repeated = pl.col("period") > pl.col("period").min().over("id")
    is_known = (is_repeated | pl.Series(is_known_id).gather(ids["id"])) & ~is_session(all_ids).gather(
        ids["id"]
    )
    counts = ids.with_columns(known=is_known).group_by("period").agg(pl.col("known").sum(), total=pl.len())
    return counts.with_columns(share=pl.col("known") / pl.col("total")).sort("period")
