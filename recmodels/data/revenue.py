"""The event column `revenue`, whose sum over any events of a classified log is their net revenue."""

import polars as pl

from recmodels.data.feedback import PAIR_COLUMNS, Kind


def compute_revenue(events: pl.DataFrame) -> pl.Series:
    """Return `price` times `quantity` for each of the parsed `events`, or null where `price` is null.

    The result is negative for a return, and 0 for any other event that is not a completed purchase.
    """

    def get_column(name: str, default: int) -> pl.Expr:
        return pl.col(name).fill_null(default) if name in events.columns else pl.lit(default)

    amount = pl.col("price") * get_column("quantity", 1)
    kind = get_column("kind", Kind.POSITIVE.value)
    is_purchase = (kind == Kind.POSITIVE.value) & get_column("target", True)
    revenue = pl.when(kind == Kind.RETURN.value).then(-amount.abs()).otherwise(amount * is_purchase)
    return events.select(revenue=revenue).to_series()


def clear_cancelled_revenue(events: pl.DataFrame) -> pl.DataFrame:
    """Set `revenue` to 0 for the purchases in `events` that were exported again as cancelled."""
    if not {"revenue", "kind"} <= set(events.columns):
        return events
    key_columns = [name for name in (*PAIR_COLUMNS, "time") if name in events.columns]
    cancellations = events.filter(kind=Kind.CANCELLED.value)
    cancelled = events.with_row_index().join(cancellations, key_columns, "semi")
    return events.with_columns(events["revenue"].clone().scatter(cancelled["index"].sort(), 0))
