"""End-to-end runs on faulty logs, catalogues and settings."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import recmodels
from recmodels.pipeline.publishing.releasing import GateBlockedError

TIME, USER, ITEM = pl.col("time"), pl.col("user_id"), pl.col("item_id")
DAY = timedelta(days=1)


def write_catalogue(shop, catalogue):
    path = shop.directory / "products.csv"
    catalogue.write_csv(path)
    return f"data.catalogue={path}"


def get_outcomes(shop):
    return {
        check["name"]: check["outcome"]
        for check in shop.dataset.get_live_release().manifest["gate"]["checks"]
    }


@pytest.mark.parametrize(("row_count", "years"), [(1, 1), (None, 1), (10, 74)])
def test_misdated_rows_do_not_change_lists(shop, row_count, years):
    shop.run_pipeline("models=trending")
    expected, path = shop.read_lists(), shop.add_day()
    rows = pl.read_csv(path, try_parse_dates=True)[:row_count]
    rows.with_columns(TIME.dt.offset_by(f"{years}y")).write_csv(path)
    shop.run_pipeline("models=trending")
    assert shop.read_lists().equals(expected)
    assert pl.read_parquet(shop.lake / "artifacts/*/rejected/quarantined.parquet").height == len(rows)


@pytest.mark.parametrize(
    "time", [pl.lit("2025-07-01 02:00"), TIME.dt.date().rank("dense")], ids=["load", "day"]
)
def test_log_with_uninformative_times_is_evaluated(shop, time):
    shop.edit_log(lambda log: log.with_columns(time=time))
    shop.run_pipeline("split.window_days=none")
    assert shop.dataset.get_live_release().manifest["evaluated"]


@pytest.mark.parametrize(
    ("edit", "check"),
    [
        (lambda log: log.rename({"time": "Zeitpunkt"}), "Columns"),
        (lambda log: log.remove(TIME.is_between(TIME.max() - 30 * DAY, TIME.max() - 23 * DAY)), "Periods"),
    ],
    ids=["renamed time column", "missing week"],
)
def test_gate_blocks_corrupt_log(shop, edit, check):
    shop.run_pipeline()
    shop.edit_log(edit)
    with pytest.raises(GateBlockedError, match=check):
        shop.run_pipeline()


def test_gate_blocks_backfill(shop):
    shop.run_pipeline()
    with pytest.raises(GateBlockedError, match="is this a backfill"):
        shop.run_pipeline(f"data.before={shop.until - 3 * DAY:%Y-%m-%d}")


def test_gate_blocks_cumulative_user_loss(shop):
    shop.run_pipeline()
    users = shop.events["user_id"].unique().sort()
    shop.edit_log(lambda log: log.remove(USER.is_in(users[:45].implode())))
    shop.run_pipeline()
    shop.edit_log(lambda log: log.remove(USER.is_in(users[:90].implode())))
    with pytest.raises(GateBlockedError, match="over the last 2 releases"):
        shop.run_pipeline()


@pytest.mark.parametrize(
    "edit",
    [lambda items: items.head(4), lambda items: items.rename({"stock": "Bestand"})],
    ids=["truncated", "renamed"],
)
def test_gate_blocks_corrupt_catalogue(shop, edit):
    catalogue = shop.catalogue.select("item_id", stock=pl.int_range(pl.len()) % 2, title="title")
    shop.run_pipeline(write_catalogue(shop, catalogue))
    expected = shop.read_lists()
    with pytest.raises(GateBlockedError, match="Catalogue availability"):
        shop.run_pipeline(write_catalogue(shop, edit(catalogue)))
    assert shop.read_lists().equals(expected)


def test_gate_checks_live_lists_with_few_new_events(shop):
    shop.run_pipeline()
    path = shop.add_day()
    pl.read_csv(path).head(25).write_csv(path)
    shop.run_pipeline()
    assert get_outcomes(shop)["Live lists on new events"] != "skipped"


def test_gate_blocks_coverage_loss_not_caused_by_changed_filter(shop):
    shop.run_pipeline()
    items = shop.catalogue["item_id"].to_list()
    shop.run_pipeline(f"lists.allow={items[:8]}")
    shop.run_pipeline()
    stock = shop.catalogue.select("item_id", stock=ITEM.is_in(items[:8]))
    with pytest.raises(GateBlockedError, match="Coverage"):
        shop.run_pipeline(f"lists.deny={items[-1:]}", write_catalogue(shop, stock), "gate.collapse=0.3")


def test_gate_blocks_configured_model_that_falls_below_trending(shop):
    shop.run_pipeline("models=popular")
    # Five new items get events from just before the holdout windows: high trend, but low total popularity.
    purchases = shop.events.select(USER.unique().sort()).with_columns(
        time=shop.until - 12.6 * DAY * pl.int_range(1, pl.len() + 1) / pl.len()
    )
    new_items = pl.DataFrame({"item_id": [f"new-{index}" for index in range(5)]})
    purchases.join(new_items, how="cross").write_csv(shop.log_file.with_name("new-items.csv"))
    with pytest.raises(GateBlockedError, match="Quality against trending"):
        shop.run_pipeline("models=popular")


@pytest.mark.parametrize(("overrides", "lowest_positive"), [((), 3), (("data.min_rating=4",), 4)])
def test_lists_exclude_low_rated_items(shop, overrides, lowest_positive):
    pairs = shop.events.unique(["user_id", "item_id"], maintain_order=True)
    rated = pairs.with_columns(rating=np.random.default_rng(0).integers(1, 6, len(pairs)))
    rated.write_csv(shop.log_file)
    shop.run_pipeline("lists.keep_seen=true", *overrides)
    negatives = rated.filter(pl.col("rating") < lowest_positive)
    assert shop.read_lists().join(negatives, ["user_id", "item_id"]).is_empty()
    assert shop.read_lists()["user_id"].n_unique() == rated["user_id"].n_unique()
    assert len(recmodels.load(shop.lake).bundle.log) == len(rated) - len(negatives)


def test_cancelled_order_is_excluded_from_history(shop):
    order = pl.DataFrame({"user_id": "ann", "item_id": ["typo", "typo"], "quantity": [900, -900]})
    order.with_columns(time=shop.until - DAY).write_csv(shop.log_file.with_name("order.csv"))
    shop.run_pipeline("models=ease", "lists.keep_seen=true", "k=100")
    assert "typo" not in shop.read_lists()["item_id"]
    assert "ann" in shop.read_lists()["user_id"]


def test_test_file_among_sources_is_excluded_from_training(shop):
    test_path = shop.add_day()
    pl.read_csv(test_path).with_columns(item_id=pl.lit("test-only")).write_csv(test_path)
    shop.run_pipeline(f"test={test_path}")
    assert "test-only" not in recmodels.load(shop.lake).bundle.items


def test_evaluation_applies_filters_but_not_availability(shop):
    def evaluate_svd(*overrides):
        return next(
            result.test
            for result in shop.run_pipeline(*overrides, until="evaluate").results
            if result.name == "svd"
        )

    items = shop.catalogue["item_id"].to_list()
    assert evaluate_svd(f"lists.allow={items[:10]}").bias["items_listed"] <= 10
    sold_out = shop.catalogue.select("item_id", stock=ITEM.is_in(items[:10]), category=pl.lit("a"))
    assert evaluate_svd(write_catalogue(shop, sold_out), "lists.per_category=5").users.equals(
        evaluate_svd().users
    )
