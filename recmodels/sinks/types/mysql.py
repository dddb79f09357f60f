"""A MySQL or MariaDB table. `RENAME TABLE` would be faster, but drops triggers and breaks open snapshots."""

from typing import Any

import polars as pl

from recmodels.sinks.sink import SinkContent, SinkState
from recmodels.sinks.sql import SqlTable

LOCK_TIMEOUT_SECONDS = 5
"""New readers queue behind an `ALTER TABLE` that waits for an open transaction."""


class MySQLTable(SqlTable):
    """The marker is the table's comment."""

    scheme, placeholder, float_type = "mysql", "%s", "DOUBLE"

    def find_marker_text(self, cursor: Any) -> str | None:
        cursor.execute(
            "SELECT table_comment FROM information_schema.tables "
            "WHERE table_schema = COALESCE(%s, DATABASE()) AND table_name = %s",
            self.name_parts,
        )
        return next((row[0] for row in cursor.fetchall()), None)

    def write_marker(self, cursor: Any, marker: str) -> None:
        cursor.execute(f"ALTER TABLE {self.quoted_name} COMMENT = '{marker}'")

    def begin_replacement(self, cursor: Any, content: SinkContent, state: SinkState | None) -> None:
        # In strict mode, a value that is too long is an error instead of being truncated.
        cursor.execute(f"SET sql_mode = 'STRICT_ALL_TABLES', lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}")
        self.update_schema(cursor, content, state)  # DDL would commit an open transaction
        cursor.execute("BEGIN")

    def create_table(self, cursor: Any, content: SinkContent) -> None:
        # The binary collation keeps ids apart that differ only by case or accents.
        options = f"ENGINE = InnoDB CHARSET = utf8mb4 COLLATE = utf8mb4_bin COMMENT = '{content.marker}'"
        cursor.execute(f"CREATE TABLE {self.quoted_name} ({self.define_table(content)}) {options}")

    def define_column(self, column: pl.Series) -> str:
        if column.dtype.is_numeric() or column.name in ("title", "reason"):
            return super().define_column(column)
        return f"{self.quote_names(column.name)} VARCHAR(255)"  # unlike TEXT, it can be indexed
