"""Batch lists for all users of a log."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recmodels.errors import TrainingError
from recmodels.models.registry import get_model_class
from recmodels.ranking import retrieval
from recmodels.ranking.settings import ModelSettings
from recmodels.scenarios.settings import ListSettings
from recmodels.scenarios.shards import SHARD_KEYS, count_shards
from recmodels.scenarios.spec import ScenarioSpec
from tests.fixtures.releases import build_main_lister


def test_user_lists_contain_all_unseen_items_when_k_exceeds_item_count(publish_release):
    rng = np.random.default_rng(0)
    pairs = {"user_id": rng.integers(3000, size=9000), "item_id": rng.integers(10, size=9000)}
    events = pl.DataFrame(pairs).cast(pl.String).unique()
    lists = publish_release(events, "item-knn", k=20).lists()
    all_pairs = events.select("user_id").unique().join(events.select("item_id").unique(), how="cross")
    unseen = all_pairs.join(events, events.columns, "anti")
    assert_frame_equal(lists.select(events.columns), unseen, check_row_order=False)
    assert lists.select(pl.col("rank") == pl.int_range(1, pl.len() + 1).over("user_id"))["rank"].all()


def test_user_lists_break_zero_score_ties_by_trending(publish_release):
    histories = {"isolated": "a", "p": "bz", "q": "z", "r": "zy", "s": "y", "t": "z", "u": "b"}
    rows = [(user, item) for user, items in histories.items() for item in items]
    release = publish_release(pl.DataFrame(rows, ["user_id", "item_id"], orient="row"), "item-knn", k=2)
    assert release.recommend("isolated")["item_id", "score", "source"].rows() == [
        ("z", 0, "trending"),
        ("b", 0, "trending"),
    ]
    assert release.recommend("u")["item_id", "source"].rows() == [("z", "model"), ("y", "trending")]


@pytest.mark.parametrize("filters", [{}, {"per_category": 2}])
def test_user_lists_are_independent_of_block_size_and_shard_count(ease_release, filters, monkeypatch):
    bundle, spec = ease_release.bundle, ScenarioSpec(type="personalized", k=10, lists=ListSettings(**filters))
    models = bundle.model.build_model(), bundle.trending.build_model()
    lister = build_main_lister(*models, bundle.log, bundle.catalogue, spec)
    expected = lister.build_stored_lists()
    shards = [lister.build_stored_lists(shard_index, 3) for shard_index in range(3)]
    assert_frame_equal(pl.concat(shards), expected, abs_tol=1e-5)
    for block_size in (1, 7):
        monkeypatch.setattr(retrieval, "get_block_size", lambda *arguments, size=block_size: size)
        assert_frame_equal(lister.build_stored_lists(), expected, abs_tol=1e-5)


@pytest.mark.parametrize("score", [np.nan, np.inf])
def test_user_lists_raise_on_non_finite_scores(popular_release, score):
    model = get_model_class("popular")(
        ModelSettings(), {"item_scores": np.array([*range(9), score], np.float32)}
    )
    spec = ScenarioSpec(type="personalized", k=3, lists=ListSettings())
    with pytest.raises(TrainingError, match="not finite"):
        build_main_lister(model, model, popular_release.bundle.log, None, spec).build_stored_lists()


def test_count_shards_rounds_up():
    assert [count_shards(user_count, 100) for user_count in (1, SHARD_KEYS, SHARD_KEYS + 1)] == [1, 1, 2]
    assert count_shards(10**6, 10**5) == 3


def test_shards_module_imports_neither_torch_nor_scipy():
    script = "import sys, recmodels.scenarios.shards; print({'torch', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
