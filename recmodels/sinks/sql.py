"""The base class of SQL sinks, which replaces a table's rows in one transaction."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import polars as pl

from recmodels.errors import InputError
from recmodels.lake.access import Readers
from recmodels.locations.databases import (
    connect_database,
    quote_identifier,
    quote_table_name,
    split_table_name,
)
from recmodels.locations.urls import get_database_path
from recmodels.sinks.sink import Sink, SinkContent, SinkState, find_marker

INSERTED_ROW_COUNT = 50_000


class SqlTable(Sink):
    """The table is never dropped, so its grants, indexes, triggers and views stay. Columns are only ever added."""

    name_setting = "table"
    scheme: ClassVar[str]
    placeholder: ClassVar[str] = "?"
    float_type: ClassVar[str] = "REAL"

    @abstractmethod
    def find_marker_text(self, cursor: Any) -> str | None:
        """Return the text attached to the table that may hold a marker, or None if no table or view has the name."""

    @abstractmethod
    def write_marker(self, cursor: Any, marker: str) -> None:
        """Attach `marker` to the table, so that it is dropped with the table."""

    @property
    def quoted_name(self) -> str:
        return quote_table_name(self.name, self.scheme)

    @property
    def name_parts(self) -> tuple[str | None, str]:
        """The schema, if one is given, and the table."""
        *schema, table = split_table_name(self.name)
        return next(iter(schema), None), table

    def check_address(self) -> None:
        if len(split_table_name(self.name)) not in (1, 2):
            raise InputError(f"{self.url}: `table` must be TABLE or SCHEMA.TABLE, got {self.name!r}")

    def read_state(self) -> SinkState | None:
        with self.open_cursor() as cursor:
            if (text := self.find_marker_text(cursor)) is None:
                return None
            if (marker := find_marker(text)) is None:
                return SinkState(None)
            cursor.execute(f"SELECT {self.quote_names('release')} FROM {self.quoted_name} LIMIT 1")
            return SinkState(marker, next((row[0] for row in cursor.fetchall()), None))

    def replace_lists(self, content: SinkContent, state: SinkState | None) -> None:
        with self.open_cursor() as cursor:
            self.begin_replacement(cursor, content, state)
            cursor.execute(f"DELETE FROM {self.quoted_name}")
            self.insert_rows(cursor, content.lists)
            cursor.execute("COMMIT")

    @contextmanager
    def open_cursor(self) -> Iterator[Any]:
        """Yield a cursor in autocommit mode. Closing its connection rolls back an open transaction."""
        with connect_database(self.url, read_only=False) as connection:
            yield connection.cursor()

    def begin_replacement(self, cursor: Any, content: SinkContent, state: SinkState | None) -> None:
        cursor.execute("BEGIN")
        self.update_schema(cursor, content, state)

    def update_schema(self, cursor: Any, content: SinkContent, state: SinkState | None) -> None:
        if state is None:
            self.create_table(cursor, content)
        else:
            self.add_columns(cursor, self.quoted_name, content)
            if state.marker != content.marker:
                self.write_marker(cursor, content.marker)

    def create_table(self, cursor: Any, content: SinkContent) -> None:
        cursor.execute(f"CREATE TABLE {self.quoted_name} ({self.define_table(content)})")
        self.write_marker(cursor, content.marker)

    def define_table(self, content: SinkContent) -> str:
        columns = [self.define_column(column) for column in content.lists]
        return f"{', '.join(columns)}, PRIMARY KEY ({self.quote_names(content.key_column, 'rank')})"

    def define_column(self, column: pl.Series) -> str:
        sql_type = (
            "INTEGER" if column.dtype.is_integer() else self.float_type if column.dtype.is_float() else "TEXT"
        )
        return f"{self.quote_names(column.name)} {sql_type}"

    def add_columns(self, cursor: Any, quoted_name: str, content: SinkContent) -> None:
        cursor.execute(f"SELECT * FROM {quoted_name} LIMIT 0")
        existing_names = [column[0] for column in cursor.description]
        if content.key_column not in existing_names:
            raise InputError(
                f"{self}: the lists are now keyed by {content.key_column}, which the table lacks: "
                "drop the table, or name another"
            )
        for column in content.lists.drop(existing_names, strict=False):
            cursor.execute(f"ALTER TABLE {quoted_name} ADD COLUMN {self.define_column(column)}")

    def insert_rows(self, cursor: Any, lists: pl.DataFrame) -> None:
        target = f"{self.quoted_name} ({self.quote_names(*lists.columns)})"
        if self.placeholder == "%s":
            target = target.replace("%", "%%")
        statement = f"INSERT INTO {target} VALUES ({', '.join([self.placeholder] * lists.width)})"
        for chunk in lists.iter_slices(INSERTED_ROW_COUNT):
            cursor.executemany(statement, chunk.rows())

    def quote_names(self, *names: str) -> str:
        return ", ".join(quote_identifier(name, self.scheme) for name in names)


class FileTable(SqlTable):
    """A table in a local database file."""

    def read_state(self) -> SinkState | None:
        return super().read_state() if get_database_path(self.url).exists() else None

    def replace_lists(self, content: SinkContent, state: SinkState | None) -> None:
        path = get_database_path(self.url)
        if not path.exists():
            with self.open_cursor():
                Readers.from_files(content.sources, path.parent).restrict_path(path)
        super().replace_lists(content, state)
