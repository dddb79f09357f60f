"""Tests of negative feedback and returns."""

import numpy as np
import polars as pl
import pytest

from recmodels.data.feedback import Kind, infer_negative_ratings, select_positives
from recmodels.data.histories import DAY
from recmodels.data.log import Log
from recmodels.data.split import SplitSettings, split_log


def summarize_feedback(log):
    """Return the positive, negative and cancelled item ids of `log`, each concatenated into one string."""
    positives = select_positives(log)
    excluded = [positives.exclusions.filter(negative=negative)["item_id"] for negative in (True, False)]
    return tuple("".join(items) for items in (positives.ids.items, *excluded))


@pytest.mark.parametrize(
    ("frequencies", "expected"),
    [
        ({1: 6, 2: 11, 3: 27, 4: 34, 5: 21}, [1, 2]),
        ({1: 20, 2: 5, 3: 5, 4: 10, 5: 60}, [1, 2]),
        ({0.5: 1, 1: 3, 2.5: 5, 3: 20, 5: 15}, [0.5, 1, 2.5]),
        ({0: 1, 1: 2, 4: 5, 5: 9, 8: 30, 10: 12}, [0, 1, 4]),
        ({0: 1, 1: 20, 4: 50, 5: 90, 8: 600, 10: 300}, [0, 1, 4]),
        ({1: 2, 5: 9, 6: 10, 10: 12}, [1, 5]),
        ({0: 620, 1: 2, 5: 40, 8: 100, 10: 80}, [1, 5]),
        ({-1: 190, 1: 2, 5: 40, 8: 300, 10: 120}, [1, 5]),
        ({10: 5, 45: 10, 70: 40, 100: 20}, [10, 45]),
        ({-1: 30, 1: 70}, [-1]),
        ({-10: 10, -0.5: 10, 0: 5, 10: 20}, [-10, -0.5]),
        ({0: 95, 1: 5}, [0]),
        ({1: 300, 2: 500, 3: 2000, 4: 3000, 5: 2000, 55: 1}, [1, 2]),
        ({4: 50, 5: 50}, []),
        ({1: 100}, []),
        ({0: 100}, []),
        ({1: 70, 2: 30}, []),
        ({1: 60, 2: 24, 3: 10, 4: 4, 5: 2}, []),
        ({1: 20, 7: 20, 130: 30, 9000: 30}, []),
    ],
)
def test_negative_ratings_are_inferred_only_for_bounded_scales(frequencies, expected):
    ratings = pl.Series(np.repeat(list(frequencies), list(frequencies.values())), dtype=pl.Float32)
    low, high = infer_negative_ratings(ratings) or (0, 0)
    assert [rating for rating in frequencies if low <= rating < high] == expected


@pytest.mark.parametrize(
    ("column", "cells", "settings", "expected"),
    [
        ("rating", "5 1 3 4", {}, ("acd", "b", "")),
        ("rating", "5 1 3 4", {"min_rating": 4}, ("ad", "bc", "")),
        ("rating", "5 1 3 4", {"negative_feedback": False}, ("abcd", "", "")),
        ("rating", "5 1 3 4", {"negative_feedback": False, "min_rating": 4}, ("ad", "", "")),
        ("label", "1 0 1.0 0.0", {}, ("ac", "bd", "")),
        ("label", "Sony EMI 4AD XL", {}, ("abcd", "", "")),
        ("label", "1 0 1 0", {"label": "none"}, ("abcd", "", "")),
        ("liked", "true False yes no", {}, ("ac", "bd", "")),
        ("vote", "up down 1 -1", {}, ("ac", "bd", "")),
        ("event", "view Thumbs-Down refund dislike", {}, ("a", "bd", "c")),
        (
            "event",
            "view dislike refund hide",
            {"weights": {"view": 1, "refund": 2, "hide": 0}},
            ("ac", "b", ""),
        ),
        ("status", "paid Cancelled wc-refunded partially_refunded", {}, ("ad", "", "bc")),
        ("quantity", "1 -1 2 3", {}, ("acd", "", "b")),
        ("quantity", "1 -1 2 3", {"returns": "drop"}, ("acd", "", "")),
        ("quantity", "1 -1 2 3", {"returns": "keep"}, ("abcd", "", "")),
        ("quantity", "1 -1 2 3", {"negative_feedback": False}, ("abcd", "", "")),
    ],
)
def test_rows_are_classified_by_column_and_settings(ingest_log, column, cells, settings, expected):
    rows = [f"1,{item},{cell}\n" for item, cell in zip("abcd", cells.split(), strict=True)]
    assert (
        summarize_feedback(ingest_log("".join([f"user,item,{column}\n", *rows]), **settings).log) == expected
    )


