"""A table in a SQLite file."""

from typing import Any

from recmodels.errors import InputError
from recmodels.lake.files import hash_json
from recmodels.sinks.sink import SinkContent, SinkState, find_marker
from recmodels.sinks.sql import FileTable


class SQLiteTable(FileTable):
    """SQLite has no comments, so the marker is in the name of an index without entries."""

    scheme = "sqlite"

    def check_address(self) -> None:
        super().check_address()
        if self.name_parts[0]:
            raise InputError(
                f"{self.url}: SQLite has no schemas, so `table` must be one name, got {self.name!r}"
            )

    def find_marker_text(self, cursor: Any) -> str | None:
        if not (rows := self._list_schema_entries(cursor)):
            return None
        return " ".join(name for kind, name in rows if kind == "index")

    def write_marker(self, cursor: Any, marker: str) -> None:
        for kind, name in self._list_schema_entries(cursor):
            if kind == "index" and find_marker(name):
                cursor.execute(f"DROP INDEX {self.quote_names(name)}")
        cursor.execute(
            f"CREATE INDEX {marker}_{hash_json(self.name)[:8]} ON {self.quoted_name} (rank) WHERE 0"
        )

    def begin_replacement(self, cursor: Any, content: SinkContent, state: SinkState | None) -> None:
        cursor.execute("PRAGMA secure_delete = ON")  # free pages must not keep an erased user
        cursor.execute("PRAGMA cache_spill = OFF")  # a spill would lock out readers until the commit
        cursor.execute("BEGIN IMMEDIATE")
        self.update_schema(cursor, content, state)

    def _list_schema_entries(self, cursor: Any) -> list[tuple[str, str]]:
        query = "SELECT type, name FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE"
        return cursor.execute(query, self.name_parts[1:]).fetchall()
