"""Single runs: stage caching, isolation of the test set, and determinism."""

import shutil
import subprocess
import sys
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import recmodels
from recmodels.errors import InputError
from recmodels.lake.artifacts import Lake
from recmodels.lake.files import read_json
from recmodels.pipeline.stages import STAGES
from tests.shop import ROOT, Shop, list_computed_stages

TOWER, MLP = "models=biinfgcn", "models=graph-mlp"
TOWER_STAGES = ["ingest", "split", "edges", "line", "train", "evaluate", "recommend"]


def read_manifests(shop, stage):
    return [read_json(key) for key in shop.lake.glob(f"keys/{stage}-*")]


def test_default_run_computes_all_stages_and_repeat_is_cached(shop):
    first = shop.run_pipeline("models=[]")
    assert list_computed_stages(first) == set(STAGES) - {"publish"}
    assert {"blend", "biinfgcn", "graph-mlp", "trending", "popular"} <= {
        result.name for result in first.results
    }
    lists = pl.read_csv(shop.output)
    assert lists.columns == ["user_id", "item_id", "rank", "score", "source", "release"]
    assert lists["user_id"].n_unique() == pl.read_csv(shop.log_file)["user_id"].n_unique()
    assert lists.join(pl.read_csv(shop.log_file), on=["user_id", "item_id"]).is_empty()
    assert "blend" in shop.dataset.get_live_release().report.read_text()

    output_mtime = shop.output.stat().st_mtime_ns
    second = shop.run_pipeline("models=[]")
    assert list_computed_stages(second) == set()
    assert second.release == first.release
    assert shop.output.stat().st_mtime_ns == output_mtime


def test_release_loads_without_cached_artifacts(shop):
    shop.run_pipeline()
    for directory in ("artifacts", "keys"):
        shutil.rmtree(shop.lake / directory)
    assert len(recmodels.load(shop.lake).recommend_for(shop.events["item_id"][:3])) == 5


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ("lists.deny=['item-01']", {"evaluate", "recommend"}),
        ("k=7", {"evaluate", "recommend"}),
        ("biinfgcn.layers=2", {"train", "evaluate", "recommend"}),
        ("biinfgcn.line.steps=9", {"line", "train", "evaluate", "recommend"}),
        ("gate.max_drop=0.5", set()),
    ],
)
def test_changed_setting_recomputes_only_dependent_stages(shop, change, stages):
    shop.run_pipeline(TOWER)
    assert list_computed_stages(shop.run_pipeline(TOWER, change)) == stages


def test_rerun_with_identical_result_keeps_later_stages_cached(shop):
    shop.run_pipeline(MLP)
    assert list_computed_stages(shop.run_pipeline(MLP, rerun=["svd"])) == {"svd"}


@pytest.mark.parametrize("until", TOWER_STAGES)
def test_until_stops_after_given_stage(shop, until):
    assert list_computed_stages(shop.run_pipeline(TOWER, until=until)) == set(
        TOWER_STAGES[: TOWER_STAGES.index(until) + 1]
    )
    assert shop.dataset.get_live_release() is None
    assert not shop.output.exists()


def test_test_events_do_not_affect_evaluation_fits(shop, tmp_path):
    other_shop, models = Shop(tmp_path / "other"), "models=['biinfgcn', 'graph-mlp', 'ease']"
    shop.run_pipeline(models, until="train")
    test_start = datetime.fromisoformat(read_manifests(shop, "split")[0]["facts"]["cuts"][1])
    item = pl.col("item_id")
    other_shop.edit_log(
        lambda log: log.with_columns(
            pl.when(pl.col("time") > test_start).then(item.reverse()).otherwise(item)
        )
    )
    other_shop.run_pipeline(models, until="train")

    def list_checksums(shop, stage):
        return sorted(str(manifest["checksums"]) for manifest in read_manifests(shop, stage))

    assert list_checksums(shop, "split") != list_checksums(other_shop, "split")
    for stage in ("edges", "line", "svd", "substructures", "train"):
        assert list_checksums(shop, stage) == list_checksums(other_shop, stage) != []


