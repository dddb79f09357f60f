"""The list type `similar-items`."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from recmodels.data.demo import generate_shop
from recmodels.data.log import Log
from recmodels.data.split import SplitSettings, split_log
from recmodels.scenarios import co_occurrence
from recmodels.scenarios.fitting import evaluate_scenario
from recmodels.scenarios.scenario import list_item_ids
from recmodels.scenarios.types.similar_items import SimilarItems
from tests.item_lists import build_catalogue, build_log, fit_scenario, list_items, list_rows

LOG = build_log([("u", "ab"), ("v", "abc"), ("w", "cd"), ("x", "c"), ("y", "e")])
TITLES = {"a": "red mug", "b": "tea towel", "e": "wall clock", "A": "blue mug"}


def test_baseline_is_cosine_of_user_sets():
    scores = list_items(fit_scenario(SimilarItems, LOG), "a", is_baseline=True)
    assert scores == pytest.approx({"b": 1, "c": 1 / np.sqrt(6)}, rel=1e-4)


@pytest.mark.parametrize("dropped_columns", [[], ["time"]])
def test_lists_without_text_hold_only_items_with_shared_users(dropped_columns):
    scenario = fit_scenario(SimilarItems, Log.from_frame(LOG.to_frame().drop(dropped_columns)))
    assert list(list_items(scenario, "a")) == ["b", "c"]
    assert list_items(scenario, "e") == list_items(scenario, ["unknown"]) == {}


def test_item_without_events_has_list_and_is_listed():
    scenario = fit_scenario(SimilarItems, LOG, build_catalogue(TITLES))
    keys = scenario.list_keys()
    assert keys.to_list() == list("Aabcde")
    assert list_rows(scenario, scenario.build_queries(keys)) == [{key} for key in keys]
    assert list(list_items(scenario, "A")) == ["a"]
    assert "A" in list_items(scenario, "a")


def test_item_of_newer_catalogue_needs_no_fit():
    fitted, catalogue = fit_scenario(SimilarItems, LOG), build_catalogue(TITLES)
    context = replace(fitted.context, catalogue=catalogue, item_ids=list_item_ids(LOG, catalogue))
    assert list(list_items(SimilarItems(context, fitted.state), "A")) == ["a"]


def test_frequent_terms_link_equal_texts_under_small_budget(monkeypatch):
    monkeypatch.setattr(co_occurrence, "MAX_TERMS_PER_ITEM", 1)
    titles = {f"new{index}": f"{'abcde'[index % 5]}x {'fghijkl'[index % 7]}y mug" for index in range(210)}
    scenario = fit_scenario(SimilarItems, LOG, build_catalogue(titles))
    matches = [titles[next(iter(list_items(scenario, [item])))] == title for item, title in titles.items()]
    assert np.mean(matches) > 0.8


def test_item_with_one_peak_ranks_below_steady_item_with_same_users():
    users = [f"u{index}" for index in range(24)]
    baskets = [(user, ["query", "steady"]) for user in users] + [(user, ["peak"]) for user in users]
    assert list(list_items(fit_scenario(SimilarItems, build_log(baskets)), ["query"])) == ["steady", "peak"]


def test_holdout_targets_do_not_follow_popularity():
    events, catalogue = generate_shop(users=600, items=100, events=12_000)
    split = split_log(Log.from_frame(events), SplitSettings(), seed=0)
    scenario = fit_scenario(SimilarItems, split.train, catalogue)
    keys, holdout = scenario.build_holdout(split.train, split.validation)
    query_counts = holdout.targets.item_degrees
    assert query_counts.max() == np.quantile(query_counts[query_counts > 0], 0.1)
    assert list_rows(scenario, holdout.histories) == [{key} for key in keys]
    assert not any(key in row for key, row in zip(keys, list_rows(scenario, holdout.targets), strict=True))


def test_reranked_lists_stay_in_category():
    events, catalogue = generate_shop(users=1000, items=300, events=20_000)
    split = split_log(Log.from_frame(events), SplitSettings(), seed=0)
    evaluation = evaluate_scenario(SimilarItems, split.train, split.validation, split.test, catalogue, None)
    assert evaluation.reranker
    categories = dict(catalogue.select("item_id", "category").rows())
    matches = [
        categories[item] == categories[key]
        for key in catalogue["item_id"].gather_every(10)
        for item in list_items(evaluation.winner.scenario, [key], reranker=evaluation.reranker)
    ]
    assert np.mean(matches) > 0.9


def test_validation_without_returning_users_gives_no_reranker():
    future = build_log([("new", "ab")], first_day=10)
    empty = future.filter_events(pl.lit(False))
    assert evaluate_scenario(SimilarItems, LOG, future, empty, build_catalogue(TITLES), None).reranker is None
