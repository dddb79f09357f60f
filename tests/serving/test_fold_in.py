"""Lists for histories that are supplied with the query."""

from datetime import date, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recmodels.errors import InputError

RANKING_COLUMNS = ["item_id", "rank", "score"]


def test_recommend_for_accepts_item_ids(popular_release):
    lists = popular_release.recommend_for(["b", "unknown-item", "a", "b"])
    assert lists.select("user_id", "item_id", "source").rows() == [(None, item, "fold-in") for item in "cde"]


@pytest.mark.parametrize("history", [[], ["unknown-item"]])
def test_recommend_for_returns_trending_without_known_items(popular_release, history):
    assert popular_release.recommend_for(history, k=2).select("item_id", "source").rows() == [
        ("i", "trending"),
        ("a", "trending"),
    ]


def test_recommend_merges_new_events_with_stored_history(popular_release):
    events = pl.DataFrame({"user_id": ["u1", "new", "unrequested"], "item_id": ["d", "a", "a"]})
    lists = popular_release.recommend(["u0", "new", "u1", "unknown"], k=2, events=events)
    assert lists.select("user_id", "item_id", "source").rows() == [
        *(("u0", item, "model") for item in "bc"),
        *(("new", item, "fold-in") for item in "bc"),
        *(("u1", item, "fold-in") for item in "ce"),
        *(("unknown", item, "trending") for item in "ia"),
    ]
    assert_frame_equal(popular_release.recommend("u0", events=events), popular_release.recommend("u0"))


@pytest.mark.parametrize("model", ["ease", "item-knn", "transitions"])
def test_unknown_user_with_copied_history_gets_same_scores(publish_release, shop_data, model):
    release = publish_release(shop_data[0], model, k=5)
    copied_events = shop_data[0].sort("user_id").with_columns(user_id="copy-of-" + pl.col("user_id"))
    assert_frame_equal(
        release.recommend_for(copied_events)["score",], release.lists()["score",], abs_tol=1e-4
    )


def test_embedding_model_fold_in_recommends_items_of_history_category(publish_release, shop_data):
    events, catalogue = shop_data
    release = publish_release(events, "lightgcn", k=5)
    for _, category_items in catalogue.group_by("category"):
        lists = release.recommend_for(category_items["item_id"][:5])
        assert lists["item_id"].is_in(category_items["item_id"].implode()).sum() >= 3


def test_fold_in_deduplicates_stored_events(ease_release, shop_data):
    user = ease_release.bundle.users[0]
    folded_in = ease_release.recommend_for(shop_data[0].filter(user_id=user))
    assert_frame_equal(
        folded_in[RANKING_COLUMNS], ease_release.recommend(user)[RANKING_COLUMNS], abs_tol=1e-5
    )


def test_recommend_for_orders_item_ids_oldest_first(publish_release):
    rows = [(user, item, date(2024, 1, day)) for user in ("ab", "cd") for day, item in enumerate(user, 1)]
    release = publish_release(
        pl.DataFrame(rows, ["user_id", "item_id", "time"], orient="row"), "transitions", k=1
    )
    assert release.recommend_for(["a", "c"])["item_id"].item() == "d"
    assert release.recommend_for(["c", "a"])["item_id"].item() == "b"


def test_fold_in_list_is_independent_of_other_histories(ease_release, shop_data):
    first_events = shop_data[0].head(5).with_columns(user_id=pl.lit("first"))
    second_events = first_events.with_columns(pl.col("time") + timedelta(days=900), user_id=pl.lit("second"))
    batched_lists = ease_release.recommend_for(pl.concat([second_events, first_events])).filter(
        user_id="first"
    )
    assert_frame_equal(batched_lists, ease_release.recommend_for(first_events), abs_tol=1e-5)


def test_fold_in_uses_weights_when_log_has_weights(publish_release):
    events = pl.DataFrame({"user_id": list("1122"), "item_id": list("abcd"), "weight": 1.0})
    release = publish_release(events, "item-knn", k=1)
    for weights, expected in (([5, 1], "b"), ([1, 5], "d")):
        history = pl.DataFrame({"item_id": ["a", "c"], "weight": weights})
        assert release.recommend_for(history)["item_id"].item() == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"product": ["a"]}, "no column item_id among product"),
        ({"item_id": ["a"], "time": ["yesterday"]}, "must have type Date or Datetime, got String"),
        ({"item_id": ["a"], "weight": [float("nan")]}, "finite numbers, got nan"),
        ({"item_id": ["a"], "weight": [0]}, "greater than 0, got 0"),
        ({"item_id": ["a"], "user_id": [None]}, "not an id"),
    ],
)
def test_recommend_for_raises_on_invalid_history(popular_release, columns, message):
    with pytest.raises(InputError, match=message):
        popular_release.recommend_for(pl.DataFrame(columns))
