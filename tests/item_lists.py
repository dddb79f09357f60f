"""Small logs and lists for the tests of the list types whose key is an item id."""

import polars as pl

from recmodels.data.catalogue import complete_catalogue
from recmodels.data.histories import DAY
from recmodels.data.log import Log
from recmodels.ranking.retrieval import rank_items
from recmodels.scenarios.model import ScenarioModel
from recmodels.scenarios.scenario import ScenarioContext, list_item_ids


def build_log(baskets, first_day=0):
    """`baskets` holds (user id, item ids), one per day."""
    rows = [
        (user, item, (first_day + day) * DAY) for day, (user, items) in enumerate(baskets) for item in items
    ]
    return Log.from_frame(pl.DataFrame(rows, ["user_id", "item_id", "time"], orient="row"))


def build_catalogue(titles):
    return complete_catalogue(pl.DataFrame({"item_id": list(titles), "title": list(titles.values())}))


def fit_scenario(scenario_class, log, catalogue=None):
    catalogue = complete_catalogue(catalogue)
    context = ScenarioContext(log, catalogue, list_item_ids(log, catalogue), model=None)
    return scenario_class(context, scenario_class.fit(context))


def list_items(scenario, query_ids, item_filter=None, **model_options):
    """Return the top 10 for the basket `query_ids`, as a dict from item id to score."""
    model, query = ScenarioModel(scenario, **model_options), scenario.build_basket_query(query_ids)
    items, scores = rank_items(model, query, 10, item_filter)
    return {
        scenario.listed_ids[int(item)]: score
        for item, score in zip(items[0], scores[0], strict=True)
        if item >= 0
    }


def list_rows(scenario, histories):
    """Return the set of item ids in each row of `histories`."""
    return [
        set(scenario.listed_ids.gather(histories.items[histories.rows == row]))
        for row in range(len(histories))
    ]
