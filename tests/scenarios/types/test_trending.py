from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
import torch

from recmodels.data.catalogue import complete_catalogue
from recmodels.data.log import Log
from recmodels.ranking import truncated_scores
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.retrieval import rank_items
from recmodels.scenarios.fitting import evaluate_scenario
from recmodels.scenarios.model import ScenarioModel
from recmodels.scenarios.scenario import ScenarioContext
from recmodels.scenarios.types.trending import TrendingByCategory

START = datetime(2025, 1, 1, tzinfo=UTC)
CATEGORIES = {
    "cap": "Clothing > Hats",
    "beanie": "Clothing > Hats|Sale",
    "scarf": "clothing",
    "pot": None,
    "unsold": "Garden",
}


def build_log(events, **columns):
    """`events` holds (user, item, day)."""
    rows = [(user, item, START + timedelta(days=day)) for user, item, day in events]
    frame = pl.DataFrame(rows, ["user_id", "item_id", "time"], orient="row")
    return Log.from_frame(frame.with_columns(**{name: pl.Series(values) for name, values in columns.items()}))


def build_catalogue(categories):
    return complete_catalogue(
        pl.DataFrame({"item_id": list(categories), "category": list(categories.values())})
    )


def fit_trending(log, categories=CATEGORIES):
    context = ScenarioContext(log, build_catalogue(categories), log.ids.items, None)
    return TrendingByCategory(context, TrendingByCategory.fit(context))


def list_items(trending, category, is_baseline=False):
    model = ScenarioModel(trending, is_baseline=is_baseline)
    items = rank_items(model, trending.build_queries(pl.Series([category])), 10)[0][0]
    return trending.listed_ids.gather(items[items >= 0]).to_list()


@pytest.fixture(params=[0, 10**6], ids=["truncated", "dense"])
def trending(request, monkeypatch):
    monkeypatch.setattr(truncated_scores, "MIN_APPROXIMATE_ITEMS", request.param)
    purchases = {"cap": (5, 0), "beanie": (3, 30), "scarf": (1, 30), "pot": (2, 30)}
    return fit_trending(
        build_log(
            [(f"u{user}", item, day) for item, (count, day) in purchases.items() for user in range(count)]
        )
    )


def test_keys_are_the_levels_of_each_path_and_the_whole_shop(trending):
    assert trending.list_keys().to_list() == ["*", "Clothing", "Clothing > Hats", "Sale"]
    assert trending.resolve_keys(pl.Series([" clothing>HATS", "toys"])).to_list() == ["Clothing > Hats", None]


def test_lists_hold_the_items_of_the_category_by_recent_purchases(trending):
    assert list_items(trending, "*") == ["beanie", "pot", "scarf", "cap"]
    assert list_items(trending, "CLOTHING") == ["beanie", "scarf", "cap"]
    assert list_items(trending, "clothing>hats", is_baseline=True) == ["cap", "beanie"]
    assert list_items(trending, "toys") == []


def test_a_filter_does_not_shorten_a_list(trending):
    forbidden = torch.tensor((trending.listed_ids != "cap").to_list())
    queries = trending.build_queries(pl.Series(["*", "Sale"]))
    items, _ = rank_items(ScenarioModel(trending), queries, 1, ItemFilter(forbidden=forbidden))
    assert items.tolist() == [[trending.listed_ids.index_of("cap")], [-1]]


def test_the_holdout_has_a_row_per_user_and_category(trending):
    future = build_log([("a", "cap", 31), ("a", "scarf", 31), ("b", "pot", 31), ("b", "new", 31)])
    keys, holdout = trending.build_holdout(trending.context.log, future)
    targets = np.split(trending.listed_ids.to_numpy()[holdout.targets.items], holdout.targets.indptr[1:-1])
    assert sorted(zip(keys, map(list, targets), strict=True)) == [
        ("*", ["cap", "scarf"]),
        ("*", ["pot"]),
        ("Clothing", ["cap", "scarf"]),
        ("Clothing > Hats", ["cap"]),
    ]


def test_without_categories_and_times_the_only_list_is_by_popularity():
    log = Log.from_frame(pl.DataFrame({"user_id": ["a", "a", "b"], "item_id": ["x", "y", "y"]}))
    trending = fit_trending(log, {})
    assert trending.list_keys().to_list() == ["*"]
    assert list_items(trending, "*") == ["y", "x"]


def test_views_are_not_purchases():
    log = build_log([("a", "cap", 0), ("a", "pot", 1), ("b", "pot", 1)], target=[True, False, False])
    assert list_items(fit_trending(log), "*") == ["cap", "pot"]


def test_the_model_beats_popularity_on_seasonal_items():
    rng = np.random.default_rng(0)
    items = rng.integers(200, size=10_000)
    days = rng.uniform(0, 120, 200)[items] + rng.normal(0, 10, len(items))
    events = [
        (f"u{index % 2000}", f"i{item}", day)
        for index, (item, day) in enumerate(zip(items, days, strict=True))
    ]
    parts = [
        build_log([event for event in events if start <= event[2] < stop])
        for start, stop in ((0, 90), (90, 95), (95, 100))
    ]
    catalogue = build_catalogue({f"i{item}": f"c{item % 4}" for item in range(200)})
    model, baseline = evaluate_scenario(TrendingByCategory, *parts, catalogue, None, k=5).results
    assert model.test.estimate_metric().low > baseline.test.estimate_metric().high
