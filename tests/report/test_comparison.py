import random

import polars as pl
import pytest

from recmodels.report import comparison
from recmodels.report.comparison import ListChanges, QualityComparison, count_item_lists
from recmodels.settings import Settings

SPEC = Settings().scenario_specs["main"]


def build_lists(items_by_user):
    rows = [(user, item, rank) for user, items in items_by_user.items() for rank, item in enumerate(items, 1)]
    return pl.DataFrame(rows, {"user_id": pl.String, "item_id": pl.String, "rank": pl.Int32}, orient="row")


@pytest.mark.parametrize("seed", range(5))
def test_list_changes_match_reference(seed):
    generator = random.Random(seed)
    new, live = (
        {
            str(user): generator.sample("abcd", generator.randint(1, 3))
            for user in generator.sample(range(90), 60)
        }
        for _ in range(2)
    )
    common = new.keys() & live.keys()
    entries = [item not in live[user] for user in common for item in new[user]]
    changes = ListChanges.from_lists(SPEC, build_lists(new), build_lists(live))
    assert (changes.common_count, changes.added_count) == (len(common), 60 - len(common))
    assert changes.new_entry_share == pytest.approx(sum(entries) / len(entries))
    assert changes.new_first_share * len(common) == pytest.approx(
        sum(new[key][0] != live[key][0] for key in common)
    )
    assert changes.identical_share * len(common) == pytest.approx(
        sum(new[key] == live[key] for key in common)
    )


def test_list_changes_without_common_users_or_with_sampling(monkeypatch):
    lists = build_lists({"u": "ab", "v": "ab", "w": "ab"})
    assert ListChanges.from_lists(SPEC, lists, build_lists({"x": "a"})) == ListChanges(0, 3, 1)
    assert ListChanges.from_lists(SPEC, lists.clear(), lists) == ListChanges(0, 0, 3)
    monkeypatch.setattr(comparison, "MAX_COMPARED_KEYS", 2)
    assert ListChanges.from_lists(SPEC, lists, lists) == ListChanges(3, 0, 0, 0, 0, 1, is_sampled=True)


def test_item_list_counts_include_added_and_removed_items():
    counts = count_item_lists(build_lists({"u": "ab", "v": "a"}), build_lists({"u": "bc"}))
    assert counts.rows() == [("a", 2, 0, 2), ("b", 1, 1, 0), ("c", 0, 1, -1)]


@pytest.mark.parametrize(("factor", "expected"), [(0.9, "better"), (1.1, "worse"), (1, "similar")])
def test_direction_follows_paired_interval(build_result, sample_ndcg, factor, expected):
    ndcg = sample_ndcg(0.3)
    current, live = (build_result("ease", test=values).test for values in (ndcg, factor * ndcg[:300]))
    result = QualityComparison.from_qualities(current, live, is_refit=False)
    assert (result.direction, result.user_count) == (expected, 300)
