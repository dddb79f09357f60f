"""The content model in a run: its membership in the blend, and its cache key."""

import polars as pl
import pytest

from recmodels.errors import InputError
from recmodels.pipeline.fits.plan import plan_models
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.run import Run
from tests.shop import list_computed_stages


def write_catalogue(shop, catalogue):
    path = shop.directory / "items.parquet"
    catalogue.write_parquet(path)
    return f"data.catalogue={path}"


def plan_blend(shop, *overrides):
    run = Run(shop.load_settings(*overrides), "cpu")
    catalogue = fitting.ingest_data(run).source / "catalogue"
    return plan_models(run, ["blend"], run.settings.by_model, catalogue)[0]


def test_content_joins_only_the_default_members_and_only_with_text(shop):
    (default,) = plan_models(Run(shop.load_settings(), "cpu"), ["blend"], shop.load_settings().by_model)
    assert plan_blend(shop) == default
    assert (
        plan_blend(shop, write_catalogue(shop, shop.catalogue.select("item_id", available=True))) == default
    )
    with_text = write_catalogue(shop, shop.catalogue)
    assert plan_blend(shop, with_text).settings["members"] == [*default.settings["members"], "content"]
    assert plan_blend(shop, with_text, 'blend.members=["ease"]').settings["members"] == ["ease"]


@pytest.mark.parametrize("overrides", [["models=content"], ["models=blend", 'blend.members=["content"]']])
def test_content_without_text_is_an_error(shop, overrides):
    with pytest.raises(InputError, match=r"content needs the items' text.*data\.catalogue"):
        shop.run_pipeline(*overrides)


def test_content_is_refitted_for_new_text_but_not_for_stock_or_prices(shop):
    def is_trained(catalogue):
        outcome = shop.run_pipeline("models=content", write_catalogue(shop, catalogue), until="train")
        return "train" in list_computed_stages(outcome)

    assert is_trained(shop.catalogue)
    row_index = pl.int_range(pl.len())
    assert not is_trained(shop.catalogue.reverse().with_columns(available=row_index > 3, price=row_index / 4))
    assert is_trained(shop.catalogue.with_columns(pl.col("title") + " xl"))


def test_a_release_with_content_in_its_blend_has_personalized_lists(shop):
    members = 'blend.members=["ease", "content"]'
    shop.run_pipeline("models=blend", members, write_catalogue(shop, shop.catalogue))
    assert "content" in shop.dataset.get_live_release().manifest["models"]
    assert (shop.read_lists()["source"] == "model").all()
