"""List filters, set in a release or in a query."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from recmodels.errors import InputError


def join_item_ids(lists):
    return "".join(lists["item_id"])


def test_keep_seen_admits_seen_items(publish_release, nested_events):
    release = publish_release(nested_events, keep_seen=True)
    assert join_item_ids(release.recommend("u1")) == "abc"
    assert join_item_ids(release.recommend("u1", deny=["b"])) == "acd"
    assert join_item_ids(release.recommend("u1", keep_seen=False)) == "cde"


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"allow": ["h", "a", "e", "unknown-item"]}, "eh"),
        ({"allow": []}, ""),
        ({"deny": ["b", "d"]}, "cef"),
        ({"deny": ["a", "j", "unknown-item"]}, "bcd"),
        ({"deny": list("bcdefghi")}, "j"),
        ({"allow": ["c", "g"], "deny": ["c"]}, "g"),
    ],
)
def test_allow_and_deny_apply_before_top_k(
    publish_release, nested_events, popular_release, filters, expected
):
    for lists in (
        popular_release.recommend("u0", **filters),
        publish_release(nested_events, **filters).recommend("u0"),
    ):
        assert join_item_ids(lists) == expected
        assert lists["rank"].to_list() == [*range(1, len(expected) + 1)]


def test_deny_list_preserves_list_length(ease_release):
    denied = ease_release.bundle.items.sample(60, seed=0).to_list()
    lists = ease_release.recommend(deny=denied)
    assert set(lists["user_id"].value_counts()["count"]) == {ease_release.k}
    assert not set(lists["item_id"]) & set(denied)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "bdefgh"),
        ({"allow": ["c", "d"]}, "d"),
        ({"allow_categories": ["y"]}, "ef"),
        ({"deny_categories": ["x"]}, "efghij"),
        ({"per_category": 1}, "beghij"),
        ({"per_category": 1, "deny": ["b"]}, "deghij"),
    ],
)
def test_catalogue_filters_exclude_items(publish_release, nested_events, small_catalogue, filters, expected):
    assert (
        join_item_ids(
            publish_release(nested_events, k=6, catalogue=small_catalogue, **filters).recommend("u0")
        )
        == expected
    )


def test_query_filters_intersect_release_filters(publish_release, nested_events, small_catalogue):
    release = publish_release(
        nested_events, catalogue=small_catalogue, allow=list("bdefj"), deny=["b"], per_category=1
    )
    assert join_item_ids(release.recommend("u0", allow=list("bdefg"), per_category=2)) == "de"
    assert join_item_ids(release.recommend("unknown", deny=["j"])) == "de"


@pytest.mark.parametrize("cap", [1, 2, 5])
@pytest.mark.parametrize(("category_count", "max_per_item"), [(3, 1), (12, 1), (8, 3), (60, 3)])
def test_category_cap_equals_greedy_selection_from_full_ranking(
    publish_release, shop_data, cap, category_count, max_per_item
):
    (events, catalogue), rng = shop_data, np.random.default_rng(0)
    categories = {
        item: {
            f"c{int(sample**2 * category_count)}" for sample in rng.random(rng.integers(1, max_per_item + 1))
        }
        for item in catalogue["item_id"]
    }
    catalogue = catalogue.with_columns(category=pl.Series(["|".join(names) for names in categories.values()]))
    release = publish_release(events, "ease", catalogue=catalogue)
    users = release.bundle.users[:5]
    capped = release.recommend(users, k=6, per_category=cap)
    for user in users:
        counts, expected = Counter(), []
        for item in release.recommend(user, k=1000)["item_id"]:
            if all(counts[name] < cap for name in categories[item]):
                counts.update(categories[item])
                expected.append(item)
        assert capped.filter(user_id=user)["item_id"].to_list() == expected[:6]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"deny_categories": ["HORROR"]}, "efg"),
        ({"allow_categories": ["comedy"]}, "de"),
        ({"allow_categories": ["Comedy"], "deny_categories": ["horror"]}, "e"),
        ({"per_category": 1}, "bef"),
    ],
)
def test_category_filters_match_every_category_case_insensitively(
    publish_release, nested_events, filters, expected
):
    cells = ["Horror", "Thriller | horror", "Comedy|Horror", "Comedy"]
    catalogue = pl.DataFrame({"item_id": list("bcde"), "category": cells})
    assert (
        join_item_ids(publish_release(nested_events, catalogue=catalogue, **filters).recommend("u0"))
        == expected
    )
    assert (
        join_item_ids(publish_release(nested_events, catalogue=catalogue).recommend("u0", **filters))
        == expected
    )


@pytest.mark.parametrize(("name", "expected"), [("clothing", "bc"), ("Hats", "b"), ("Clothing>Hats", "b")])
def test_category_name_matches_any_path_level(publish_release, nested_events, name, expected):
    catalogue = pl.DataFrame({"item_id": [*"bcd"], "category": ["Clothing > Hats", "Clothing", "Top Hats"]})
    assert (
        join_item_ids(
            publish_release(nested_events, catalogue=catalogue).recommend("u0", allow_categories=[name])
        )
        == expected
    )


def test_unknown_category_in_query_raises(publish_release, nested_events):
    release = publish_release(
        nested_events, catalogue=pl.DataFrame({"item_id": ["b"], "category": "Comedy|Horror"})
    )
    with pytest.raises(InputError, match="unknown category 'horor'; the nearest is 'horror'"):
        release.recommend("u0", deny_categories=["Horor"])
