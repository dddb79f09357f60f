"""Target events and baskets, from a source file to histories, holdout sets and splits."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from recmodels.data.feedback import select_positives
from recmodels.data.histories import DAY, NO_TIME
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.data.settings import DataSettings
from recmodels.data.split import SplitSettings, split_log
from recmodels.errors import InputError
from recmodels.serving.fold_in import build_histories, parse_history
from recmodels.sources.ingest import read_log
from recmodels.sources.reading.event_types import MAX_EVENT_TYPES

EVENT_TYPES = ("buy", "cart", "view")


@pytest.fixture
def read_rows(tmp_path):
    """Return a function that ingests `rows`: space-separated CSV lines whose `time` is a day of January."""

    def read_rows(rows, header="user,item,time,event", **settings):
        cells = [row.split(",") for row in rows.split()]
        lines = [",".join([user, item, f"2024-01-{day:0>2}", *rest]) for user, item, day, *rest in cells]
        (tmp_path / "log.csv").write_text("\n".join([header, *lines, ""]))
        return read_log([tmp_path / "log.csv"], DataSettings.parse(settings))

    return read_rows


def generate_frame(seed=0, size=3000):
    """Return events in baskets that span up to three days."""
    rng = np.random.default_rng(seed)
    days = rng.integers(0, 60, size)
    frame = pl.DataFrame(
        {
            "user_id": rng.integers(0, 40, size).astype(str),
            "item_id": rng.integers(0, 30, size).astype(str),
            "time": (19_000 + days) * DAY + rng.integers(0, 2, size) * 1_000_000,
            "event": rng.choice(EVENT_TYPES, size),
            "basket": days // 3,
        }
    )
    return frame.with_columns(target=pl.col("event") == "buy")


def list_pairs(log):
    return sorted(log.to_frame().select(pl.col("user_id") + pl.col("item_id")).to_series())


def test_event_column_is_not_stored_without_target_events(read_rows):
    log = read_rows("u,a,1,view u,a,1,buy")
    assert log.events.columns == ["user", "item", "time"]
    assert (len(log), log.event_types, log.to_histories().target_counts) == (1, (), None)
    assert log.select_targets() is log


def test_types_ignore_case_and_distinguish_events_at_one_time(read_rows):
    log = read_rows("u,a,1,View u,a,1,BUY u,a,1,buy u,b,2, u,c,3,dislike", target_events="Buy")
    assert (log.event_types, log.target_types) == (("buy", "view"), ("buy",))
    events = select_positives(log).to_frame().select("item_id", "event", "target")
    assert events.rows() == [("a", "view", False), ("a", "buy", True), ("b", None, False)]


def test_equal_views_count_within_a_file_but_not_across_files(ingest_log):
    header, view, purchase = "user,item,time,event\n", "u,a,2024-01-01,view\n", "u,a,2024-01-01,buy\n"
    result = ingest_log(header + 3 * view + 2 * purchase, header + 2 * view + purchase, target_events="buy")
    assert result.log.events.columns == ["user", "item", "time", "target", "event"]
    assert result.log.to_histories().type_counts.tolist() == [[1, 3]]


def test_rare_types_beyond_the_limit_train_without_a_type(read_rows):
    rows = [f"u,i{item},1,type{index:02}" for index in range(20) for item in range(index + 1)]
    log = read_rows(" ".join(rows), target_events="type00")
    assert log.event_types == ("type00", *(f"type{index}" for index in range(21 - MAX_EVENT_TYPES, 20)))
    assert log.events.filter("target").height == 1


def test_return_cancels_purchase_but_no_view(read_rows):
    log = read_rows("u,a,1,buy u,a,2,view u,a,3,refund u,b,1,view u,b,2,refund", target_events="buy")
    assert select_positives(log).to_frame().select("item_id", "event").rows() == [
        ("b", "view"),
        ("a", "view"),
    ]


def test_misspelt_weight_names_nearest_event(read_rows):
    with pytest.raises(InputError, match="unknown event 'purchse'; the nearest is 'purchase'"):
        read_rows("u,a,1,view u,a,2,purchase", weights={"view": 1, "purchse": 5})


def test_histories_match_loop_over_events(tmp_path):
    frame = generate_frame()
    first_half, second_half = frame.filter(event="view"), frame.remove(event="view")
    Log.from_frame(first_half).concat(Log.from_frame(second_half)).save(tmp_path)
    log = Log.load(tmp_path)
    times_by_key = defaultdict(list)
    for user_id, item_id, time, event in frame.select("user_id", "item_id", "time", "event").rows():
        times_by_key[user_id, item_id, event].append(time)
    histories = log.to_histories().take(np.array([5, 0, 5, 9]))
    histories = histories.filter_entries(histories.items % 2 == 0).shift_times(np.arange(4))
    assert histories.event_types == EVENT_TYPES
    for entry, (row, item) in enumerate(zip(histories.rows, histories.items, strict=True)):
        pair = log.ids.users[int(histories.users[row])], log.ids.items[int(item)]
        times = [[time + int(row) for time in times_by_key[*pair, event]] for event in EVENT_TYPES]
        assert histories.type_counts[entry].tolist() == list(map(len, times))
        assert histories.type_times[entry].tolist() == [max(values, default=NO_TIME) for values in times]
    np.testing.assert_array_equal(histories.target_counts, histories.type_counts[:, 0])
    np.testing.assert_array_equal(histories.target_times, histories.type_times[:, 0])


def test_list_events_marks_type_of_each_event():
    frame = generate_frame()
    events = Log.from_frame(frame).list_events()
    assert events.type_counts.sum(0).tolist() == [len(frame.filter(event=name)) for name in EVENT_TYPES]
    np.testing.assert_array_equal(events.type_times.max(1), events.times)
    np.testing.assert_array_equal(events.target_times == events.times, events.target_counts == 1)


@pytest.mark.parametrize(("keep_seen", "expected_targets"), [(False, ["a"]), (True, ["a", "b"])])
def test_only_targets_exclude_items_and_count_in_holdout(read_rows, keep_seen, expected_targets):
    past = read_rows("u,a,1,view u,b,1,buy v,c,1,buy", target_events="buy")
    future = read_rows("u,a,2,buy u,b,2,buy u,c,2,view v,a,2,view", target_events="buy")
    holdout = HoldoutSet.from_logs(past, future, past.ids, keep_seen)
    assert past.ids.items.gather(holdout.targets.items).to_list() == expected_targets
    assert holdout.target_counts.tolist() == [len(expected_targets)]
    assert holdout.histories.find_excluded(keep_seen)[1].tolist() == ([] if keep_seen else [1])


def test_fold_in_reads_event_column_and_defaults_to_targets(read_rows):
    log = read_rows("u,a,1,view u,b,1,buy v,c,1,cart", target_events="buy")

    def fold_in(history):
        histories = build_histories(log, pl.Series(["u"]), parse_history(history, log))
        return histories.type_counts.tolist(), histories.find_excluded(False)[1].tolist()

    history = pl.DataFrame({"user_id": ["u"], "item_id": ["c"], "event": ["Cart"]})
    assert fold_in(history) == ([[0, 0, 1], [1, 0, 0], [0, 1, 0]], [1])
    assert fold_in(history.drop("event")) == ([[0, 0, 1], [1, 0, 0], [1, 0, 0]], [1, 2])
    ingested = read_rows("u,a,1,view u,a,1,buy u,c,2,share", target_events="buy").to_frame()
    assert fold_in(ingested) == ([[1, 0, 1], [1, 0, 0], [0, 0, 0]], [0, 1])
    with pytest.raises(InputError, match="history: unknown event 'crat'; the nearest is 'cart'"):
        fold_in(history.with_columns(event=pl.lit("crat")))


def test_baskets_come_from_column_or_else_from_time(read_rows):
    rows, header = "u,a,1,7 u,b,3,7.0 u,c,2,8 u,d,4, u,e,4,NULL u,f,5, v,a,1,7", "user,item,time,invoice"

    def group_items(log):
        baskets = (
            log.to_frame()
            .group_by(basket_index=pl.Series(log.basket_indices))
            .agg(pl.col("item_id").sort().str.join())
        )
        return baskets.sort("basket_index").rows()

    assert group_items(read_rows(rows, header, basket="invoice")) == list(
        enumerate(["ab", "c", "de", "f", "a"])
    )
    assert group_items(read_rows(rows, header)) == list(enumerate(["a", "c", "b", "de", "f", "a"]))
    assert group_items(read_rows(rows, header, time="none")) == list(enumerate(["abcdef", "a"]))


@pytest.mark.parametrize(
    ("kind", "key"),
    [(kind, key) for kind in ("time", "per-user", "last") for key in ("basket", "time")]
    + [("random", "basket")],
)
def test_split_keeps_baskets_complete(kind, key):
    frame = generate_frame() if key == "basket" else generate_frame().drop("basket")
    split = split_log(Log.from_frame(frame), SplitSettings(kind=kind, window_days=4), seed=0)
    parts = [part.to_frame() for part in (split.train, split.validation, split.test)]
    assert split.facts["kind"] == kind
    assert all(map(len, parts))
    assert sum(map(len, parts)) == len(frame)
    assert sum(part.n_unique(["user_id", key]) for part in parts) == frame.n_unique(["user_id", key])


def test_per_user_split_divides_events_of_one_date(read_rows):
    log = read_rows(" ".join(f"u,{item},1" for item in range(10)), "user,item,time")
    split = split_log(log, SplitSettings(kind="per-user"), seed=0)
    assert split.facts["events"] == {"train": 7, "validation": 1, "test": 2}


@pytest.mark.parametrize(
    ("test", "expected_parts"),
    [
        (None, [["ua", "va", "wa"], ["ub", "uc"], ["ud", "ue", "uf", "vb"]]),
        (0, [["ua", "ub", "uc", "va", "wa"], ["ud", "ue", "uf", "vb"], []]),
    ],
)
def test_last_split_holds_out_last_baskets_with_a_target(read_rows, test, expected_parts):
    rows = "u,a,1,buy u,b,2,buy u,c,3,view u,d,4,buy u,e,4,view u,f,5,view u,a,6,refund v,a,1,buy v,b,2,buy w,a,1,buy"
    split = split_log(read_rows(rows, target_events="buy"), SplitSettings(kind="last", test=test), seed=0)
    assert [list_pairs(part) for part in (split.train, split.validation, split.test)] == expected_parts


def test_last_split_requires_times():
    with pytest.raises(InputError, match="last requires a time column"):
        split_log(Log.from_frame(generate_frame().drop("time")), SplitSettings(kind="last"), seed=0)


def test_user_with_only_views_is_not_returning(read_rows):
    log = read_rows("u,a,1,buy u,b,2,view", target_events="buy")
    assert not split_log(log, SplitSettings(kind="per-user", test=0), seed=0).facts["evaluable"]
    log = read_rows("u,a,1,view u,a,2,buy", target_events="buy")
    assert split_log(log, SplitSettings(kind="per-user", test=0), seed=0).facts["evaluable"]
