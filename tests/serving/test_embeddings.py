import numpy as np
import polars as pl
import pytest

import recmodels
from recmodels.errors import InputError
from recmodels.flows.cli.main import main
from recmodels.models.registry import MODELS, get_model_class
from recmodels.ranking.embedding import EmbeddingModel

EMBEDDING_MODELS = [name for name in MODELS if issubclass(get_model_class(name), EmbeddingModel)]


def assert_vectors_reproduce_lists(users, items, lists, events):
    scores = users["embedding"].to_numpy().astype(float) @ items["embedding"].to_numpy().T
    tolerance = 1e-5 * np.abs(scores).max()

    def find_cells(frame):
        return users["user_id"].search_sorted(frame["user_id"]).to_numpy(), items["item_id"].search_sorted(
            frame["item_id"]
        ).to_numpy()

    scores[find_cells(events)] = -np.inf
    rows, columns = find_cells(lists)
    assert len(np.unique(rows)) == len(users)
    np.testing.assert_allclose(scores[rows, columns], lists["score"], atol=tolerance)
    # Comparing the scores at each rank allows either order of tied items.
    np.testing.assert_allclose(-np.sort(-scores)[rows, lists["rank"] - 1], lists["score"], atol=tolerance)


@pytest.fixture(scope="module")
def blend(shop_data):
    return recmodels.fit(
        shop_data[0], "blend", members=["svd", "item-knn", "popular"], signals=False, svd={"rank": 4}
    )


@pytest.mark.parametrize("name", EMBEDDING_MODELS)
def test_vectors_reproduce_the_unfiltered_lists(name, shop_data, monkeypatch):
    monkeypatch.setattr("recmodels.serving.embeddings.BLOCK_USERS", 70)
    settings = {"epochs": 2} if "epochs" in get_model_class(name).Settings.model_fields else {}
    release = recmodels.fit(shop_data[0], name, **settings, **({"trend": 1} if name == "biinfgcn" else {}))
    users, items = release.get_user_embeddings(), release.get_item_embeddings()
    assert_vectors_reproduce_lists(users, items, release.lists(), shop_data[0])
    if name == "biinfgcn":  # its trend is an item bias
        assert (users["embedding"].arr.last() == 1).all() and items["embedding"].arr.last().n_unique() > 1


def test_model_without_vectors_is_an_error(ease_release, blend):
    with pytest.raises(InputError, match=r"scores of ease are not a dot product.*publish an embedding model"):
        ease_release.get_item_embeddings()
    for member in (None, "item-knn"):
        with pytest.raises(InputError, match=r"members that have vectors: svd, popular$"):
            blend.get_user_embeddings(member)
    with pytest.raises(InputError, match="unknown member 'lfm'"):
        blend.get_user_embeddings("lfm")


def test_command_exports_each_embedding_member_of_a_blend(blend, shop_data, tmp_path):
    directory, output = blend.save(tmp_path / "lake"), tmp_path / "vectors"
    arguments = ["export", f"--lake={tmp_path / 'lake'}", f"--output={output}"]
    assert main(arguments) == 0
    assert sorted(path.name for path in output.iterdir()) == ["popular", "svd"]
    users, items = (
        pl.read_parquet(output / "svd" / f"{entity}_embeddings.parquet") for entity in ("user", "item")
    )
    assert_vectors_reproduce_lists(
        users, items, recmodels.fit(shop_data[0], "svd", rank=4).lists(), shop_data[0]
    )
    assert users["release"][0] == directory.name

    for suffix in ("csv", "jsonl"):
        assert main([*arguments, "--member=svd", f"--format={suffix}"]) == 0
    vectors = items["embedding"].to_numpy()
    np.testing.assert_allclose(
        pl.read_csv(output / "item_embeddings.csv").select("^embedding_.*$"), vectors, 1e-6
    )
    np.testing.assert_allclose(
        pl.read_ndjson(output / "item_embeddings.jsonl")["embedding"].to_list(), vectors, 1e-6
    )
    assert main([*arguments, f"--output={directory}"]) == 1
