"""The list type `bought-together`."""

import numpy as np
import polars as pl
import pytest
import torch

from recmodels.data.catalogue import complete_catalogue
from recmodels.data.log import Log
from recmodels.ranking.filters import ItemFilter
from recmodels.scenarios.fitting import evaluate_scenario
from recmodels.scenarios.types.bought_together import BoughtTogether
from tests.item_lists import build_log, fit_scenario, list_items, list_rows


@pytest.fixture
def scenario():
    return fit_scenario(BoughtTogether, build_log([("u", items) for items in ("ab", "aabc", "cd", "e")]))


def test_baseline_counts_shared_baskets(scenario):
    assert list_items(scenario, "a", is_baseline=True) == {"b": 2, "c": 1}
    assert list_items(scenario, "ab", is_baseline=True) == {"c": 2}


def test_lists_hold_only_other_items_of_shared_baskets(scenario):
    assert list(list_items(scenario, "a")) == ["b", "c"]
    assert set(list_items(scenario, ["a", "c", "a", "unknown"])) == {"b", "d"}
    assert list_items(scenario, "e") == list_items(scenario, ["unknown"]) == list_items(scenario, []) == {}


def test_filter_applies_before_retrieval(scenario):
    item_filter = ItemFilter(forbidden=torch.tensor((scenario.listed_ids == "b").to_list()))
    assert list(list_items(scenario, "a", item_filter)) == ["c"]


def test_queries_have_one_item_or_none(scenario):
    assert list_rows(scenario, scenario.build_queries(pl.Series(["a", "aa", "d"]))) == [{"a"}, set(), {"d"}]


@pytest.mark.parametrize("items", ["bc", "cb"])
def test_recent_basket_outweighs_old_one(items):
    scenario = fit_scenario(BoughtTogether, build_log([("u", "a" + item) for item in items]))
    assert list(list_items(scenario, "a")) == [items[1], items[0]]


def test_views_are_not_in_baskets():
    events = build_log([("u", "abc")]).to_frame().with_columns(target=pl.col("item_id") != "c")
    assert list(list_items(fit_scenario(BoughtTogether, Log.from_frame(events)), "a")) == ["b"]


def test_log_without_times_has_one_basket_per_user():
    events = build_log([("u", "a"), ("u", "b"), ("v", "c")]).to_frame().drop("time")
    assert list(list_items(fit_scenario(BoughtTogether, Log.from_frame(events)), "a")) == ["b"]


def test_log_without_baskets_gives_empty_lists():
    log = build_log([("u", item) for item in "abc"])
    evaluation = evaluate_scenario(BoughtTogether, log, log, log, complete_catalogue(None), model=None)
    assert evaluation.reranker is None
    assert list_items(evaluation.winner.scenario, "a") == {}


def test_holdout_partitions_baskets_and_counts_unknown_targets(scenario):
    future = build_log([(f"u{index}", "abcdz") for index in range(20)] + [("v", "e")], first_day=10)
    keys, holdout = scenario.build_holdout(scenario.context.log, future)
    queries, targets = list_rows(scenario, holdout.histories), list_rows(scenario, holdout.targets)
    for key, query, target in zip(keys, queries, targets, strict=True):
        assert key in query
        assert target == set("abcd") - query
    assert {1, 2, 3} <= set(holdout.histories.lengths)
    assert (holdout.target_counts == 4)[holdout.histories.lengths == 1].mean() > 0.9


def test_model_beats_baseline_where_complements_change():
    generator = np.random.default_rng(0)

    def sample_log(basket_count, offset, first_day):
        first_items = generator.integers(30, size=basket_count)
        baskets = [("u", [f"a{item}", f"b{(item + offset) % 30}"]) for item in first_items]
        return build_log(baskets, first_day)

    train = sample_log(600, 0, 0).concat(sample_log(400, 1, 600))
    parts = train, sample_log(200, 1, 1000), sample_log(200, 1, 1200)
    evaluation = evaluate_scenario(BoughtTogether, *parts, complete_catalogue(None), model=None)
    model_ndcg, baseline_ndcg = (result.test.users["ndcg"].mean() for result in evaluation.results)
    assert model_ndcg > 0.9 > baseline_ndcg
    assert next(iter(list_items(evaluation.winner.scenario, ["a3"], reranker=evaluation.reranker))) == "b4"