def test_negative_feedback_overrides_earlier_events_only(ingest_log):
    text = "user,item,date,event\n1,a,2024-01-01,view\n1,a,2024-01-02,dislike\n"
    text += "1,b,2024-01-01,dislike\n1,b,2024-01-02,buy\n"
    assert summarize_feedback(ingest_log(text).log) == ("b", "ab", "")


def test_cancelled_status_overrides_earlier_export_of_order(ingest_log):
    header = "user,item,date,status\n"
    first, second = "1,a,2024-01-01,paid\n1,b,2024-01-01,paid\n", "1,a,2024-01-01,refunded\n"
    assert summarize_feedback(ingest_log(header + first, header + second).log) == ("b", "", "a")


def test_return_without_quantity_cancels_latest_purchase(ingest_log):
    text = "user,item,date,event,qty\n1,a,2024-01-01,buy,2\n1,a,2024-01-05,buy,3\n1,a,2024-01-06,refund,\n"
    assert select_positives(ingest_log(text).log).events["quantity"].to_list() == [2]


def test_returns_match_lifo_reference_implementation(generate_events):
    rng = np.random.default_rng(0)
    events = generate_events(1500, users=12, items=12).unique(maintain_order=True)
    kinds = rng.choice([Kind.POSITIVE.value, Kind.RETURN.value], len(events), p=[0.6, 0.4])
    events = events.with_columns(kind=kinds, quantity=rng.integers(1, 5, len(events)))
    stacks = {}
    for user, item, time, kind, quantity in events.sort("time").rows():
        stack = stacks.setdefault((user, item), [])
        if kind == Kind.POSITIVE:
            stack.append((time, quantity))
        while kind == Kind.RETURN and quantity > 0 and stack:
            purchase_time, purchased = stack.pop()
            stack += [(purchase_time, purchased - quantity)] if purchased > quantity else []
            quantity -= purchased
    expected = sorted((*pair, *purchase) for pair, stack in stacks.items() for purchase in stack)
    actual = select_positives(Log.from_frame(events)).to_frame().cast({"time": pl.Int64})
    assert sorted(actual.rows()) == expected


def test_held_out_return_does_not_affect_train(generate_events):
    events = generate_events().with_columns(kind=Kind.POSITIVE.value)
    returns = events.with_columns(time=19_099 * DAY, kind=Kind.RETURN.value).head(200)
    settings = SplitSettings(window_days=10)
    before, after = (
        split_log(Log.from_frame(frame), settings, 0) for frame in (events, pl.concat([events, returns]))
    )
    assert after.train.to_frame().equals(before.train.to_frame())
    assert after.train.exclusions.is_empty()
    assert len(after.test) < len(before.test)


def test_exclusions_and_negative_ratings_persist_after_save_and_load(ingest_log, tmp_path):
    positives = select_positives(ingest_log("user,item,rating\n1,a,5\n1,b,1\n2,b,4\n").log)
    positives.save(tmp_path / "saved")
    loaded = Log.load(tmp_path / "saved")
    assert loaded.exclusions.rows() == [("1", "b", True)]
    assert loaded.negative_ratings == positives.negative_ratings
    assert [part.tolist() for part in loaded.to_histories().find_excluded(keep_seen=True)] == [[0], [1]]


@pytest.mark.parametrize(
    ("column", "expected"), [("event_type", "data.weights"), ("weight", "'weight' is not used")]
)
def test_unused_weight_or_event_column_is_reported(ingest_log, column, expected):
    assert any(expected in line for line in ingest_log(f"user,item,{column}\n1,a,3\n").facts["columns"])


def test_weight_column_multiplies_event_type_weights(ingest_log):
    text = "user,item,event,seconds\n1,a,view,30\n1,b,buy,2\n1,c,buy,0\n1,d,buy,\n"
    result = ingest_log(text, weight="seconds", weight_power=1, weights={"view": 1, "buy": 5})
    assert result.get_rows("item_id", "weight") == [("a", 30), ("b", 10), ("d", 5)]


def test_quantity_as_weight_is_compressed_and_still_marks_returns(ingest_log):
    text = 'user,item,day,quantity\n1,a,1,"10,000"\n1,b,1,16\n1,c,1,2\n1,c,2,-2\n1,d,1,0\n'
    positives = select_positives(ingest_log(text, weight="quantity").log)
    assert sorted(positives.to_frame()["item_id", "weight"].rows()) == [("a", 10), ("b", 2)]
    assert positives.exclusions.rows() == [("1", "c", False)]
