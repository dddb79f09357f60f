"""`Recommender.recommend`: stored lists, ids, columns and argument validation."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recmodels.errors import InputError


def join_item_ids(lists):
    return "".join(lists["item_id"])


def test_recommend_returns_top_unseen_items(popular_release):
    assert popular_release.recommend("u1").to_dicts() == [
        {"user_id": "u1", "item_id": item, "rank": rank, "score": score, "source": "model"}
        | {"release": popular_release.release}
        for item, rank, score in (("c", 1, 8), ("d", 2, 7), ("e", 3, 6))
    ]


def test_recommend_deduplicates_users_and_preserves_order(popular_release):
    lists = popular_release.recommend(["u5", "unknown", "u0", "u5"], k=1)
    assert lists.select("user_id", "item_id", "source").rows() == [
        ("u5", "g", "model"),
        ("unknown", "i", "trending"),
        ("u0", "b", "model"),
    ]


def test_recommend_returns_no_rows_for_empty_users_and_all_rows_by_default(popular_release):
    assert_frame_equal(popular_release.recommend([]), popular_release.lists().clear())
    assert_frame_equal(popular_release.recommend(), popular_release.lists())


def test_recommend_accepts_k_above_stored_length(popular_release):
    assert join_item_ids(popular_release.recommend("u1", k=5)) == "cdefg"
    assert join_item_ids(popular_release.recommend("u1", k=10**12)) == "cdefghij"


def test_recommend_returns_no_rows_when_all_items_are_seen(popular_release):
    assert join_item_ids(popular_release.recommend("u8")) == "j"
    assert popular_release.recommend("u9").is_empty()
    assert popular_release.recommend("u9", k=5).is_empty()
    assert join_item_ids(popular_release.recommend("u9", keep_seen=True)) == "abc"


def test_recommend_preserves_string_ids_and_converts_integers(publish_release):
    long_id = "123456789012345678901"
    release = publish_release(pl.DataFrame({"user_id": ["007", "7", long_id], "item_id": ["01", "1", "NA"]}))
    assert release.recommend("007")["item_id"].to_list() == ["1", "NA"]
    assert release.recommend(int(long_id)).select("user_id", "item_id").rows() == [
        (long_id, "01"),
        (long_id, "1"),
    ]
    for user_id in (7, [7.0], np.array([7]), pl.Series([7])):
        assert release.recommend(user_id, deny=[np.int64(1)])["item_id"].to_list() == ["01", "NA"]


def test_queries_resolve_ids_in_float_notation(publish_release):
    release = publish_release(
        pl.DataFrame({"user_id": ["17850", "17850", "324660", "9"], "item_id": [*"1234"]})
    )
    assert_frame_equal(release.recommend(["17850.0", "3.2466e+05"]), release.recommend(["17850", "324660"]))
    assert_frame_equal(release.recommend_for(["1.0"], deny=["2.0"]), release.recommend_for(["1"], deny=["2"]))
    assert_frame_equal(release.explain("17850.0", "3.0"), release.explain("17850", "3"))
    assert_frame_equal(release.similar("1.0"), release.similar("1"))
    release_with_both_ids = publish_release(
        pl.DataFrame({"user_id": ["1", "1.0", "1.5"], "item_id": [*"abc"]})
    )
    assert join_item_ids(release_with_both_ids.recommend("1.0")) == "ac"


def test_recommend_appends_nullable_title_column(publish_release, nested_events, small_catalogue):
    lists = publish_release(nested_events, catalogue=small_catalogue).recommend("u6")
    assert lists.columns == ["user_id", "item_id", "rank", "score", "source", "release", "title"]
    assert lists["title"].to_list() == ["Title h", None, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "at least 1"),
        ({"k": 2.5}, "expected an integer"),
        ({"users": [None]}, "not an id"),
        ({"users": [1.5]}, "not an id"),
        ({"denny": ["a"]}, "nearest is 'deny'"),
        ({"per_category": 1}, "needs a catalogue"),
        ({"events": pl.DataFrame({"item_id": ["a"]})}, "columns user_id and item_id"),
        ({"users": {"user_id": ["u0"]}}, "not a dict"),
    ],
)
def test_recommend_raises_on_invalid_arguments(popular_release, arguments, message):
    with pytest.raises(InputError, match=message):
        popular_release.recommend(**arguments)
