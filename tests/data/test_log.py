from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from recmodels.data import log as log_module
from recmodels.data.histories import UNKNOWN
from recmodels.data.log import Log, find_indices


def test_from_frame_sorts_ids_and_events(generate_events):
    events = generate_events()
    log = Log.from_frame(events)
    assert log.ids.users.to_list() == sorted(set(events["user_id"]))
    assert sorted(log.to_frame().cast({"time": pl.Int64}).rows()) == sorted(events.rows())
    keys = list(zip(log.events["user"], log.events["time"], log.hash_pairs(0), strict=True))
    assert keys == sorted(keys)
    assert log.reference_time == events["time"].max()
    assert log.lengths.tolist() == np.bincount(log.events["user"]).tolist()


@pytest.mark.parametrize("partition_rows", [1, 30, 700])
def test_event_order_is_independent_of_partition_size(generate_events, monkeypatch, partition_rows):
    expected = Log.from_frame(generate_events(800))
    monkeypatch.setattr(log_module, "SORT_PARTITION_ROWS", partition_rows)
    assert Log.from_frame(generate_events(800).reverse()).events.equals(expected.events)


@pytest.mark.parametrize("fraction", [0, 0.02, 0.9])
def test_masked_log_equals_log_of_selected_events(generate_events, fraction):
    log = Log.from_frame(generate_events())
    mask = np.random.default_rng(0).random(len(log)) < fraction
    actual, expected = log.filter_events(mask), Log.from_frame(log.to_frame().filter(mask))
    assert actual.events.equals(expected.events)
    assert actual.ids.users.equals(expected.ids.users) and actual.ids.items.equals(expected.ids.items)


def test_concat_equals_log_of_all_events(generate_events):
    first, second = generate_events(50), generate_events(50, seed=1)
    concatenated = Log.from_frame(first).concat(Log.from_frame(second))
    assert concatenated.to_frame().equals(Log.from_frame(pl.concat([first, second])).to_frame())


def test_save_and_load_round_trip(generate_events, tmp_path):
    log = Log.from_frame(generate_events())
    log.save(tmp_path / "odd [name]*")
    assert Log.load(tmp_path / "odd [name]*").to_frame().equals(log.to_frame())


def test_find_indices_marks_unknown_ids():
    assert find_indices(pl.Series([*"dabcz"]), pl.Series([*"bd"])).tolist() == [
        1,
        UNKNOWN,
        0,
        UNKNOWN,
        UNKNOWN,
    ]


def test_to_histories_aggregates_pairs_in_given_indices(generate_events):
    rng = np.random.default_rng(0)
    events = generate_events().with_columns(weight=rng.integers(1, 4, 2000), rating=rng.integers(0, 5, 2000))
    log = Log.from_frame(events.with_columns(pl.col("rating").replace(0, None)))
    ids = Log.from_frame(generate_events(40, seed=1)).ids
    users, items = ids.users.to_list(), ids.items.to_list()
    pairs = defaultdict(list)
    for user, item, *values in events.rows():
        if item in items:
            pairs[log.ids.users.index_of(user), items.index(item)].append(values)
    expected = []
    for pair, values in sorted(pairs.items()):
        times, weights, ratings = zip(*values, strict=True)
        present_ratings = [rating for rating in ratings if rating]
        expected.append((*pair, len(values), max(times), max(weights), np.mean(present_ratings or np.nan)))

    histories = log.to_histories(ids)
    columns = (
        histories.rows,
        histories.items,
        histories.counts,
        histories.times,
        histories.weights,
        histories.ratings,
    )
    np.testing.assert_allclose(np.column_stack(columns), expected, rtol=1e-6)
    assert histories.users.tolist() == [
        users.index(user) if user in users else UNKNOWN for user in log.ids.users
    ]


def test_count_item_users_and_select_users_handle_repeated_events():
    log = Log.from_frame(pl.DataFrame({"user_id": [*"aabcc"], "item_id": [*"xxxyx"]}))
    assert log.count_item_users().tolist() == [3, 1]
    assert log.select_users(pl.Series(["a", "b", "z"])).to_frame().rows() == [
        ("a", "x"),
        ("a", "x"),
        ("b", "x"),
    ]
    assert len(log) == 5


@pytest.mark.parametrize("slots_per_id", [1, 8])
def test_hashed_find_indices_matches_dictionary_lookup(monkeypatch, slots_per_id):
    monkeypatch.setattr("recmodels.data.lookup.MIN_HASHED_KEYS", 0)
    monkeypatch.setattr("recmodels.data.lookup.SLOTS_PER_ID", slots_per_id)
    ids = sorted(f"id-{index}" for index in range(0, 400, 2))
    for keys in ([f"id-{index}" for index in np.random.default_rng(0).integers(0, 500, 1000)], ids[:1] * 300):
        expected = [ids.index(key) if key in ids else UNKNOWN for key in keys]
        assert find_indices(pl.Series(keys), pl.Series(ids)).tolist() == expected


@pytest.mark.parametrize("partition_rows", [7, 10**6])
@pytest.mark.parametrize("event_count", [0, 60, 2000])
@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "time"]], ids=len)
def test_contains_events_matches_set_lookup(
    generate_events, monkeypatch, partition_rows, event_count, columns
):
    log = Log.from_frame(generate_events().head(event_count))
    other = Log.from_frame(pl.concat([generate_events().head(40), generate_events(200, seed=1)]))
    monkeypatch.setattr(log_module, "SORT_PARTITION_ROWS", partition_rows)
    events, own_rows = other.reindex_events(log.ids), set(log.events[columns].rows())
    expected = [row in own_rows for row in events[columns].rows()]
    assert log.contains_events(events, columns).tolist() == expected


def test_select_histories_matches_rows_of_all_histories(generate_events):
    log = Log.from_frame(generate_events())
    users = pl.concat([pl.Series(["", "~"]), log.ids.users.gather([1, 2, 9])]).sort()
    actual, expected = log.select_histories(users, log.ids), log.to_histories().take(np.array([1, 2, 9]))
    assert actual.users.tolist() == [UNKNOWN, 1, 2, 9, UNKNOWN]
    assert actual.lengths.tolist() == [0, *expected.lengths, 0]
    assert (actual.items.tolist(), actual.times.tolist()) == (
        expected.items.tolist(),
        expected.times.tolist(),
    )
