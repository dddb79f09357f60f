"""Classification of events by the keywords in their status, event type and label columns."""

import polars as pl

from recmodels.data.cell_parsing import to_strings
from recmodels.data.feedback import Kind

_DISLIKE = r"(dislike|down_?vote|vote_?down|thumbs?_?down|not_?interested)d?"
_REVERSAL = r"(wc_|order_|item_|purchase_)?(return|refund|cancell?|void|chargeback)(ed|ation)?(_order|_item)?"
KIND_PATTERNS = {
    "status": {Kind.CANCELLED: _REVERSAL},
    "event": {Kind.RETURN: _REVERSAL, Kind.NEGATIVE: _DISLIKE},
    "label": {Kind.NEGATIVE: rf"(0|_1)(\.0+)?|false|no|down|negative|{_DISLIKE}"},
}
"""Keyword patterns by column role. Cells are matched in lower case, with `_` for spaces and dashes."""


def classify_cells(role: str, cells: pl.Series) -> pl.Series:
    """Return the `Kind` value for each of `cells` under the patterns of `role`, or null if none matches."""
    cells = cells.cast(pl.String)
    distinct = cells.unique().drop_nulls()
    words = to_strings(distinct).str.to_lowercase().str.replace_all(r"[\s-]", "_")
    kinds = {
        cell: kind.value
        for kind, pattern in KIND_PATTERNS[role].items()
        for cell in distinct.filter(words.str.contains(f"^({pattern})$"))
    }
    if not kinds:
        return pl.repeat(None, len(cells), dtype=pl.UInt8, eager=True)
    return cells.replace_strict(kinds, default=None, return_dtype=pl.UInt8)
