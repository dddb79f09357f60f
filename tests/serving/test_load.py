"""`recmodels.load`, and the release directories that it reads."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from polars.testing import assert_frame_equal

import recmodels
from recmodels.errors import InputError, RecmodelsError
from recmodels.models.storage import SavedModel, save_model
from recmodels.pipeline.graph import run_pipeline
from recmodels.ranking.settings import ModelSettings
from recmodels.scenarios.rules import RuleData
from recmodels.serving.recommender import Recommender
from recmodels.settings import Settings


def test_load_returns_live_release_of_dataset(publish_release, nested_events, tmp_path):
    first = publish_release(nested_events, k=1, lake=tmp_path)
    second = publish_release(nested_events, k=2, lake=tmp_path)
    assert (recmodels.load(str(tmp_path)).release, second.k, first.k) == (second.release, 2, 1)
    publish_release(nested_events, "trending", lake=tmp_path, name="other")
    assert recmodels.load(tmp_path, "other").model == "trending"
    with pytest.raises(InputError, match="other, shop"):
        recmodels.load(tmp_path)


def test_load_raises_on_empty_lake(tmp_path):
    with pytest.raises(InputError, match="recmodels run"):
        recmodels.load(tmp_path)


def test_loaded_release_serves_queries_after_directory_removal(publish_release, nested_events, tmp_path):
    release = publish_release(nested_events, lake=tmp_path / "lake")
    shutil.rmtree(tmp_path / "lake")
    assert release.recommend_for(["a"])["item_id"].to_list() == ["b", "c", "d"]


@pytest.mark.parametrize("byte_count", [None, 0, 20])
@pytest.mark.parametrize(
    "name",
    ["serving.json", "lists.parquet", "log/events.parquet", "model/model.json", "model/state.safetensors"],
)
def test_query_raises_on_missing_or_truncated_file(
    publish_release, nested_events, tmp_path, name, byte_count
):
    file = publish_release(nested_events, lake=tmp_path).bundle.directory / name
    prefix = file.read_bytes()[:byte_count]
    file.unlink()
    if byte_count is not None:
        file.write_bytes(prefix)
    with pytest.raises(InputError, match="is corrupt"):
        recmodels.load(tmp_path).recommend_for(["a"])


def test_load_raises_on_newer_format(publish_release, nested_events, tmp_path):
    (publish_release(nested_events, lake=tmp_path).bundle.directory / "serving.json").write_text(
        '{"format": 99}'
    )
    with pytest.raises(InputError, match="upgrade recmodels"):
        recmodels.load(tmp_path)


def test_save_model_round_trips_non_contiguous_arrays(tmp_path):
    matrix = np.arange(12.0).reshape(3, 4)
    state = {"transposed": matrix.T, "strided": matrix[:, ::2], "empty": matrix[:0]}
    save_model(tmp_path, "popular", ModelSettings(), state)
    assert {name: array.tolist() for name, array in SavedModel(tmp_path).load_state().items()} == {
        name: array.tolist() for name, array in state.items()
    }
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1


def test_blend_release_includes_members(shop_data, tmp_path):
    shop_data[0].write_parquet(tmp_path / "log.parquet")
    overrides = ["models=blend", 'blend.members=["ease", "transitions"]', "k=5"]
    directory = run_pipeline(
        Settings.load(None, overrides, sources=[tmp_path / "log.parquet"], lake=tmp_path / "lake")
    ).release
    release = Recommender(directory.rename(tmp_path / "moved"))
    shutil.rmtree(tmp_path / "lake")
    stored = release.lists()
    assert_frame_equal(release.recommend(deny=[])["score",], stored["score",], abs_tol=1e-4)
    user, item = stored.row(0)[:2]
    assert set(release.explain(user, item)["item_id"]) <= set(shop_data[0].filter(user_id=user)["item_id"])
    assert set(release.similar(item)["source"]) == {"model"}


def test_query_raises_in_forked_process(popular_release):
    script = """
import multiprocessing, sys, recmodels
release = recmodels.load(sys.argv[1])
def count_rows(user): return release.recommend([user]).height
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map_async(count_rows, ["u0"]).get(60)
"""
    lake = popular_release.bundle.directory.parents[3]
    result = subprocess.run([sys.executable, "-c", script, lake], capture_output=True, text=True)
    assert "RecmodelsError: this process was forked" in result.stderr


def test_every_query_checks_process_id(popular_release, monkeypatch):
    catalogue = popular_release.bundle.catalogue
    queries = [
        popular_release.lists,
        lambda: popular_release.rank_all_keys("main", RuleData(catalogue)),
        lambda: popular_release.recommend("u0"),
        lambda: popular_release.recommend_for(["a"]),
        lambda: popular_release.similar("a"),
        lambda: popular_release.explain("u0", "b"),
    ]
    for query in queries:
        query()  # fills the cached properties
    child_process_id = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child_process_id)
    for query in queries:
        with pytest.raises(RecmodelsError, match="was forked"):
            query()