def test_row_order_does_not_affect_lists(shop, tmp_path):
    other_shop = Shop(tmp_path / "other")
    other_shop.edit_log(lambda log: log.sample(fraction=1, shuffle=True, seed=1))
    shop.run_pipeline(TOWER)
    other_shop.run_pipeline(TOWER)
    assert_frame_equal(shop.read_lists(), other_shop.read_lists(), check_exact=True)


def test_ingest_detects_changed_content_with_same_size_and_mtime(shop):
    shop.run_pipeline()
    shutil.copy2(shop.log_file, shop.directory / "before")
    shop.log_file.write_text(shop.log_file.read_text().replace("user-001", "USER-001"))
    shutil.copystat(shop.directory / "before", shop.log_file)
    shop.run_pipeline()
    assert "USER-001" in shop.read_lists()["user_id"]


def test_deleted_artifacts_and_output_are_rebuilt(shop):
    shop.run_pipeline()
    lists = shop.output.read_bytes()
    shop.output.unlink()
    for key in shop.lake.glob("keys/split-*"):
        shutil.rmtree(Lake(shop.lake).find_artifact(key.stem).directory)
    assert list_computed_stages(shop.run_pipeline()) == {"split"}
    assert shop.output.read_bytes() == lists


def test_log_without_holdout_publishes_trending(shop):
    shop.edit_log(lambda log: log.head(30))
    shop.config.write_text(shop.config.read_text().replace("split.window_days = 6", ""))
    assert "Not evaluated" in shop.run_pipeline("models=[]").summary
    assert shop.dataset.get_live_release().manifest["model"] == "trending"


def test_predefined_test_set_is_scored_and_excluded_from_training(shop):
    test = shop.add_day().rename(shop.directory / "test.csv")
    outcome = shop.run_pipeline(f"test={test}")
    assert set(outcome.results[0].test.users["user_id"]) <= set(pl.read_csv(test)["user_id"])
    assert len(recmodels.load(shop.lake).bundle.log) == pl.read_csv(shop.log_file).n_unique()


def test_dry_run_writes_output_and_report_but_no_release(shop):
    assert shop.run_pipeline("publish=false", f"output={shop.output}").release is None
    assert len(pl.read_csv(shop.output)) > 0
    assert len(shop.dataset.list_reports()) == 1
    assert shop.dataset.list_releases() == []


def test_datasets_in_one_lake_are_isolated(shop, tmp_path):
    other_shop = Shop(tmp_path / "other")
    other_shop.edit_log(
        lambda log: log.with_columns("other-" + pl.col("user_id")).rename({"literal": "customer"})
    )
    first_release = shop.run_pipeline().release
    other_shop.run_pipeline("name=other", "data.user=customer", f"lake={shop.lake}")
    assert shop.dataset.get_live_release().directory == first_release
    assert recmodels.load(shop.lake, "other").lists()["user_id"].str.starts_with("other-").all()
    with pytest.raises(InputError, match="several datasets"):
        recmodels.load(shop.lake)


def test_ingest_skips_lake_inside_source_directory(shop):
    lake_override = f"lake={shop.log_file.parent / 'lake'}"
    shop.run_pipeline(lake_override)
    assert list_computed_stages(shop.run_pipeline(lake_override)) == set()


def test_cached_run_imports_neither_torch_nor_prefect(shop):
    shop.run_pipeline(TOWER, "device=cpu")
    script = f"""
import sys
from recmodels.papers import reproduction
from recmodels.pipeline import graph
from recmodels.pipeline.operations import maintenance, status
from recmodels.pipeline.model_selection import tuning
from recmodels.settings import Settings

print(graph.run_pipeline(Settings.load(sys.argv[1], [{TOWER!r}, "device=cpu"])).summary)
print(sorted({{"prefect", "torch"}} & sys.modules.keys()))
"""
    command = [sys.executable, "-c", script, shop.config]
    stdout = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "Nothing has changed" in stdout
    assert stdout.splitlines()[-1] == "[]"
