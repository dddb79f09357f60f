from dataclasses import replace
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
from recmodels.scenarios.types.audience import Audience

CATALOGUE = complete_catalogue(None)
START = datetime(2025, 1, 1, tzinfo=UTC)


def build_log(events, **columns):
    """`events` holds (user, item, day)."""
    rows = [(user, item, START + timedelta(days=day)) for user, item, day in events]
    frame = pl.DataFrame(rows, ["user_id", "item_id", "time"], orient="row")
    return Log.from_frame(frame.with_columns(**{name: pl.Series(values) for name, values in columns.items()}))


def fit_audience(log, keep_seen=True):
    context = ScenarioContext(log, CATALOGUE, log.ids.items, None, keep_seen)
    return Audience(context, Audience.fit(context))


def list_users(audience, item, is_baseline=False):
    model, queries = (
        ScenarioModel(audience, is_baseline=is_baseline),
        audience.build_queries(pl.Series([item])),
    )
    users = rank_items(model, queries, 10, ItemFilter(audience.context.keep_seen))[0][0]
    return audience.listed_ids.gather(users[users >= 0]).to_list()


def generate_events(seed=0):
    """Users order at their own rates, from one of ten groups of items."""
    rng = np.random.default_rng(seed)
    return [
        (f"u{user}", f"i{user % 10}-{item}", float(day))
        for user in range(300)
        for day in rng.uniform(0, 100, 1 + rng.poisson(rng.lognormal(1, 0.7)))
        for item in rng.choice(20, 2, replace=False)
    ]


def test_an_active_buyer_precedes_a_lapsed_one_and_other_users():
    events = [("active", "tea", day) for day in (70, 80, 90)] + [
        ("lapsed", "tea", day) for day in (0, 10, 20)
    ]
    audience = fit_audience(build_log([*events, ("other", "soap", 90), ("other", "mop", 90)]))
    assert list_users(audience, "tea")[0] == list_users(audience, "tea", is_baseline=True)[0] == "active"


def test_buyers_of_similar_items_precede_equally_active_users():
    events = [(f"both{index}", item, 5) for index in range(3) for item in ("tea", "pot")]
    events += [(f"soap{index}", "soap", 5) for index in range(4)] + [("similar", "pot", 5)]
    assert list_users(fit_audience(build_log(events), keep_seen=False), "tea")[0] == "similar"


@pytest.mark.parametrize("is_baseline", [False, True])
@pytest.mark.parametrize(("keep_seen", "expected"), [(True, {"buyer", "viewer"}), (False, {"viewer"})])
def test_exclusions_are_transposed(keep_seen, expected, is_baseline):
    log = build_log(
        [("buyer", "tea", 1), ("viewer", "tea", 1), ("critic", "soap", 1)], target=[True, False, True]
    )
    log = log.add_exclusions(pl.DataFrame({"user_id": "critic", "item_id": "tea", "negative": True}))
    assert set(list_users(fit_audience(log, keep_seen), "tea", is_baseline)) == expected


def test_an_unknown_item_gets_the_most_active_users():
    audience = fit_audience(build_log([("light", "tea", 1), *[("regular", "soap", day) for day in range(5)]]))
    assert list_users(audience, "unknown") == ["regular", "light"]


@pytest.mark.parametrize(("keep_seen", "expected"), [(True, ["a", "b"]), (False, ["b"])])
def test_targets_are_the_next_known_buyers(keep_seen, expected):
    train = build_log([("a", "tea", 1), ("b", "soap", 1), ("c", "soap", 1), ("d", "soap", 1)])
    train = train.add_exclusions(pl.DataFrame({"user_id": "d", "item_id": "tea", "negative": True}))
    future = build_log(
        [*((user, "tea", 3) for user in ("a", "b", "c", "d", "new")), ("a", "new", 3)],
        target=[True, True, False, True, True, True],
    )
    audience = fit_audience(train, keep_seen)
    keys, holdout = audience.build_holdout(train, future)
    assert keys.to_list() == ["tea"]
    assert audience.listed_ids.gather(holdout.targets.items).to_list() == expected


def test_test_queries_include_validation_events():
    train = build_log([("a", "tea", 1), ("b", "soap", 1)])
    past = train.concat(build_log([("b", "tea", 2), ("0-new", "tea", 2)]))
    _, holdout = fit_audience(train).build_holdout(past, build_log([("a", "tea", 3)]))
    assert holdout.histories.items.tolist() == [0, 1]


@pytest.mark.parametrize("keep_seen", [False, True])
@pytest.mark.parametrize("is_baseline", [False, True])
def test_truncated_retrieval_equals_dense_retrieval(monkeypatch, keep_seen, is_baseline):
    audience = fit_audience(build_log(generate_events()))
    queries, model = (
        audience.build_queries(audience.list_keys()),
        ScenarioModel(audience, is_baseline=is_baseline),
    )
    forbidden = torch.from_numpy(np.random.default_rng(0).random(queries.item_count) < 0.9)
    for item_filter in (ItemFilter(keep_seen), ItemFilter(keep_seen, forbidden)):
        monkeypatch.setattr(truncated_scores, "MIN_APPROXIMATE_ITEMS", 10**6)
        expected = model.retrieve(queries, 10, item_filter)
        monkeypatch.setattr(truncated_scores, "MIN_APPROXIMATE_ITEMS", 0)
        top = model.retrieve(queries, 10, item_filter)
        torch.testing.assert_close(top.scores, expected.scores)
        torch.testing.assert_close(model.score(queries, top.items), expected.scores)


@pytest.mark.parametrize("has_time", [True, False])
def test_the_model_beats_recency_and_frequency(has_time):
    events = generate_events()
    parts = [
        build_log([event for event in events if start <= event[2] < stop])
        for start, stop in ((0, 70), (70, 85), (85, 100))
    ]
    if not has_time:
        parts = [replace(part, events=part.events.drop("time")) for part in parts]
    model, baseline = evaluate_scenario(Audience, *parts, CATALOGUE, None, keep_seen=True).results
    assert model.test.estimate_metric().low > baseline.test.estimate_metric().high


def test_test_queries_use_the_activity_in_validation():
    train = build_log(
        [("lapsed", "soap", 1), ("lapsed", "soap", 2), ("recent", "mop", 1), ("buyer", "tea", 2)]
    )
    past = train.concat(build_log([("recent", "mop", day) for day in (8, 9, 10)]))
    audience = fit_audience(train, keep_seen=False)
    _, holdout = audience.build_holdout(past, build_log([("recent", "tea", 11)]))
    users, _ = rank_items(ScenarioModel(audience), holdout.histories, 2)
    assert list_users(audience, "tea") == ["lapsed", "recent"]
    assert audience.listed_ids.gather(users[0]).to_list() == ["recent", "lapsed"]
