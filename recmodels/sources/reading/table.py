"""The common interface of all readers: a table with named columns that is read in batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

ROW = "row"
"""The batch column of 1-based line or row numbers."""
PARSE_ERROR = "parse_error"
"""The batch column with the reason why a row is malformed; null for a valid row."""
INCOMPLETE = "the file ends inside this row; if the row is complete, add a line break after it"
"""The parse error of a truncated row, which does not count towards `max_unreadable`."""
OPEN_FIELD = "open_field"
"""The batch column with the index of the file's last field. Present only if the last row has no terminator."""

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Table:
    name: str
    """The file path and any sheet name, for messages."""
    columns: Sequence[str]
    read_batches: Callable[[Sequence[int]], Iterator[pl.DataFrame]]
    """Yields batches of `ROW`, `PARSE_ERROR` and the columns at the given indices, named by `get_column_key`."""
    sample: Rows = ()
    """The first rows of a headerless table, for inferring column roles; empty if there is a header."""


def get_column_key(index: int) -> str:
    """Return the name in a batch of the table column at `index`."""
    return f"column_{index + 1}"


def add_row_numbers(frame: pl.DataFrame, first_row: int) -> pl.DataFrame:
    """Add to `frame` the column `ROW`, counting from `first_row`, and a null `PARSE_ERROR` column."""
    return frame.with_row_index(ROW, first_row).with_columns(pl.lit(None, pl.String).alias(PARSE_ERROR))
