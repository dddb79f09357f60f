"""Orders, repeat purchases, views and item attributes for the generated shop, so that every list type has data."""

import numpy as np
import polars as pl

BRANDS = ("Alder", "Brightwell", "Corvid", "Dunmore", "Elmstead", "Farrow")
REORDER_DAYS = {"Candle": 14, "Chew Toy": 21, "Notebook": 28, "Pepper Mill": 35, "Jigsaw": 35, "Towel": 42}
"""The products that are bought again, with the typical interval."""
MAX_REORDER_COUNT = 12
NEW_ITEM_STEP = 20
"""Every item at this step in the catalogue has no events."""
VIEW_FRACTION = 0.5


def extend_shop(
    purchases: pl.DataFrame, catalogue: pl.DataFrame, seed: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the output of `generate_shop` with the event columns `event` and `order_id`, and more attributes."""
    rng = np.random.default_rng(seed)
    catalogue = _add_attributes(catalogue, rng)
    new_items = catalogue.gather_every(NEW_ITEM_STEP, NEW_ITEM_STEP - 1)
    products = catalogue.join(new_items, "item_id", "anti", maintain_order="left").select(
        "item_id", "product"
    )
    lines = _group_into_orders(purchases).join(products, "item_id", maintain_order="left")
    lines = pl.concat([lines, _draw_reorders(lines, rng)]).unique(
        ["order_id", "item_id"], maintain_order=True
    )
    views = _draw_views(lines, products, rng)
    events = pl.concat(
        [views.with_columns(event=pl.lit("view")), lines.with_columns(event=pl.lit("purchase"))],
        how="diagonal",
    )
    events = events.select("user_id", "item_id", "time", "event", "order_id")
    return events.sort("time", maintain_order=True), catalogue.drop("product")


def _add_attributes(catalogue: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """A title is a style, a colour and a product. The colours of one style and product form a product group."""
    words = (
        catalogue["title"]
        .str.splitn(" ", 3)
        .struct.rename_fields(["style", "colour", "product"])
        .struct.unnest()
    )
    groups = (words["style"] + " " + words["product"]).rank("dense")
    return catalogue.with_columns(
        category=pl.col("category") + " > " + words["product"],
        price=(np.ceil(rng.lognormal(3, 0.6, len(groups) + 1)) - 0.01).round(2)[groups],
        brand=rng.choice(BRANDS, len(groups) + 1)[groups],
        product_group="group-" + groups.cast(pl.String),
        product=words["product"],
    )


def _group_into_orders(purchases: pl.DataFrame) -> pl.DataFrame:
    """A user's purchases within an hour of the previous one form an order, at the time of the first."""
    is_start = (pl.col("time").diff() > pl.duration(hours=1)).fill_null(True)
    lines = purchases.with_columns(time=pl.when(is_start).then("time").forward_fill().over("user_id"))
    order_number = pl.struct("time", "user_id").rank("dense")
    return lines.with_columns(order_id="order-" + order_number.cast(pl.String))


def _draw_reorders(lines: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """A buyer of a product in `REORDER_DAYS` has an interval, and adds the item to the first order after each."""
    pairs = lines.filter(pl.col("product").is_in(REORDER_DAYS)).unique(
        ["user_id", "item_id"], maintain_order=True
    )
    days = pl.col("product").replace_strict(REORDER_DAYS, return_dtype=pl.Float64)
    due_times = (
        pairs.with_columns(days=days * rng.lognormal(0, 0.3, len(pairs)))
        .filter(rng.random(len(pairs)) < 0.5)
        .join(
            pl.DataFrame({"step": range(1, MAX_REORDER_COUNT + 1)}), how="cross", maintain_order="left_right"
        )
        .select(
            "user_id",
            "item_id",
            "product",
            due=pl.col("time") + pl.duration(days=pl.col("days") * pl.col("step")),
        )
    )
    orders = (
        lines.select("user_id", "time", "order_id")
        .unique(maintain_order=True)
        .sort("time", maintain_order=True)
    )
    reorders = due_times.sort("due", maintain_order=True).join_asof(
        orders, left_on="due", right_on="time", by="user_id", strategy="forward", check_sortedness=False
    )
    return reorders.drop_nulls().select(lines.columns)


def _draw_views(lines: pl.DataFrame, products: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Some purchases follow a view of the item, and of another item of the same product, by minutes to days."""
    viewed = lines.filter(rng.random(len(lines)) < VIEW_FRACTION)
    items = products.group_by("product").agg(items="item_id")
    alternatives = viewed.join(items, "product", maintain_order="left").select(
        pl.col("items").list.get((pl.col("items").list.len() * rng.random(len(viewed))).cast(pl.Int64))
    )
    lead_seconds = pl.Series(rng.lognormal(9, 2, len(viewed)).clip(60, 7 * 86_400).astype(np.int64))
    views = viewed.select(
        "user_id", "item_id", time=pl.col("time") - pl.duration(seconds=pl.lit(lead_seconds))
    )
    views = pl.concat([views.with_columns(item_id=alternatives.to_series()), views])
    return views.filter(pl.col("time") >= lines["time"].min())
