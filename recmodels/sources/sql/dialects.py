"""What differs between databases: column types, streaming of results, literals and the list of tables."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from recmodels.data.cell_parsing import to_strings
from recmodels.locations.databases import quote_identifier

BATCH_SIZE = 100_000


@dataclass(frozen=True)
class Column:
    name: str
    expression: str = "{}"
    """The SQL that selects the column, whose quoted name replaces `{}`."""
    is_decimal_text: bool = False
    """Whether the driver returns this numeric column as text."""


class Dialect(ABC):
    scheme: ClassVar[str]
    literal_expression: ClassVar[str]
    """The SQL that formats the value `{}` as a literal."""
    tables_query: ClassVar[str]

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @abstractmethod
    def describe_columns(self, query: str) -> list[Column]:
        """Return the columns of `query`, which has no rows."""

    @abstractmethod
    def fetch_columns(self, query: str) -> Iterator[Sequence[pl.Series]]:
        """Yield the columns of each batch of `query`. A connection that is lost before the end raises."""

    def fetch_values(self, query: str) -> list[Any]:
        """Return the first column of `query`."""
        return [value for columns in self.fetch_columns(query) for value in columns[0]]

    def list_tables(self) -> list[str]:
        return sorted(self.fetch_values(self.tables_query))

    def quote_name(self, name: str) -> str:
        return quote_identifier(name, self.scheme)


class PostgreSQL(Dialect):
    scheme = "postgresql"
    literal_expression = "quote_literal({})"
    tables_query = (
        "SELECT CASE WHEN table_schema = current_schema THEN '' ELSE table_schema || '.' END || table_name "
        "FROM information_schema.tables WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"
    )

    def describe_columns(self, query: str) -> list[Column]:
        with self.connection.cursor() as cursor:
            cursor.execute(query)
            names = cursor.fetch_arrow_table().column_names
        aliases = [f"column_{index}" for index in range(len(names))]
        # The outer join adds a row of nulls, which have the columns' types.
        type_names = self.fetch_values(
            f"SELECT unnest(ARRAY[{', '.join(f'pg_typeof({alias})::text' for alias in aliases)}]) "
            f"FROM (SELECT) AS one LEFT JOIN ({query}) AS empty ({', '.join(aliases)}) ON true"
        )
        return list(map(self._describe_column, names, type_names))

    def _describe_column(self, name: str, type_name: str) -> Column:
        """Select as text the types that Arrow lacks, such as `uuid`, for which ADBC returns raw bytes."""
        if type_name in ("smallint", "integer", "bigint", "real", "double precision", "boolean", "bytea"):
            return Column(name)
        if type_name in ("date", "timestamp with time zone", "timestamp without time zone"):
            return Column(name, "CASE WHEN isfinite({0}) THEN {0} END")
        if type_name in ("numeric", "money"):
            return Column(name, "{}::numeric::text", is_decimal_text=True)
        return Column(name, "{}::text[]" if type_name.endswith("[]") else "{}::text")

    def fetch_columns(self, query: str) -> Iterator[Sequence[pl.Series]]:
        with self.connection.cursor() as cursor:
            cursor.execute(query)
            for batch in cursor.fetch_record_batch():
                yield [pl.Series(array) for array in batch.columns]


class MySQL(Dialect):
    scheme = "mysql"
    literal_expression = "CONVERT(QUOTE({}) USING utf8mb4)"
    tables_query = "SHOW TABLES"

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        # Polars parses text much faster than PyMySQL converts it, and a zero date is then an unreadable row.
        connection.decoders = {}

    def describe_columns(self, query: str) -> list[Column]:
        from pymysql.constants import FIELD_TYPE

        decimal_types = (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL, FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE)
        with self.connection.cursor() as cursor:
            cursor.execute(query)
            return [
                Column(name, "{} + 0" if code == FIELD_TYPE.BIT else "{}", code in decimal_types)
                for name, code, *_ in cursor.description
            ]

    def fetch_columns(self, query: str) -> Iterator[Sequence[pl.Series]]:
        from pymysql.cursors import SSCursor

        cursor = self.connection.cursor(SSCursor)
        try:
            yield from _fetch_row_batches(cursor, query)
        finally:
            # After an error, PyMySQL's finalizers would read all remaining rows, or print a traceback.
            if result := getattr(cursor, "_result", None):
                result.unbuffered_active = False


class SQLite(Dialect):
    scheme = "sqlite"
    literal_expression = "quote({})"
    tables_query = (
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    )

    def describe_columns(self, query: str) -> list[Column]:
        return [Column(name) for name, *_ in self.connection.execute(query).description]

    def fetch_columns(self, query: str) -> Iterator[Sequence[pl.Series]]:
        return _fetch_row_batches(self.connection.cursor(), query)


class DuckDB(Dialect):
    scheme = "duckdb"
    literal_expression = "'''' || replace({}::varchar, '''', '''''') || ''''"
    tables_query = "SHOW TABLES"

    def describe_columns(self, query: str) -> list[Column]:
        text_types = ("INTERVAL", "HUGEINT", "UHUGEINT")
        return [
            Column(name, "{}::varchar" if str(data_type) in text_types else "{}")
            for name, data_type, *_ in self.connection.execute(query).description
        ]

    def fetch_columns(self, query: str) -> Iterator[Sequence[pl.Series]]:
        for batch in self.connection.sql(query).to_arrow_reader(BATCH_SIZE):
            yield [pl.Series(array) for array in batch.columns]


DIALECTS: dict[str, type[Dialect]] = {
    dialect.scheme: dialect for dialect in (PostgreSQL, MySQL, SQLite, DuckDB)
}


def _fetch_row_batches(cursor: Any, query: str) -> Iterator[Sequence[pl.Series]]:
    cursor.execute(query)
    while rows := cursor.fetchmany(BATCH_SIZE):
        yield [_convert_values(values) for values in zip(*rows, strict=True)]


def _convert_values(values: Sequence[Any]) -> pl.Series:
    """Return `values` as numbers if all are numbers, and otherwise as text. A SQLite column may mix types."""
    types = set(map(type, values)) - {type(None)}
    if types == {bytes}:
        return to_strings(pl.Series(values, dtype=pl.Binary))
    if types == {int}:
        return pl.Series(values, dtype=pl.Int64)
    if types in ({float}, {int, float}) and all(value == float(value) for value in values if value):
        return pl.Series(values, dtype=pl.Float64)
    return pl.Series(list(map(_format_value, values)) if types - {str} else values, dtype=pl.String)


def _format_value(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return None if value is None else str(value)
