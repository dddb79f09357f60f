import polars as pl
import pytest

import recmodels
from recmodels.data.demo import generate_shop
from recmodels.pipeline.graph import run_pipeline
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.search import ApproximateSearch
from recmodels.serving import indexed_model
from recmodels.settings import Settings


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """One blend of over 1,024 items, so that its index has cells: loaded for exact search, and for approximate."""
    directory = tmp_path_factory.mktemp("indexed")
    generate_shop(users=500, items=3000, events=10_000)[0].write_parquet(directory / "log.parquet")
    overrides = [
        "models=blend",
        'blend={members=["svd", "transitions"], signals=false}',
        "split.test=0",
        "k=10",
    ]
    run_pipeline(Settings.load(None, overrides, sources=[directory / "log.parquet"], lake=directory / "lake"))
    exact, indexed = (recmodels.load(directory / "lake") for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexed_model, "MIN_INDEXED_ITEMS", 0)
        patch.setattr(indexed_model, "MAX_ENUMERATED_ITEMS", 100)
        indexed.prepare_scoring()
        yield exact, indexed


@pytest.mark.parametrize(
    ("name", "is_indexed"), [("none", True), ("deny", True), ("allow", True), ("deny most", False)]
)
def test_search_finds_the_exact_lists_and_keeps_the_filters(releases, name, is_indexed, monkeypatch):
    exact, indexed = releases
    items = exact.lists()["item_id"].value_counts(sort=True)["item_id"]
    filters = {
        "none": {},
        "deny": {"deny": items.head(30).to_list()},
        "allow": {"allow": exact.bundle.items.head(60).to_list()},
        "deny most": {"deny": exact.bundle.items.head(1100).to_list()},
    }[name]
    histories = (
        exact.bundle.log.to_frame().group_by("user_id", maintain_order=True).agg("item_id")["item_id"][:25]
    )
    expected = [exact.recommend_for(history, **filters)["item_id"] for history in histories]
    searches, retrieve = [], ScoreMatrix.retrieve
    monkeypatch.setattr(
        ScoreMatrix, "retrieve", lambda *args: searches.append(args[3].search) or retrieve(*args)
    )
    actual = [indexed.recommend_for(history, **filters)["item_id"] for history in histories]
    assert {isinstance(search, ApproximateSearch) for search in searches} == {is_indexed}
    assert len({len(search._indexes) for search in searches if search}) <= 1  # no query adds an index
    assert [len(items) for items in actual] == [10] * len(histories)
    found = pl.concat(items.is_in(other.implode()) for items, other in zip(expected, actual, strict=True))
    assert found.mean() >= 0.9
    assert set(pl.concat(actual)) <= set(filters.get("allow", exact.bundle.items)) - set(
        filters.get("deny", ())
    )
