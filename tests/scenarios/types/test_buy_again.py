import polars as pl
import pytest

from recmodels.data.catalogue import complete_catalogue
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.retrieval import rank_items
from recmodels.scenarios.fitting import evaluate_scenario
from recmodels.scenarios.model import ScenarioModel
from recmodels.scenarios.scenario import ScenarioContext
from recmodels.scenarios.types.buy_again import BuyAgain
from tests.purchase_log import build_log, build_reorder_log, split_last_days

CATALOGUE = complete_catalogue(None)
EVENTS = [
    *(("ann", "milk", day, "buy") for day in (0, 7, 14)),
    ("ann", "tea", 7, "buy"),
    *(("ann", "cake", day, "view") for day in (0, 7, 13, 14)),
    ("bob", "soap", 14, "buy"),
]


def fit_buy_again(log):
    context = ScenarioContext(log, CATALOGUE, log.ids.items, None, keep_seen=True)
    return BuyAgain(context, BuyAgain.fit(context))


@pytest.mark.parametrize("is_baseline", [False, True])
def test_lists_hold_only_the_users_own_purchases(is_baseline):
    scenario = fit_buy_again(build_log(EVENTS))
    queries = scenario.build_queries(pl.Series(["ann", "bob", "unknown"]))
    lists, _ = rank_items(ScenarioModel(scenario, is_baseline=is_baseline), queries, 4, ItemFilter(True))
    listed_ids = [scenario.listed_ids.gather(items[items >= 0]).to_list() for items in lists]
    assert listed_ids == [["milk", "tea"], ["soap"], []]


def test_only_repeat_purchases_are_targets():
    scenario = fit_buy_again(past := build_log(EVENTS))
    future = [("ann", "tea", 20, "buy"), ("ann", "cake", 20, "buy"), ("ann", "milk", 20, "view")]
    keys, holdout = scenario.build_holdout(past, build_log([*future, ("bob", "milk", 20, "buy")]))
    assert keys.to_list() == ["ann"]
    assert past.ids.items.gather(holdout.targets.items).to_list() == ["tea"]
    assert holdout.target_counts.tolist() == [1]


def test_model_beats_the_most_frequent_items_where_staples_change():
    past, test = split_last_days(build_reorder_log(), 7)
    evaluation = evaluate_scenario(BuyAgain, *split_last_days(past, 7), test, CATALOGUE, None, 5, True)
    model, baseline = (result.test.metrics[5]["ndcg"] for result in evaluation.results)
    assert model > baseline + 0.1
    assert not evaluation.winner.is_baseline
