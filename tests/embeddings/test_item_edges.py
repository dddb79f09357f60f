from collections import Counter
from itertools import pairwise, permutations

import numpy as np
import polars as pl
import pytest

from recmodels.data.edges import EdgeSettings
from recmodels.data.histories import DAY
from recmodels.data.log import Log
from recmodels.embeddings.item_edges import build_item_edges


def build_edge_weights(events, **settings):
    log = Log.from_frame(events)
    edges, metadata = build_item_edges(log, EdgeSettings(**settings))
    assert edges.equals(edges.sort("source", "target"))
    items = log.ids.items.to_list()
    return {(items[source], items[target]): weight for source, target, weight in edges.rows()}, metadata


def list_transitions(events):
    rows = Log.from_frame(events).to_frame().cast({"time": pl.Int64}).rows()
    return [
        (first[1], second[1], second[2] - first[2])
        for first, second in pairwise(rows)
        if first[0] == second[0]
    ]


@pytest.mark.parametrize("gap_days", [1, 3, 1000])
def test_edge_weights_count_consecutive_events_within_gap(generate_events, gap_days):
    events = generate_events()
    expected = Counter(
        (first, second)
        for first, second, gap in list_transitions(events)
        if first != second and gap < gap_days * DAY
    )
    assert build_edge_weights(events, gap_days=gap_days)[0] == expected
    assert (
        build_edge_weights(events.sample(fraction=1, shuffle=True, seed=0), gap_days=gap_days)[0] == expected
    )


def test_edges_support_item_count_above_uint16_range():
    items = [f"{index:05}" for index in range(70_000)]
    events = pl.DataFrame({"user_id": "u", "item_id": items, "time": range(len(items))})
    assert build_edge_weights(events)[0] == dict.fromkeys(pairwise(items), 1)


def test_default_gap_is_quantile_of_positive_gaps(generate_events):
    gaps = np.array([gap for _, _, gap in list_transitions(generate_events()) if gap])
    limit = round(build_edge_weights(generate_events())[1]["gap_days"] * DAY)
    assert np.mean(gaps < limit - 1) < 0.9 <= np.mean(gaps < limit)


def test_equal_timestamps_yield_unbiased_edge_direction():
    baskets = pl.DataFrame(
        [(f"u{user}", item, 0) for user in range(1000) for item in "ab"],
        ["user_id", "item_id", "time"],
        orient="row",
    )
    edges, _ = build_edge_weights(baskets)
    assert edges["a", "b"] + edges["b", "a"] == 1000
    assert 430 < edges["a", "b"] < 570


def test_single_event_yields_no_edges(generate_events):
    assert build_edge_weights(generate_events(1))[0] == {}


def test_edge_weights_without_times_count_shared_users(generate_events):
    events = generate_events(300, items=15).drop("time")
    histories = events.unique().group_by("user_id").agg("item_id")["item_id"].to_list()
    expected = Counter(pair for history in histories for pair in permutations(history, 2))
    assert build_edge_weights(events)[0] == expected
    nearest, _ = build_edge_weights(events, partners=3)
    assert nearest.items() <= expected.items()
    assert set(Counter(source for source, _ in nearest).values()) == {3}


def test_default_gap_and_co_occurrence_edges_ignore_bots(generate_events):
    events = generate_events()
    bot = pl.DataFrame(
        {"user_id": "bot", "item_id": [f"x{index}" for index in range(20_000)], "time": range(20_000)}
    )
    events_with_bot = pl.concat([events, bot])
    assert build_edge_weights(events_with_bot)[1]["gap_days"] == build_edge_weights(events)[1]["gap_days"]
    assert (
        build_edge_weights(events_with_bot.drop("time"), partners=40)[0]
        == build_edge_weights(events.drop("time"), partners=40)[0]
    )
