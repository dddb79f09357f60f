"""A table in a DuckDB file."""

from typing import Any

import polars as pl

from recmodels.sinks.sink import SinkContent
from recmodels.sinks.sql import FileTable


class DuckDBTable(FileTable):
    """The marker is the table's comment."""

    scheme = "duckdb"

    def find_marker_text(self, cursor: Any) -> str | None:
        cursor.execute(
            "SELECT COALESCE(table_comment, '') FROM information_schema.tables "
            "WHERE table_catalog = current_database() "
            "AND lower(table_schema) = lower(COALESCE(?, current_schema())) AND lower(table_name) = lower(?)",
            self.name_parts,
        )
        return next((row[0] for row in cursor.fetchall()), None)

    def write_marker(self, cursor: Any, marker: str) -> None:
        cursor.execute(f"COMMENT ON TABLE {self.quoted_name} IS '{marker}'")

    def define_table(self, content: SinkContent) -> str:
        """No primary key: the rows are sorted, so the zone maps serve a lookup."""
        return ", ".join(map(self.define_column, content.lists))

    def insert_rows(self, cursor: Any, lists: pl.DataFrame) -> None:
        cursor.register("recmodels_new_rows", lists.to_arrow())
        cursor.execute(f"INSERT INTO {self.quoted_name} BY NAME SELECT * FROM recmodels_new_rows")
