"""Consecutive runs: new files, the gate, warm starts, rollback, status and clean-up."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from recmodels.errors import InputError
from recmodels.lake.artifacts import Lake
from recmodels.lake.files import get_directory_bytes
from recmodels.pipeline.operations.maintenance import clean_lake, roll_back_dataset
from recmodels.pipeline.operations.status import format_status
from recmodels.pipeline.publishing.releasing import GateBlockedError
from tests.shop import Shop, list_computed_stages

LIGHTGCN = "models=lightgcn"


def read_fit_records(shop):
    chains = shop.dataset.get_live_release().manifest["chains"]
    return chains["evaluation"]["lightgcn"], chains["refit"]["lightgcn"]


def publish_two_releases(shop, *overrides):
    first = shop.run_pipeline(*overrides).release
    shop.add_day()
    return first, shop.run_pipeline(*overrides).release


def rename_item_ids(shop):
    shop.edit_log(lambda log: log.with_columns(pl.col("item_id").str.replace("item", "sku")))


def test_ingest_parses_only_new_file(shop):
    shop.add_day()
    shop.run_pipeline()
    shop.add_day()
    cache_hits = sorted(timing.cached for timing in shop.run_pipeline().timings if timing.stage == "ingest")
    assert cache_hits == [False, False, True, True]  # the new file, and the combined log
    assert len(shop.dataset.list_releases()) == 2


def test_warm_start_continues_both_chains_with_new_users_and_items(shop):
    shop.run_pipeline(LIGHTGCN)
    first_records = read_fit_records(shop)
    assert [record["start"] for record in first_records] == [None, None]
    with shop.add_day().open("a") as file:
        file.write(f"new-user,new-item,{shop.until - timedelta(hours=1):%Y-%m-%dT%H:%M:%S.000000+0000}\n")
    shop.run_pipeline(LIGHTGCN)
    assert [record["start"]["fit"] for record in read_fit_records(shop)] == [
        record["fit"] for record in first_records
    ]
    assert "new-user" in shop.read_lists()["user_id"]
    assert shop.read_lists()["score"].is_finite().all()
    assert list_computed_stages(shop.run_pipeline(LIGHTGCN)) == set()


def test_relative_window_publishes_each_night_with_warm_start(shop):
    shop.run_pipeline(LIGHTGCN)
    for _ in range(2):
        previous_fit = read_fit_records(shop)[1]["fit"]
        shop.add_day()
        shop.run_pipeline(LIGHTGCN, "data.since=-4w")
        assert read_fit_records(shop)[1]["start"]["fit"] == previous_fit


def test_misspelt_target_event_names_nearest_type(shop):
    with pytest.raises(InputError, match="the log has no event types"):
        shop.run_pipeline("data.target_events=buy")
    shop.edit_log(lambda log: log.with_columns(event=pl.lit("purchase")))
    with pytest.raises(InputError, match="target_events: unknown event 'purchse'; the nearest is 'purchase'"):
        shop.run_pipeline("data.target_events=purchse")


def test_forced_rerun_after_clean_uses_same_warm_start(shop):
    publish_two_releases(shop, LIGHTGCN)
    lists = shop.read_lists()
    clean_lake(shop.load_settings(), 1)
    assert list_computed_stages(shop.run_pipeline(LIGHTGCN, rerun=["train", "recommend"])) == {
        "train",
        "recommend",
    }
    assert shop.read_lists().equals(lists)


@pytest.mark.parametrize("change", ["lightgcn.layers=2", "seed=1", "warm_start=false"])
def test_changed_settings_disable_warm_start(shop, change):
    shop.run_pipeline(LIGHTGCN)
    shop.add_day()
    shop.run_pipeline(LIGHTGCN, change)
    assert [record["start"] for record in read_fit_records(shop)] == [None, None]


def test_warm_start_skips_fit_trained_on_holdout_events(shop):
    newest = shop.add_day()
    shop.run_pipeline(LIGHTGCN)
    newest.unlink()
    shop.run_pipeline(LIGHTGCN, force=True)
    assert [record["start"] for record in read_fit_records(shop)] == [None, None]


def test_blocked_run_keeps_live_release_until_forced(shop):
    live, lists = shop.run_pipeline().release, shop.output.read_bytes()
    rename_item_ids(shop)
    for _ in range(2):
        with pytest.raises(GateBlockedError, match="Surviving pairs"):
            shop.run_pipeline()
    assert (shop.dataset.get_live_release().directory, shop.output.read_bytes()) == (live, lists)
    assert "forced past the gate" in shop.run_pipeline(force=True).summary
    assert "sku" in shop.output.read_text()
    assert "forced past the gate" in format_status(shop.load_settings())


def test_gate_blocks_settings_worse_than_incumbent(shop):
    shop.run_pipeline("models=ease")
    with pytest.raises(GateBlockedError, match="live settings"):
        shop.run_pipeline("models=popular")


def test_run_raises_on_stale_log(shop):
    shop.run_pipeline()
    changed_at = datetime.now(UTC) - timedelta(days=3)
    shop.dataset.write_record(
        "last_run", shop.dataset.read_record("last_run") | {"since": changed_at.isoformat()}
    )
    shop.run_pipeline("stale_days=4")
    for _ in range(2):
        with pytest.raises(InputError, match="exceeds stale_days=2"):
            shop.run_pipeline("stale_days=2")
    shop.add_day()
    assert "Published" in shop.run_pipeline("stale_days=2").summary


def test_rollback_restores_output_and_persists_through_unchanged_run(shop):
    first, second = publish_two_releases(shop, LIGHTGCN)
    roll_back_dataset(shop.load_settings())
    assert set(pl.read_csv(shop.output)["release"]) == {first.name}
    clean_lake(shop.load_settings())
    outcome = shop.run_pipeline(LIGHTGCN)
    assert (outcome.release, list_computed_stages(outcome)) == (first, set())
    assert set(pl.read_csv(shop.output)["release"]) == {first.name}
    shop.add_day()
    assert shop.run_pipeline(LIGHTGCN).release not in (first, second)


def test_rollback_keeps_pointer_when_output_is_unwritable(shop):
    (shop.directory / "out").mkdir()
    _, second = publish_two_releases(shop, f"output={shop.directory / 'out' / 'lists.csv'}")
    (shop.directory / "out").rename(shop.directory / "moved")
    with pytest.raises(InputError, match="does not exist"):
        roll_back_dataset(shop.load_settings())
    assert shop.dataset.get_live_release().directory == second


def test_corrupt_live_release_is_reported_and_replaced(shop):
    shop.run_pipeline()
    shop.dataset.get_live_release().lists.write_bytes(b"")
    assert "corrupt" in format_status(shop.load_settings())
    shop.run_pipeline()
    assert shop.dataset.get_live_release().is_intact()


def test_status_scores_lists_on_later_events(shop):
    first, second = publish_two_releases(shop)
    text = format_status(shop.load_settings())
    assert f"live  {second.name}  svd\n        {first.name}  svd" in text
    assert "The live release: no events have arrived since" in text
    assert "recall@5" in text.partition("The previous release")[2]
    event_count = len(pl.read_csv(shop.add_day()))
    assert f"The live release: {event_count} events since" in format_status(shop.load_settings())
    shop.log_file.write_text("invalid\n")
    assert "The log cannot be read now" in format_status(shop.load_settings())


def test_clean_bounds_lake_size_and_keeps_cache_of_last_run(shop):
    sizes = []
    for _ in range(4):
        shop.add_day()
        shop.run_pipeline(LIGHTGCN, "keep.releases=2", "keep.reports=1")
        format_status(shop.load_settings())
        clean_lake(shop.load_settings())
        sizes.append(get_directory_bytes(shop.lake))
    assert sizes[3] < 1.1 * sizes[1]
    assert len(shop.dataset.list_releases()) == len(shop.dataset.list_reports()) == 2
    assert all(Lake(shop.lake).find_artifact(record["start"]["fit"]) for record in read_fit_records(shop))
    assert list_computed_stages(shop.run_pipeline(LIGHTGCN)) == set()


def test_clean_ignores_retention_settings_of_other_dataset(shop, tmp_path):
    publish_two_releases(shop)
    other_shop = Shop(tmp_path / "other")
    overrides = "name=other", f"lake={shop.lake}", "keep.releases=1"
    other_shop.run_pipeline(*overrides)
    clean_lake(other_shop.load_settings(*overrides))
    assert len(shop.dataset.list_releases()) == 2
