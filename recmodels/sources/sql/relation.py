"""The rows of a database table or query, as a `Table` that selects only the columns that are read."""

from collections.abc import Iterator, Sequence

import polars as pl

from recmodels.sources.reading.columns import resolve_column
from recmodels.sources.reading.table import Table, add_row_numbers, get_column_key
from recmodels.sources.sql.dialects import Dialect

_MAX_DECIMAL_DIGITS = 38


class Relation:
    def __init__(self, name: str, dialect: Dialect, from_clause: str) -> None:
        self.name, self.dialect, self.from_clause = name, dialect, from_clause
        self.columns = dialect.describe_columns(f"SELECT * FROM {from_clause} LIMIT 0")
        self.last_row = 0
        """The number of the last row that was read. The rows of the next selection continue from it."""

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    def select_rows(self, condition: str | None = None) -> Table:
        """Return the rows that meet the SQL `condition`, by default all."""

        def read_batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
            columns = {get_column_key(index): self.columns[index] for index in indices}
            expressions = [
                f"{column.expression.format(self.dialect.quote_name(column.name))} AS {key}"
                for key, column in columns.items()
            ]
            for batch in self.dialect.fetch_columns(self._build_query(", ".join(expressions), condition)):
                frame = pl.DataFrame(
                    {
                        key: _parse_decimals(cells) if column.is_decimal_text else cells
                        for (key, column), cells in zip(columns.items(), batch, strict=True)
                    }
                )
                first_row, self.last_row = self.last_row + 1, self.last_row + frame.height
                yield add_row_numbers(frame, first_row)

        return Table(self.name, self.column_names, read_batches)

    def count_rows(self, condition: str) -> int:
        return int(self.dialect.fetch_values(self._build_query("COUNT(*)", condition))[0])

    def quote_column(self, name: str) -> str:
        """Return the SQL of the column that `name` specifies, as any column setting does."""
        column = self.columns[resolve_column(name, self.select_rows())]
        return f"source.{self.dialect.quote_name(column.name)}"

    def find_descending_value(self, column: str, offset: int, condition: str) -> str | None:
        """Return the value at `offset` in descending order of the quoted `column`, as a SQL literal."""
        query = self._build_query(f"{column} AS cursor_value", condition)
        query += f" ORDER BY {column} DESC LIMIT 1 OFFSET {offset}"
        literal = self.dialect.literal_expression.format("cursor_value")
        return next(iter(self.dialect.fetch_values(f"SELECT {literal} FROM ({query}) AS newest")), None)

    def _build_query(self, expressions: str, condition: str | None) -> str:
        return f"SELECT {expressions} FROM {self.from_clause}" + (f" WHERE {condition}" if condition else "")


def _parse_decimals(cells: pl.Series) -> pl.Series:
    """Convert the text of a numeric column to decimals, or to floats if a value does not fit or is not finite.

    As text, `1.250` could be read as a number with a thousands separator.
    """
    scale = cells.str.extract(r"\.(\d+)$").str.len_bytes().fill_null(0).to_numpy().max(initial=0)
    decimals = cells.cast(pl.Decimal(_MAX_DECIMAL_DIGITS, min(int(scale), _MAX_DECIMAL_DIGITS)), strict=False)
    is_exact = decimals.null_count() == cells.null_count() and not cells.str.contains("e", literal=True).any()
    return decimals if is_exact else cells.cast(pl.Float64, strict=False)
