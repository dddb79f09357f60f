"""Negative feedback and cancelled purchases in stored lists and in fold-in."""

import polars as pl
import pytest

from recmodels.data.feedback import Kind

COLUMNS = ["user_id", "item_id", "rating", "kind"]
RETURN = Kind.RETURN.value


def join_item_ids(lists):
    return "".join(lists["item_id"])


@pytest.fixture(scope="module")
def events():
    """Events on the items `a` to `e`, by descending popularity. `critic` has only negative feedback."""
    rows = [(f"u{index}", item, 5, None) for index in range(5) for item in "abcde"[: index + 1]]
    rows += [("ann", "e", 5, None), ("ann", "a", 1, None), ("critic", "a", 2, None)]
    rows += [("ann", "b", None, None), ("ann", "b", None, RETURN)]
    return pl.DataFrame(rows, COLUMNS, orient="row")


def test_lists_exclude_negative_and_cancelled_items(publish_release, events):
    release = publish_release(events, k=2)
    assert join_item_ids(release.recommend("ann")) == "cd"
    assert join_item_ids(release.recommend("ann", k=5)) == "cd"
    assert join_item_ids(release.recommend_for(pl.DataFrame({"user_id": ["ann"], "item_id": "c"}))) == "d"


def test_keep_seen_admits_cancelled_items_and_excludes_negative_items(publish_release, events):
    assert join_item_ids(publish_release(events, k=2, keep_seen=True).recommend("ann")) == "bc"


def test_user_with_only_negative_feedback_gets_filtered_trending_items(publish_release, events):
    release = publish_release(events, k=2)
    expected = [("b", "trending"), ("c", "trending")]
    for lists in (
        release.lists(),
        release.recommend(),
        release.recommend("critic"),
        release.recommend(deny=["e"]),
    ):
        assert lists.filter(user_id="critic")["item_id", "source"].rows() == expected


def test_fold_in_classifies_ratings_by_release_scale(publish_release, events):
    release = publish_release(events, k=2, keep_seen=True)
    low_ratings = pl.DataFrame({"user_id": ["u4", "new"], "item_id": "a", "rating": 2})
    assert release.recommend_for(low_ratings)["item_id", "source"].rows() == [
        *[(item, "fold-in") for item in "bc"],
        *[(item, "trending") for item in "bc"],
    ]


def test_fold_in_return_cancels_stored_purchase(publish_release, events):
    returned = pl.DataFrame({"user_id": ["u0"], "item_id": "a"}).with_columns(kind=pl.lit(RETURN, pl.UInt8))
    lists = publish_release(events, k=2).recommend_for(returned)
    assert lists["item_id", "source"].rows() == [("b", "trending"), ("c", "trending")]
