"""A PostgreSQL table: a partitioned table whose only partition is exchanged in one transaction.

Grants, indexes, policies and views belong to the parent, so they outlive every partition.
"""

import io
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from recmodels.locations.databases import build_libpq_url
from recmodels.locations.drivers import import_driver, translate_driver_errors
from recmodels.sinks.sink import SinkContent, SinkState
from recmodels.sinks.sql import SqlTable

COPIED_ROW_COUNT = 20_000
NUL_REPLACEMENT = "\N{REPLACEMENT CHARACTER}".encode()
"""A text value cannot hold NUL."""
LOCK_TIMEOUT_SECONDS, LOCK_ATTEMPT_COUNT = 0.5, 60
"""New readers queue behind a switch that waits for an open transaction, so it waits only briefly at a time."""


class PostgreSQLTable(SqlTable):
    """The marker is the partition's comment."""

    scheme = "postgresql"

    @contextmanager
    def open_cursor(self) -> Iterator[Any]:
        # Unlike the ADBC driver that reads sources, psycopg can send COPY FREEZE.
        psycopg = import_driver("psycopg", "postgresql")
        with (
            translate_driver_errors(self.url),
            psycopg.connect(build_libpq_url(self.url), autocommit=True, client_encoding="UTF8") as connection,
        ):
            yield connection.cursor()

    def find_marker_text(self, cursor: Any) -> str | None:
        query = (
            "SELECT COALESCE(obj_description(partdefid, 'pg_class'), '') FROM pg_class "
            "LEFT JOIN pg_partitioned_table ON partrelid = oid WHERE oid = to_regclass(%s)"
        )
        return next((row[0] for row in cursor.execute(query, [self.quoted_name])), None)

    def write_marker(self, cursor: Any, marker: str) -> None:
        cursor.execute(f"COMMENT ON TABLE {self._find_partition(cursor)[1]} IS '{marker}'")

    def replace_lists(self, content: SinkContent, state: SinkState | None) -> None:
        with self.open_cursor() as cursor, cursor.connection.transaction():
            cursor.execute("SET LOCAL statement_timeout = 0")
            partitioning = f"PARTITION BY LIST ({self.quote_names(content.key_column)})"
            if state is None:
                cursor.execute(
                    f"CREATE TABLE {self.quoted_name} ({self.define_table(content)}) {partitioning}"
                )
            schema, old_partition = self._find_partition(cursor)
            partition, twin = (f"{schema}.recmodels_{secrets.token_hex(8)}" for _ in range(2))
            cursor.execute(
                f"CREATE TABLE {partition} (LIKE {self.quoted_name} INCLUDING ALL EXCLUDING INDEXES)"
            )
            self.add_columns(cursor, partition, content)
            self._copy_rows(cursor, partition, content.lists)
            # Attaching to a twin of the parent builds the parent's indexes without locking out its readers.
            cursor.execute(f"CREATE TABLE {twin} (LIKE {self.quoted_name} INCLUDING ALL) {partitioning}")
            self.add_columns(cursor, twin, content)
            cursor.execute(f"ALTER TABLE {twin} ATTACH PARTITION {partition} DEFAULT")
            cursor.execute(
                f"ALTER TABLE {twin} DETACH PARTITION {partition}; DROP TABLE {twin}; ANALYZE {partition}"
            )

            self._lock_table(cursor)
            if old_partition:
                cursor.execute(f"DROP TABLE {old_partition}")
            self.add_columns(cursor, self.quoted_name, content)
            cursor.execute(f"ALTER TABLE {self.quoted_name} ATTACH PARTITION {partition} DEFAULT")
            self.write_marker(cursor, content.marker)

    def _find_partition(self, cursor: Any) -> tuple[str, str | None]:
        """Return the quoted names of the table's schema, and of its partition if it has one."""
        query = (
            "SELECT relnamespace::regnamespace::text, NULLIF(partdefid, 0)::regclass::text "
            "FROM pg_class JOIN pg_partitioned_table ON partrelid = oid WHERE oid = to_regclass(%s)"
        )
        return cursor.execute(query, [self.quoted_name]).fetchone()

    def _copy_rows(self, cursor: Any, partition: str, lists: pl.DataFrame) -> None:
        # Frozen rows are visible to a snapshot that predates the switch, which would otherwise find no rows.
        with cursor.copy(
            f"COPY {partition} ({self.quote_names(*lists.columns)}) FROM STDIN (FORMAT csv, FREEZE)"
        ) as copy:
            for chunk in lists.iter_slices(COPIED_ROW_COUNT):
                chunk.write_csv(buffer := io.BytesIO(), include_header=False)
                copy.write(buffer.getvalue().replace(b"\0", NUL_REPLACEMENT))

    def _lock_table(self, cursor: Any) -> None:
        lock_error = import_driver("psycopg", "postgresql").errors.LockNotAvailable
        cursor.execute(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'")
        for attempts_left in reversed(range(LOCK_ATTEMPT_COUNT)):
            try:
                with cursor.connection.transaction():  # a savepoint, so that a timeout keeps the loaded rows
                    cursor.execute(f"LOCK TABLE {self.quoted_name}")
                return
            except lock_error:
                if not attempts_left:
                    raise
                time.sleep(LOCK_TIMEOUT_SECONDS)
