"""Tests of the gate's data checks, on a synthetic log and on the UCI Online Retail log."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from recmodels.data.classification import classify_log
from recmodels.data.demo import END, generate_shop
from recmodels.data.feedback import select_positives
from recmodels.data.log import Log
from recmodels.data.settings import DataSettings
from recmodels.gate import (
    GateSettings,
    LiveRelease,
    check_data,
    format_live_performance,
    measure_live_performance,
)
from recmodels.scenarios.settings import ListSettings
from recmodels.sources.ingest import read_log

TIME, USER, ITEM = pl.col("time"), pl.col("user_id"), pl.col("item_id")
DAY = timedelta(days=1)
RELEASE_TIME = END - 2 * DAY
SURVIVAL, USERS, ITEMS, LISTS = "Surviving pairs", "Known users", "Known items", "Live lists on new events"
PERIODS, COLUMNS, FEEDBACK = "Periods", "Columns", "Feedback"
KEEP_SEEN = ListSettings(keep_seen=True)


def build_release(events, recall=None):
    """Build a release that lists the 20 most popular items of `events` for every user."""
    top_items = events["item_id"].value_counts().sort("count", "item_id").tail(20).with_row_index("rank", 1)
    lists = events.select(USER.unique()).join(top_items, how="cross")
    return LiveRelease(Log.from_frame(events), lists, 20, KEEP_SEEN, recall)


def run_checks(live, *frames, **data):
    data = DataSettings(**data)
    events = classify_log(Log.from_frame(pl.concat(frames, how="diagonal")), data)[0]
    return check_data(select_positives(events), events, live, data, GateSettings())


def get_outcomes(live, *frames, **data):
    return {check["name"]: check["outcome"] for check in run_checks(live, *frames, **data)}


def get_blocked_checks(live, *frames, **data):
    return {name for name, outcome in get_outcomes(live, *frames, **data).items() if outcome == "blocked"}


def build_next_release(live, events):
    """Build the successor of `live` from `events`, including the state of its checks."""
    log = select_positives(classify_log(Log.from_frame(events), DataSettings())[0])
    return replace(build_release(events), log=log, checks=run_checks(live, events))


def swap_id_columns(events):
    return events.with_columns(user_id=ITEM, item_id=USER)


def permute_item_ids(events):
    items = events["item_id"].unique().sort()
    return events.with_columns(ITEM.replace(items, items.shuffle(seed=0)))


@pytest.fixture(scope="module")
def events():
    return generate_shop(users=1500, items=400, events=30_000, days=40)[0]


@pytest.fixture(scope="module")
def old_events(events):
    return events.filter(TIME < RELEASE_TIME)


@pytest.fixture(scope="module")
def new_events(events):
    return events.filter(TIME.is_between(RELEASE_TIME, RELEASE_TIME + DAY))


@pytest.fixture(scope="module")
def live(old_events):
    return build_release(old_events, recall=0.3)


def test_data_checks_pass_on_valid_new_day(live, old_events, new_events):
    assert get_outcomes(live, old_events, new_events) == dict.fromkeys(
        (SURVIVAL, PERIODS, COLUMNS, FEEDBACK, USERS, ITEMS, LISTS), "passed"
    )


def test_data_checks_are_skipped_without_live_release_or_new_events(live, old_events):
    assert get_outcomes(None, old_events) == {"Data": "skipped", FEEDBACK: "passed"}
    assert get_outcomes(live, old_events) == dict.fromkeys(
        (SURVIVAL, PERIODS, COLUMNS, FEEDBACK), "passed"
    ) | {"Newest events": "skipped"}


def test_data_checks_accept_low_traffic_gaps_and_new_user_spikes(live, old_events, new_events):
    assert not get_blocked_checks(live, old_events, new_events.head(3))
    assert not get_blocked_checks(live, old_events, new_events.head(10).with_columns(USER + " new"))
    assert not get_blocked_checks(live, old_events, new_events.with_columns(TIME + 14 * DAY))
    new_user_events = [new_events.with_columns(USER + f" {index}") for index in range(20)]
    assert not get_blocked_checks(live, old_events, new_events, *new_user_events)


def test_window_start_may_advance_as_far_as_window_end(old_events, new_events):
    live = build_release(old_events.filter(TIME >= RELEASE_TIME - 2 * DAY))
    assert not get_blocked_checks(live, old_events.filter(TIME >= RELEASE_TIME - DAY), new_events)
    assert not get_blocked_checks(live, old_events.filter(TIME >= RELEASE_TIME - DAY), new_events.head(3))
    assert get_blocked_checks(live, new_events) == {SURVIVAL, PERIODS}


@pytest.mark.parametrize("is_lost", [TIME.dt.day() % 2 == 0, TIME < END - 20 * DAY, TIME > END - 20 * DAY])
def test_data_checks_block_when_half_of_days_are_missing(live, old_events, new_events, is_lost):
    assert get_blocked_checks(live, old_events.remove(is_lost), new_events) == {SURVIVAL, PERIODS}


@pytest.mark.parametrize(("first_day", "day_count"), [(-15, 7), (-40, 7), (-20, 1), (-3, 1)])
def test_periods_check_blocks_missing_period(live, old_events, new_events, first_day, day_count):
    is_lost = TIME.is_between(END + first_day * DAY, END + (first_day + day_count) * DAY, "left")
    assert PERIODS in get_blocked_checks(live, old_events.remove(is_lost), new_events)


@pytest.mark.parametrize("hours", [24 * 5, 3])
def test_periods_check_blocks_backfill(live, old_events, hours):
    assert get_blocked_checks(live, old_events.filter(RELEASE_TIME - timedelta(hours=hours) > TIME)) == {
        PERIODS
    }


def test_periods_check_reports_new_gap(live, old_events, new_events):
    assert get_outcomes(live, old_events, new_events.with_columns(TIME + 5 * DAY))[PERIODS] == "reported"


def test_window_start_may_advance_one_day_without_new_events(live, old_events):
    assert not get_blocked_checks(live, old_events.filter(TIME >= END - 39 * DAY))


def test_data_checks_ignore_events_before_since_setting(live, old_events, new_events):
    since = END - 35 * DAY
    assert not get_blocked_checks(live, old_events.filter(since <= TIME), new_events, since=since)


def test_relative_window_never_blocks_valid_nights(events):
    live = build_release(events.filter(TIME < END - 12 * DAY))
    for days_before_end in (11, 10, 9, 4, 3):
        past = events.filter(END - days_before_end * DAY > TIME)
        window = past.filter(TIME.max() - 7 * DAY <= TIME)
        assert not get_blocked_checks(live, window, since="-1w")
        live = replace(build_release(window), checks=run_checks(live, window, since="-1w"))
    assert PERIODS in get_blocked_checks(
        live, window.remove(TIME.is_between(END - 7 * DAY, END - 5 * DAY)), since="-1w"
    )


def test_feedback_that_leaves_the_window_is_not_reclassified(live, old_events):
    recent = old_events.filter(TIME >= END - 10 * DAY).with_columns(rating=5.0)
    dislikes = recent.head(100).with_columns(time=END - 20 * DAY, rating=1.0)
    assert FEEDBACK not in get_blocked_checks(
        build_next_release(live, pl.concat([recent, dislikes])), recent, since="-9d"
    )


def test_data_checks_accept_erased_user(live, old_events, new_events):
    assert not get_blocked_checks(
        live, old_events.remove(old_events["user_id"].mode().min() == USER), new_events
    )


def test_survival_check_accumulates_losses_across_releases(live, old_events):
    outcomes = []
    for seed in range(3):
        old_events = old_events.sample(fraction=0.86, seed=seed)
        outcomes.append(get_outcomes(live, old_events)[SURVIVAL])
        live = build_next_release(live, old_events)
    assert outcomes == ["reported", "reported", "blocked"]
    assert get_outcomes(live, old_events)[SURVIVAL] == "passed"  # after a forced release


def test_load_timestamps_are_not_treated_as_sliding_window(live, old_events):
    first, second = (old_events.with_columns(time=pl.lit(END + days * DAY)) for days in (0, 1))
    assert not get_blocked_checks(build_release(first), second)
    assert SURVIVAL in get_blocked_checks(build_release(first), second.head(len(old_events) // 10))
    assert PERIODS in get_blocked_checks(live, second)


def test_columns_check_blocks_missing_column_unless_disabled(live, old_events, new_events):
    assert COLUMNS in get_blocked_checks(live, old_events.drop("time"), new_events.drop("time"))
    assert not get_blocked_checks(live, old_events.drop("time"), new_events.drop("time"), time="none")
    rated_events = old_events.with_columns(rating=5.0)
    assert get_blocked_checks(build_release(rated_events), rated_events, new_events) == {COLUMNS}


def test_feedback_check_blocks_reclassification_under_same_settings(live, old_events):
    rated_events = old_events.with_columns(
        rating=np.random.default_rng(0).choice([1.0, 3, 3, 5], len(old_events))
    )
    assert not get_blocked_checks(
        live, rated_events
    )  # like a format 1 release, which treats every row as a positive
    live = build_next_release(None, rated_events)
    assert not get_blocked_checks(live, rated_events, min_rating=4)
    assert get_blocked_checks(live, rated_events.with_columns(pl.col("rating").replace(3, 2))) == {FEEDBACK}
    assert get_blocked_checks(live, rated_events.with_columns(rating=5.0)) == {FEEDBACK}


def test_survival_check_ignores_timestamp_outlier(live, old_events):
    outlier = old_events.tail(1).with_columns(time=datetime(2099, 1, 1, tzinfo=UTC))
    assert SURVIVAL in get_blocked_checks(live, old_events.filter(TIME > END - 20 * DAY), outlier)


def test_data_checks_block_changed_ids(live, old_events, new_events):
    assert SURVIVAL in get_blocked_checks(live, permute_item_ids(pl.concat([old_events, new_events])))
    assert get_blocked_checks(live, old_events, swap_id_columns(new_events)) == {USERS, ITEMS}
    assert get_blocked_checks(live, old_events, new_events.with_columns(USER + "x")) == {USERS}
    assert get_blocked_checks(live, old_events, new_events.with_columns(ITEM + "x")) == {ITEMS}


def test_known_ids_check_blocks_invalid_day_before_valid_days(live, events, old_events, new_events):
    assert get_blocked_checks(
        live, old_events, swap_id_columns(new_events), events.filter(TIME > RELEASE_TIME + DAY)
    ) == {USERS, ITEMS}


def test_live_lists_check_blocks_only_significant_recall_decrease(live, old_events, new_events):
    # Each user's list has one distinct item. In `mismatches`, each user's event is on another user's item.
    users, items = live.log.ids.users, live.log.ids.items
    lists = pl.DataFrame({"user_id": users[:400], "item_id": items, "rank": 1})
    live, matches = replace(live, lists=lists), lists.drop("rank").with_columns(time=RELEASE_TIME)
    mismatches = matches.with_columns(ITEM.reverse())
    assert get_outcomes(live, old_events, matches)[LISTS] == "passed"
    assert get_blocked_checks(live, old_events, mismatches) == {LISTS}
    assert get_outcomes(live, old_events, matches.head(3))[LISTS] == "passed"
    assert get_outcomes(live, old_events, mismatches.head(10))[LISTS] == "reported"
    next_live = replace(live, checks=run_checks(live, old_events, mismatches.head(10)))
    assert get_outcomes(next_live, old_events, mismatches.tail(10))[LISTS] == "blocked"
    assert get_outcomes(live, old_events, mismatches.with_columns(TIME + 30 * DAY))[LISTS] == "skipped"


def test_data_checks_support_log_without_timestamps(old_events, new_events):
    old_events, new_events = old_events.drop("time"), new_events.drop("time")
    live = build_release(old_events)
    assert not get_blocked_checks(live, old_events, new_events)
    assert get_blocked_checks(live, old_events.head(len(old_events) // 3)) == {SURVIVAL}
    assert get_blocked_checks(live, old_events, swap_id_columns(new_events)) == {ITEMS}


def test_known_items_check_is_skipped_for_single_event_release(old_events, new_events):
    assert get_outcomes(build_release(old_events.tail(1)), old_events.tail(1), new_events)[ITEMS] == "skipped"


def test_live_performance_counts_only_new_events():
    def build_events(day, *pairs):
        rows = [(*pair, datetime(2024, 1, day)) for pair in pairs]
        return pl.DataFrame(rows, ["user_id", "item_id", "time"], orient="row")

    old_events = build_events(5, "pa", "qb", "qc")
    lists = pl.DataFrame({"user_id": list("ppq"), "item_id": list("bca"), "rank": [1, 2, 1]})
    live, backfill = LiveRelease(Log.from_frame(old_events), lists, 2, recall=0.5), build_events(1, "qa")
    log = Log.from_frame(pl.concat([old_events, backfill, build_events(6, "pb", "pz", "qz", "ra")]))
    performance = measure_live_performance(live, log)
    assert (performance["events"], performance["users"], performance["recall"]["mean"]) == (4, 2, 0.25)
    assert format_live_performance(performance).endswith("expected 0.5000), NDCG 0.3066, hit rate 50.0%")
    performance = measure_live_performance(live, live.log)
    assert format_live_performance(performance) == "no events have arrived since publication"


def test_data_checks_block_only_corrupted_online_retail_logs(datasets):
    directory = datasets / "raw/online-retail/by-day"
    events = (
        read_log([directory / "2010-12-*", directory / "2011-01-04*"])
        .to_frame()
        .remove(pl.col("kind").is_not_null())
    )
    day = TIME.dt.date()
    days = events.select(day.unique().sort()).to_series()
    for day_index in range(1, len(days)):
        old_events, new_events = events.filter(day < days[day_index]), events.filter(day == days[day_index])
        live = build_release(old_events)
        assert not get_blocked_checks(live, old_events, new_events)
        assert get_blocked_checks(live, old_events, swap_id_columns(new_events)) & {USERS, ITEMS}
    assert SURVIVAL in get_blocked_checks(live, old_events.filter(day.is_in(days[::2].implode())), new_events)
    assert SURVIVAL in get_blocked_checks(live, permute_item_ids(pl.concat([old_events, new_events])))
