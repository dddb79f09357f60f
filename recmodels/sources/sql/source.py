"""A database table or query as a source."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recmodels.errors import InputError
from recmodels.lake.files import hash_json
from recmodels.locations.databases import connect_database, quote_table_name
from recmodels.locations.secrets import reveal_address
from recmodels.locations.urls import get_scheme
from recmodels.sources.source import FileOptions, Source, TableOpener

if TYPE_CHECKING:
    from recmodels.sources.sql.relation import Relation

_MAX_LISTED_TABLES = 20


@dataclass(frozen=True)
class DatabaseSource(Source):
    url: str
    table: str | None
    query: str | None
    key_prefix: str = ""
    """The prefix of the settings that specify `table` and `query`, such as `catalogue_`."""

    is_cacheable = False

    @property
    def name(self) -> str:
        return (
            f"{self.url} (table {self.table})" if self.table else f"{self.url} (data.{self.key_prefix}query)"
        )

    def compute_fingerprint(self) -> list[str]:
        """Identify the database by its address, which changes if a secret reference is pointed elsewhere."""
        return [self.name, hash_json([reveal_address(self.url), self.query])]

    @contextmanager
    def open_reader(self, options: FileOptions) -> Iterator[TableOpener]:
        with self.open_relation() as relation:
            yield lambda roles: [relation.select_rows()]

    @contextmanager
    def open_relation(self) -> Iterator["Relation"]:
        """Yield the rows of the table or query in one read-only snapshot."""
        from recmodels.sources.sql.dialects import DIALECTS
        from recmodels.sources.sql.relation import Relation

        scheme = get_scheme(self.url)
        with connect_database(self.url) as connection:
            dialect = DIALECTS[scheme](connection)
            if self.table:
                from_clause = quote_table_name(self.table, scheme)
            elif self.query:
                # As a subquery, it cannot be a write. The line break ends a trailing comment.
                from_clause = f"({self.query.strip().rstrip(';')}\n)"
            else:
                names = ", ".join(dialect.list_tables()[:_MAX_LISTED_TABLES]) or "none"
                raise InputError(
                    f"{self.url}: set data.{self.key_prefix}table or data.{self.key_prefix}query. Tables: {names}"
                )
            yield Relation(self.name, dialect, f"{from_clause} AS source")
