from collections import Counter
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from recmodels.data.histories import DAY
from recmodels.data.k_core import select_k_core
from recmodels.data.log import Log
from recmodels.data.split import SplitSettings, split_log
from recmodels.errors import InputError


def split_events(events, seed=0, **settings):
    parts = split_log(Log.from_frame(events), SplitSettings(**settings), seed)
    return [part.to_frame() for part in (parts.train, parts.validation, parts.test)], parts.facts


def get_pairs(frame):
    return set(frame.select("user_id", "item_id").rows())


@pytest.mark.parametrize("kind", ["time", "per-user", "random"])
def test_split_partitions_events_independently_of_row_order(generate_events, kind):
    events = generate_events()
    parts, _ = split_events(events, kind=kind)
    assert all(map(len, parts))
    assert sorted(pl.concat(parts).cast({"time": pl.Int64}).rows()) == sorted(events.rows())
    assert all(map(pl.DataFrame.equals, parts, split_events(events.reverse(), kind=kind)[0]))


def test_default_split_kind_depends_on_time_column(generate_events):
    assert split_events(generate_events())[1]["kind"] == "time"
    assert split_events(generate_events().drop("time"))[1]["kind"] == "random"
    with pytest.raises(InputError, match="time requires a time column"):
        split_events(generate_events().drop("time"), kind="time")


def test_event_at_cutoff_is_in_earlier_part(generate_events):
    (train, validation, test), facts = split_events(generate_events(), window_days=10)
    first, second = map(datetime.fromisoformat, facts["cuts"])
    assert train["time"].max() == first < validation["time"].min()
    assert validation["time"].max() == second < test["time"].min()
    assert validation["time"].n_unique() == test["time"].n_unique() == 10


def test_window_length_grows_to_reach_window_users(generate_events):
    events = generate_events(10_000, users=1000, days=200)
    small_count, large_count = (
        split_events(events, window_users=target_count)[0][1]["user_id"].n_unique()
        for target_count in (30, 300)
    )
    assert 30 <= small_count < 100
    assert 300 <= large_count < 450


def test_cutoffs_ignore_future_outlier(generate_events):
    events = generate_events(5000)
    outlier = events.head(1).with_columns(pl.col("time") + 9000 * DAY)
    assert split_events(pl.concat([events, outlier]))[1]["cuts"] == split_events(events)[1]["cuts"]


def test_cutoffs_ignore_bot_events(generate_events):
    events = generate_events()
    bot = pl.DataFrame({"user_id": "bot", "item_id": "i1", "time": events["time"].max() - np.arange(20_000)})
    assert split_events(pl.concat([events, bot]))[1]["cuts"] == split_events(events)[1]["cuts"] != []


@pytest.mark.parametrize("shape", [{"count": 1}, {"users": 5}])
def test_small_log_has_no_held_out_parts(generate_events, shape):
    events = generate_events(**shape)
    assert list(map(len, split_events(events)[0])) == [len(events), 0, 0]


def test_per_user_split_trains_on_history_prefix():
    rows = [(f"u{length}", f"i{index}", index) for length in (1, 2, 5, 10) for index in range(length)]
    parts, _ = split_events(pl.DataFrame(rows, ["user_id", "item_id", "time"], orient="row"), kind="per-user")

    def get_times_by_part(user):
        return [part.filter(user_id=user)["time"].to_physical().to_list() for part in parts]

    assert get_times_by_part("u1") == [[0], [], []]
    assert get_times_by_part("u2") == [[0], [], [1]]
    assert get_times_by_part("u5") == [[0, 1, 2], [3], [4]]
    assert get_times_by_part("u10") == [list(range(7)), [7], [8, 9]]


def test_random_split_is_stable_as_log_grows(generate_events):
    initial_events = generate_events()
    extended_events = pl.concat([initial_events, generate_events(8000, users=200, items=90, seed=1)])
    before, after = (
        list(map(get_pairs, split_events(events, kind="random")[0]))
        for events in (initial_events, extended_events)
    )
    assert all(old <= new for old, new in zip(before, after, strict=True))
    # The parts are disjoint, so no repeat of a held-out pair is in train.
    assert sum(map(len, after)) == len(get_pairs(extended_events))
    assert [len(part) / len(get_pairs(extended_events)) for part in after] == pytest.approx(
        [0.792, 0.108, 0.1], abs=0.02
    )
    assert get_pairs(split_events(extended_events, seed=1, kind="random")[0][2]) != after[2]


@pytest.mark.parametrize("kind", ["time", "per-user", "random"])
def test_external_test_set_limits_holdout_to_validation(generate_events, kind):
    log, test = Log.from_frame(generate_events()), Log.from_frame(generate_events(10, seed=1))
    parts = split_log(log, SplitSettings(kind=kind), 0, test)
    assert parts.test.to_frame().equals(test.to_frame())
    assert 0 < len(parts.validation) == len(log) - len(parts.train)


@pytest.mark.parametrize("settings", [{}, {"kind": "time"}, {"window_days": 7}])
@pytest.mark.parametrize(
    ("time", "expected_kind"),
    [(pl.lit(19_000 * DAY), "random"), ((pl.col("time") // DAY % 60 + 1) * 1_000_000, "per-user")],
    ids=["one load time", "day numbers"],
)
def test_time_split_falls_back_on_uninformative_times(generate_events, settings, time, expected_kind):
    parts, facts = split_events(generate_events(1000).with_columns(time=time), **settings)
    assert (facts["kind"], facts["evaluable"], facts["fallback_from"]) == (expected_kind, True, "time")
    assert all(map(len, parts))


def test_split_removes_duplicates_of_external_test_events(generate_events):
    events = generate_events().unique(maintain_order=True)
    parts = split_log(Log.from_frame(events), SplitSettings(), 0, Log.from_frame(events.head(100)))
    remaining = pl.concat([parts.train.to_frame(), parts.validation.to_frame()]).cast({"time": pl.Int64})
    assert sorted(remaining.rows()) == sorted(events.slice(100).rows())


def test_k_core_matches_iterative_pruning(generate_events):
    events = generate_events(count=300)
    pairs, round_count = get_pairs(events), 0
    while True:
        degree = Counter(name for pair in pairs for name in pair)
        removed = {pair for pair in pairs if min(degree[name] for name in pair) < 4}
        if not removed:
            break
        pairs, round_count = pairs - removed, round_count + 1
    assert round_count > 1
    assert get_pairs(select_k_core(Log.from_frame(events), 4).to_frame()) == pairs


def test_train_k_core_ignores_held_out_events(generate_events):
    log, settings = Log.from_frame(generate_events(450)), SplitSettings(window_days=20)
    unfiltered, filtered = (split_log(log, settings, 0, k_core=k_core) for k_core in (1, 3))
    assert filtered.train.to_frame().equals(select_k_core(unfiltered.train, 3).to_frame())
    assert 0 < len(filtered.train) < len(unfiltered.train)
    assert filtered.test.to_frame().equals(unfiltered.test.to_frame())
