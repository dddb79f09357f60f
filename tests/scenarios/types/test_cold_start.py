from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from recmodels.data.catalogue import complete_catalogue
from recmodels.data.histories import UNKNOWN
from recmodels.data.log import Log
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.retrieval import rank_items
from recmodels.scenarios.fitting import evaluate_scenario
from recmodels.scenarios.lister import Lister
from recmodels.scenarios.model import ScenarioModel
from recmodels.scenarios.rules import RuleData
from recmodels.scenarios.scenario import ScenarioContext, list_item_ids
from recmodels.scenarios.spec import ScenarioSpec
from recmodels.scenarios.types.cold_start import ColdStart
from tests.clustered_log import CLUSTER_COUNT, build_clustered_log, build_titles

NEW_IDS = [f"a{cluster}-{index}" for cluster in range(CLUSTER_COUNT) for index in range(2)]
"""They sort before the ids of the log, whose second character is also the cluster."""


@pytest.fixture
def log():
    return build_clustered_log()[0]


@pytest.fixture
def catalogue(log):
    return complete_catalogue(build_titles([*log.ids.items, *NEW_IDS]))


def fit_scenario(log, catalogue):
    context = ScenarioContext(log, catalogue, list_item_ids(log, catalogue), model=None)
    return ColdStart(context, ColdStart.fit(context))


def list_items(model, queries, k):
    lists, _ = rank_items(model, queries, k)
    return [model.scenario.listed_ids.gather(row[row != NO_ITEM]).to_list() for row in lists]


@pytest.mark.parametrize("scorer", ["reranked", "first stage", "baseline"])
def test_lists_hold_all_new_items_and_start_with_those_of_the_user_cluster(log, catalogue, scorer):
    reranker = evaluate_scenario(ColdStart, log, log, log, catalogue, None).reranker
    scenario = fit_scenario(log, catalogue)
    model = ScenarioModel(scenario, reranker if scorer == "reranked" else None, scorer == "baseline")
    queries = scenario.build_queries(scenario.list_keys())
    lists = list_items(model, queries, 20)
    assert reranker is not None
    assert all(sorted(items) == NEW_IDS for items in lists)
    assert np.mean([int(items[0][1]) == user % CLUSTER_COUNT for user, items in enumerate(lists)]) > 0.95
    folded_in = replace(queries.take(np.array([7])), users=np.array([UNKNOWN]))
    assert list_items(model, folded_in, 20) == [lists[7]]


def test_parts_split_train_by_item_and_mask_only_items_with_text(log, catalogue):
    catalogue = catalogue.filter(~pl.col("item_id").str.starts_with("i0"))
    parts = ColdStart.select_parts(log, log, log, catalogue)
    assert sum(map(len, parts)) == len(log)
    assert pl.concat([part.ids.items for part in parts]).sort().equals(log.ids.items)
    for part in parts[1:]:
        assert len(part.ids.items) == 9
        assert not part.ids.items.str.starts_with("i0").any()


def test_holdout_has_the_masked_events_as_targets_and_ranks_only_their_items(log, catalogue):
    train, validation, _ = ColdStart.select_parts(log, log, log, catalogue)
    scenario = fit_scenario(train, catalogue)
    keys, holdout = scenario.build_holdout(train, validation)
    targets = holdout.targets
    pairs = zip(keys.gather(targets.rows), scenario.listed_ids.gather(targets.items), strict=True)
    assert set(pairs) == set(validation.to_frame().select("user_id", "item_id").rows())
    lists = list_items(ScenarioModel(scenario), holdout.take(np.arange(5)).histories, 50)
    assert all(sorted(items) == validation.ids.items.to_list() for items in lists)


def test_a_new_item_with_negative_feedback_is_excluded_for_that_user(log, catalogue):
    exclusion = pl.DataFrame({"user_id": ["u000"], "item_id": ["a0-1"], "negative": [True]})
    scenario = fit_scenario(log.add_exclusions(exclusion), catalogue)
    spec = ScenarioSpec.parse({"type": "cold-start", "k": 20, "lists": {}})
    lister = Lister(spec, scenario, ScenarioModel(scenario), RuleData(catalogue))
    lists = lister.build_lists(pl.Series("user_id", ["u000", "u005"]))
    assert lists.filter(item_id="a0-1")["user_id"].to_list() == ["u005"]


def test_an_unknown_user_gets_the_new_item_that_resembles_popular_items():
    pairs = [(f"u{user}", "mug") for user in range(9)] + [("u0", "hat")]
    log = Log.from_frame(pl.DataFrame(pairs, ["user_id", "item_id"], orient="row"))
    ids = ["mug", "hat", "new hat", "new mug"]
    scenario = fit_scenario(log, complete_catalogue(pl.DataFrame({"item_id": ids, "title": ids})))
    queries = scenario.build_queries(pl.Series(["unknown"]))
    assert list_items(ScenarioModel(scenario), queries, 5) == [["new mug", "new hat"]]


@pytest.mark.parametrize("missing", ["catalogue", "text", "new items", "text of new items"])
def test_lists_are_empty_without_a_new_item_that_has_text(log, catalogue, missing):
    is_old = ~pl.col("item_id").is_in(NEW_IDS)
    catalogue = {
        "catalogue": catalogue.clear(),
        "text": complete_catalogue(catalogue.select("item_id")),
        "new items": catalogue.filter(is_old),
        "text of new items": catalogue.with_columns(title=pl.when(is_old).then("title")),
    }[missing]
    reranker = evaluate_scenario(ColdStart, log, log, log, catalogue, None).reranker
    scenario = fit_scenario(log, catalogue)
    assert not any(
        list_items(ScenarioModel(scenario, reranker), scenario.build_queries(scenario.list_keys()), 5)
    )


@pytest.mark.parametrize("removed", ["title", "category", "text of the log"])
def test_a_reranker_accepts_a_fit_on_less_text(log, catalogue, removed):
    catalogue = catalogue.with_columns(category=pl.col("item_id").str.slice(1, 1))
    reranker = evaluate_scenario(ColdStart, log, log, log, catalogue, None).reranker
    if removed in catalogue.columns:
        catalogue = catalogue.with_columns(pl.lit(None, pl.String).alias(removed))
    else:
        catalogue = catalogue.filter(pl.col("item_id").is_in(NEW_IDS))
    scenario = fit_scenario(log, catalogue)
    lists = list_items(ScenarioModel(scenario, reranker), scenario.build_queries(scenario.list_keys()), 5)
    assert {len(items) for items in lists} == {5}
