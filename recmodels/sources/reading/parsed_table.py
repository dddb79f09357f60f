"""The stored result of parsing one table, which is the input of the merge step."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl

from recmodels.errors import InputError

REJECTED = pl.Schema({"row": pl.Int64, "reason": pl.String})
TITLES = pl.Schema({"item": pl.Int32, "title": pl.String, "count": pl.Int64})

NO_USER = "no user"
NO_ITEM = "no item"

_FRAME_FIELDS = ("events", "users", "sessions", "items", "titles", "rejected")


def build_unreadable_error(
    name: str, rejected: pl.DataFrame, row_count: int, columns: str, max_fraction: float
) -> InputError:
    examples = "; ".join(f"row {row}: {reason}" for row, reason in rejected.head(3).rows())
    return InputError(
        f"{name}: {rejected.height:,} of {row_count:,} rows are unreadable ({examples}). "
        f"The columns read are {columns}. "
        f"Correct the rows, or increase data.max_unreadable (currently {max_fraction:g})"
    )


@dataclass
class ParsedTable:
    name: str
    columns: str
    """The selected columns as text, such as `user = Customer ID, item = StockCode`."""
    notes: list[str]
    visitor_column: str | None
    """The name of a column that identifies anonymous visitors, unless the user column was given."""
    has_spare_columns: bool
    """Whether the user column was guessed in a table that has columns without a role."""
    guess_note: str | None
    """The note for the user if the order of the user and item columns was guessed."""
    event_types: list[str]
    """The types in the event column, including those of dropped events; empty without `data.target_events`."""
    row_count: int
    dropped: dict[str, int]
    events: pl.DataFrame
    """`user` and `item`, as indices into `users` and `items`, and any of `VALUE_COLUMNS`.

    With `data.session`, `session` is an index into `sessions`.

    For an ambiguous date, `time` is the day-first value and `month_first` the alternative. `row` is the row
    number of those events and of the events without a time, and otherwise null.
    """
    users: pl.DataFrame
    sessions: pl.DataFrame
    items: pl.DataFrame
    titles: pl.DataFrame
    rejected: pl.DataFrame

    def save(self, directory: Path) -> None:
        directory.mkdir()
        facts = {name: value for name, value in vars(self).items() if name not in _FRAME_FIELDS}
        (directory / "facts.json").write_text(json.dumps(facts))
        for name in _FRAME_FIELDS:
            # An IPC stream opens much faster than Parquet, and a merge reads every table of the log.
            getattr(self, name).write_ipc_stream(
                directory / f"{name}.arrows", compression="lz4", compat_level=pl.CompatLevel.oldest()
            )

    @classmethod
    def load(cls, directory: Path) -> Self:
        frames: dict[str, Any] = {
            name: pl.read_ipc_stream(directory / f"{name}.arrows") for name in _FRAME_FIELDS
        }
        return cls(**json.loads((directory / "facts.json").read_text()), **frames)

    def drop_events(self, mask: pl.Expr | pl.Series, reason: str) -> None:
        """Remove the events where `mask` is true, and count them in `dropped` under `reason`."""
        if count := self.events.select(mask).to_series().sum():
            self.events = self.events.remove(mask)
            self.dropped[reason] = self.dropped.get(reason, 0) + int(count)

    def reject_events(self, mask: pl.Expr, reason: str) -> None:
        """Move the events where `mask` is true to `rejected`, with `reason`."""
        rows = self.events.filter(mask).select(pl.col("row").cast(pl.Int64), reason=pl.lit(reason))
        self.rejected = pl.concat([self.rejected, rows]).sort("row")
        self.events = self.events.remove(mask)
