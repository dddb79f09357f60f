import sys
from datetime import timedelta

import polars as pl
import pytest

from recmodels.data.demo import END, generate_shop, main
from recmodels.data.demo_extension import extend_shop
from recmodels.scenarios.registry import SCENARIO_TYPES
from recmodels.settings import Settings
from recmodels.sources.ingest import read_log


def test_generate_shop_returns_requested_size_and_is_deterministic():
    events, catalogue = generate_shop(users=50, items=30, events=2000, days=10)
    assert (len(events), events["user_id"].n_unique(), catalogue["item_id"].n_unique()) == (2000, 50, 30)
    assert set(events["item_id"]) <= set(catalogue["item_id"])
    assert events["time"].is_sorted()
    assert END - timedelta(days=10) <= events["time"].min() < END - timedelta(days=9)
    assert events.equals(generate_shop(50, 30, 2000, 10)[0])
    assert not events.equals(generate_shop(50, 30, 2000, 10, seed=1)[0])


def test_generate_shop_limits_each_user_to_three_categories():
    events, catalogue = generate_shop(users=50, items=100, events=5000)
    category_counts = events.join(catalogue, "item_id").group_by("user_id").agg(pl.col("category").n_unique())
    assert (category_counts["category"].max(), catalogue["category"].n_unique()) == (3, 10)


def test_generate_shop_supports_minimum_sizes():
    assert generate_shop(1, 1, 1, 1)[0].row(0)[:2] == ("user-1", "item-1")


@pytest.mark.parametrize("output_format", ["csv", "parquet"])
def test_main_writes_config_that_loads_generated_log(tmp_path, monkeypatch, output_format):
    arguments = [str(tmp_path), "--events=500", "--plain", f"--format={output_format}"]
    monkeypatch.setattr(sys, "argv", ["demo", *arguments])
    main()
    settings = Settings.load(str(tmp_path / "config.toml"))
    loaded = read_log(settings.sources, settings.data).to_frame()
    assert sorted(loaded.rows()) == sorted(generate_shop(events=500)[0].rows())


def test_main_configures_every_list_type(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo", str(tmp_path), "--events=2000"])
    main()
    settings = Settings.load(str(tmp_path / "config.toml"))
    assert {"personalized", *(scenario.type for scenario in settings.scenarios.values())} == set(
        SCENARIO_TYPES
    )
    log = read_log(settings.sources, settings.data)
    assert (log.event_types, log.target_types) == (("purchase", "view"), ("purchase",))
    assert "basket" in log.events.columns


def test_extended_shop_has_orders_repeats_views_and_new_items():
    shop = generate_shop(users=200, items=100, events=4000)
    events, catalogue = extend_shop(*shop, seed=0)
    assert events.equals(extend_shop(*shop, seed=0)[0])
    assert events["time"].is_sorted()
    assert (events["order_id"].is_null() == (events["event"] == "view")).all()
    purchases = events.filter(event="purchase")
    orders = purchases.group_by("order_id").agg(pl.len(), pl.col("user_id", "time").n_unique())
    assert (orders["user_id"].max(), orders["time"].max()) == (1, 1)
    assert (orders["len"] > 1).mean() > 0.5
    assert purchases.select("user_id", "item_id").is_duplicated().mean() > 0.2
    assert len(catalogue.join(events, "item_id", "anti")) >= 5
    assert catalogue["product_group"].n_unique() < len(catalogue)


def test_extended_shop_supports_minimum_sizes():
    assert len(extend_shop(*generate_shop(1, 1, 1, 1), seed=0)[0].filter(event="purchase")) == 1


def test_main_rejects_size_below_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["demo", str(tmp_path), "--users=0"])
    with pytest.raises(SystemExit):
        main()
    assert "--users must be at least 1" in capsys.readouterr().err
