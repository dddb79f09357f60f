"""Detection of the items in a shop's log that are fees or adjustments rather than products."""

import polars as pl

from recmodels.data.feedback import Kind, get_kinds
from recmodels.data.log import Log

_FEE_WORD = (
    r"(?i)\b(postage|shipping|shipment|delivery|carriage|freight|handling|fee|charge|surcharge|commission|tax|vat"
    r"|duty|discount|coupon|voucher|rebate|refund|adjust(ment)?|rounding|deposit|insurance|tip|gratuity|donation)s?\b"
)
RARE_FORMAT_FRACTION = 0.01
MAX_PRICE_RATIO = 10


def find_fee_items(log: Log, catalogue: pl.DataFrame) -> pl.DataFrame:
    """Return `item_id` and `title` of the probable fees in the classified `log`, the most frequent first.

    An item is one if at least half the words of its title name a fee, or if it shows two of these signs: any such
    word; an id format that under 1% of the items have; prices that differ tenfold, or more returns than purchases.
    A log without baskets, quantities and prices is not a shop's, and has none.
    """
    events = log.events
    if not {"basket", "quantity", "revenue"} & set(events.columns):
        return catalogue["item_id", "title"].clear()
    is_irregular = (pl.col("kind") == Kind.RETURN.value).mean() > 0.5
    if "revenue" in events.columns:
        quantity = pl.col("quantity").fill_null(1) if "quantity" in events.columns else 1
        prices = (pl.col("revenue").abs() / quantity).filter(pl.col("revenue") != 0)
        is_irregular |= (prices.quantile(0.9) > MAX_PRICE_RATIO * prices.quantile(0.1)).fill_null(False)
    items = (
        events.with_columns(get_kinds(events, None)).group_by("item").agg(pl.len(), is_irregular=is_irregular)
    )
    items = items.with_columns(item_id=log.ids.items.gather(items["item"]))
    items = items.join(catalogue["item_id", "title"], "item_id", "left")

    text = pl.coalesce("title", "item_id").str.replace_all("_", " ")
    fee_word_count, word_count = (text.str.count_matches(pattern) for pattern in (_FEE_WORD, r"\p{L}+"))
    id_format = pl.col("item_id").str.replace_all(r"\p{L}+", "a").str.replace_all(r"\d+", "9")
    has_rare_format = pl.len().over(id_format) < RARE_FORMAT_FRACTION * len(items)
    sign_count = pl.sum_horizontal(fee_word_count > 0, has_rare_format, "is_irregular")
    fees = items.filter((2 * fee_word_count >= word_count.clip(lower_bound=1)) | (sign_count >= 2))
    return fees.sort("len", "item_id", descending=[True, False])["item_id", "title"]
