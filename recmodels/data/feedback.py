"""Classification of events as positives, negative feedback or returns, and the resulting exclusions."""

import math
from dataclasses import replace
from enum import IntEnum

import polars as pl

from recmodels.data.log import EXCLUSIONS_SCHEMA, Log

PAIR_COLUMNS = ("user", "item")
MAX_SCALE = 100
LOWEST_RATING = -1e38
OUTLIER_FRACTION = 0.002


class Kind(IntEnum):
    """The values of the event column `kind`. A log without that column holds only `POSITIVE` events."""

    POSITIVE = 0
    NEGATIVE = 1
    RETURN = 2
    """Cancels `quantity` units of the pair's earlier purchases."""
    CANCELLED = 3
    """A purchase whose status column marks it as cancelled."""


def infer_negative_ratings(ratings: pl.Series) -> tuple[float, float] | None:
    """Return the interval [low, high) of `ratings` below the scale's midpoint, or None if it is unbounded."""
    ratings = ratings.drop_nulls()
    if ratings.is_empty():
        return None
    scale_max = math.ceil(ratings.quantile(1 - OUTLIER_FRACTION, "higher") or 0)
    scale_min = ratings.quantile(OUTLIER_FRACTION, "lower") or 0
    lower_bound = LOWEST_RATING
    if scale_min > 0 and (ratings == 0).any():  # the lowest rating of a scale can be very rare
        scale_min = 0
    if scale_max > 2 and scale_min in (0, -1):
        # Some exports write 0 or -1 for "not rated". That value is then the majority of the low ratings.
        rated = ratings.filter(ratings > 0)
        if (ratings == scale_min).sum() > (ratings < scale_max / 2).sum() / 2 and rated.len():
            ratings, scale_min, lower_bound = rated, 1, 1e-6
    if scale_min < 0:
        scale_min = -max(scale_max, 1)
    elif scale_max > 1:
        scale_min = min(scale_min, 1)
    else:
        scale_min = 0
    quarter = (scale_max - scale_min) / 4
    # The distribution of counts is right-skewed, unlike that of ratings.
    is_right_skewed = 4 * (ratings >= scale_max - quarter).sum() < (ratings <= scale_min + quarter).sum()
    if (
        not 0 < scale_max <= MAX_SCALE
        or (scale_max, scale_min) == (2, 1)
        or (scale_max > 1 and is_right_skewed)
    ):
        return None
    return lower_bound, (scale_min + scale_max) / 2


def get_kinds(events: pl.DataFrame, negative_ratings: tuple[float, float] | None) -> pl.Series:
    """Return the `Kind` of each row of `events`, from its `kind` and `rating` columns."""
    kinds = events["kind"] if "kind" in events.columns else pl.zeros(len(events), pl.UInt8, eager=True)
    if negative_ratings and "rating" in events.columns:
        low, high = (pl.lit(bound, pl.Float32) for bound in negative_ratings)
        is_low = pl.col("rating").is_between(low, high, "left")
        kinds = events.select(pl.when(is_low).then(Kind.NEGATIVE.value).otherwise(kinds)).to_series()
    return kinds.fill_null(Kind.POSITIVE.value).cast(pl.UInt8).rename("kind")


def select_positives(log: Log) -> Log:
    """Return the positive events of `log`, with the pairs of its other events added to `exclusions`.

    Negative feedback removes the events of its (user, item) pair up to its own time. A return cancels the
    pair's latest earlier purchases, which are its target events. A partial return reduces `quantity` and `revenue`.
    """
    if "kind" not in log.events.columns and not log.negative_ratings:
        return log
    kinds = get_kinds(log.events, log.negative_ratings)
    is_positive = kinds == Kind.POSITIVE.value
    positives = log.events.drop("kind", strict=False)
    if is_positive.all():
        return replace(log, events=positives)
    events = positives.with_columns(kinds).with_row_index()
    if not log.has_time:
        events = events.with_columns(time=0)
    negatives = (
        events.filter(kind=Kind.NEGATIVE.value).group_by(PAIR_COLUMNS).agg(negative_time=pl.max("time"))
    )
    overridden = events.join(negatives, PAIR_COLUMNS).filter(pl.col("time") <= pl.col("negative_time"))
    # An order that was exported before and after its cancellation has two rows with one time.
    orders = events.filter(pl.Series(log.is_target) | ~is_positive)
    cancelled = orders.join(orders.filter(kind=Kind.CANCELLED.value), [*PAIR_COLUMNS, "time"], "semi")
    remaining = _subtract_returns(orders)
    for removed in (overridden, cancelled, remaining.filter(pl.col("quantity") < 1e-6)):
        is_positive.scatter(removed["index"], False)
    if "quantity" in positives.columns:
        quantities = positives["quantity"].clone().scatter(remaining["index"], remaining["quantity"])
        if "revenue" in positives.columns:
            kept_fractions = (quantities / positives["quantity"].replace(0, None)).fill_null(1)
            positives = positives.with_columns(positives["revenue"] * kept_fractions)
        positives = positives.with_columns(quantities)

    non_positives = events.remove(kind=Kind.POSITIVE.value)
    exclusions = pl.DataFrame(
        [
            log.ids.users.gather(non_positives["user"]).rename("user_id"),
            log.ids.items.gather(non_positives["item"]).rename("item_id"),
            (non_positives["kind"] == Kind.NEGATIVE.value).rename("negative"),
        ],
        EXCLUSIONS_SCHEMA,
    )
    return replace(log, events=positives).filter_events(is_positive).add_exclusions(exclusions)


def _subtract_returns(events: pl.DataFrame) -> pl.DataFrame:
    """Return `index` and remaining `quantity` of the purchases of each pair with a return, sorted by `index`."""
    is_return = pl.col("kind") == Kind.RETURN.value
    quantity = pl.col("quantity") if "quantity" in events.columns else pl.lit(None)
    affected = (
        events.filter(is_return | (pl.col("kind") == Kind.POSITIVE.value))
        .join(events.filter(is_return), PAIR_COLUMNS, "semi")
        .with_columns(quantity=quantity.cast(pl.Float64).replace(0, None))
        .sort("time", "kind", "index", descending=True)
    )
    # A return without a quantity cancels all units of one purchase.
    purchased = pl.when(~is_return).then(pl.col("quantity").fill_null(1)).backward_fill()
    change = pl.when(is_return).then(pl.col("quantity").fill_null(purchased)).otherwise(-purchased)
    # In reverse time order, a purchase's remaining quantity is the decrease in the balance's running minimum.
    minimum = change.fill_null(0).cum_sum().cum_min().clip(upper_bound=0)
    affected = affected.with_columns(minimum=minimum.over(PAIR_COLUMNS))
    remaining = (pl.col("minimum").shift(fill_value=0) - pl.col("minimum")).over(PAIR_COLUMNS)
    purchases = affected.with_columns(quantity=remaining.cast(pl.Float32)).remove(is_return)
    return purchases.select("index", "quantity").sort("index")
