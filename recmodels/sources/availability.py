"""Parsing of item availability from the columns of a catalogue."""

import polars as pl

from recmodels.data.cell_parsing import mask_cells, parse_numbers
from recmodels.errors import InputError
from recmodels.sources.reading.header import is_time_column

_AVAILABLE_PATTERN = (
    "true|t|yes|y|available|instock|active|publish(ed)?|(on|availableon)?backorder|preorder"
    "|lowstock|limited(availability|stock)"
)
_UNAVAILABLE_PATTERN = (
    "false|f|no|n|unavailable|notavailable|outofstock|soldout|inactive|discontinued|draft|archived"
)
_STOCK_SENTINELS = r"^(-1|0|9+|\d0+|2147483647)(\.0+)?$"

MODIFIERS = {
    "published": "(is)?(published|active)",
    "status": "(product)?status",
    "policy": "(variant)?inventorypolicy",
    "tracker": "(variant)?inventorytracker",
}
"""Patterns for the names of columns that override a detected availability column."""


def parse_availability(cells: pl.Series) -> pl.Series:
    """Parse each of `cells` as a yes/no keyword or a stock count. The result is null for any other value."""
    words = cells.str.to_lowercase().str.replace_all(r"^https?://schema.org/|[\s_-]", "")
    is_in_stock = parse_numbers(cells.str.replace_all(",", "")) > 0
    is_available, is_unavailable = (
        words.str.contains(f"^({pattern})$") for pattern in (_AVAILABLE_PATTERN, _UNAVAILABLE_PATTERN)
    )
    return pl.select(
        pl.when(is_available | is_unavailable).then(is_available).otherwise(is_in_stock)
    ).to_series()


def check_not_times(table_name: str, column_name: str, cells: pl.Series) -> None:
    """Raise `InputError` if `cells` are dates or times, which would otherwise parse as stock counts."""
    values = cells.filter(~cells.str.contains(_STOCK_SENTINELS)).unique(maintain_order=True)
    if is_time_column(values.head(1000).to_list()):
        raise InputError(
            f"{table_name}: the availability column '{column_name}' contains dates or times, such as '{values[0]}'. "
            "Expected yes, no or a stock count; select another column with data.catalogue_available=COLUMN"
        )


def apply_modifiers(entries: pl.DataFrame) -> pl.Series:
    """Return the column `available` of `entries`, overridden by the columns named in `MODIFIERS`."""
    available = pl.col("available")
    # Shopify sells a variant without stock if its policy is `continue`, or if its stock is not tracked.
    if "policy" in entries.columns:
        available = available | entries["policy"].str.to_lowercase().eq_missing("continue")
    if "tracker" in entries.columns:
        available = available | entries["tracker"].is_null()
    if "published" in entries.columns:
        available = available & parse_availability(entries["published"]).fill_null(True)
    if "status" in entries.columns:
        # Numeric status codes have no standard meaning, so they are ignored.
        words = mask_cells(entries["status"], ~pl.first().str.contains(r"\d"))
        available = available & parse_availability(words).fill_null(True)
    return entries.select(available).to_series()
