"""DB-API connections to PostgreSQL (ADBC), MySQL (PyMySQL), SQLite and DuckDB, and the quoting of names."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from recmodels.errors import InputError
from recmodels.locations.drivers import import_driver, translate_driver_errors
from recmodels.locations.secrets import reveal_url
from recmodels.locations.urls import get_database_path, get_scheme

CONNECT_TIMEOUT_SECONDS = 30
MYSQL_TIMEOUT_SECONDS = 3600
"""The longest silence of a MySQL server, which PyMySQL would otherwise await forever after a network failure."""

_NAME_PART_PATTERN = re.compile(r'"((?:[^"]|"")+)"(?=\.|\Z)|([^.]+)')


@contextmanager
def connect_database(url: str, read_only: bool = True) -> Iterator[Any]:
    """Yield a connection to `url` whose session time zone is UTC, inside `translate_driver_errors`.

    A read-only connection sees one snapshot. A writable one is in autocommit mode: execute `BEGIN` and `COMMIT`.
    """
    with translate_driver_errors(url):
        connection = _CONNECTORS[get_scheme(url)](url, read_only)
        try:
            yield connection
        finally:
            with suppress(Exception):  # closing a lost connection must not hide the first error
                connection.close()


def quote_identifier(name: str, scheme: str) -> str:
    # SQLite reads an unknown name in double quotes as a string, but never one in backticks.
    mark = "`" if scheme in ("mysql", "sqlite") else '"'
    return mark + name.replace(mark, mark * 2) + mark


def split_table_name(name: str) -> list[str]:
    """Return the parts of `table` or `schema.table`. A part that contains a dot is written in double quotes."""
    return [quoted.replace('""', '"') or plain for quoted, plain in _NAME_PART_PATTERN.findall(name)]


def quote_table_name(name: str, scheme: str) -> str:
    return ".".join(quote_identifier(part, scheme) for part in split_table_name(name))


def build_libpq_url(url: str) -> str:
    """Return the revealed PostgreSQL `url` with the default connection options."""
    address, _, options = reveal_url(url).partition("://")[2].partition("?")
    # Of two equal options, libpq uses the later one. Keepalives detect a peer that vanished.
    defaults = f"connect_timeout={CONNECT_TIMEOUT_SECONDS}&keepalives_idle=60&application_name=recmodels"
    return f"postgresql://{address}?{defaults}&{options}".rstrip("&")


def _connect_postgresql(url: str, read_only: bool) -> Any:
    driver = import_driver("adbc_driver_postgresql.dbapi", "postgresql")
    connection = driver.connect(build_libpq_url(url), autocommit=True)
    with connection.cursor() as cursor:
        cursor.executescript("SET TIME ZONE 'UTC'; SET DateStyle = ISO; SET client_encoding = UTF8")
        if read_only:
            cursor.executescript("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    return connection


def _connect_mysql(url: str, read_only: bool) -> Any:
    driver = import_driver("pymysql", "mysql")
    parts = urlsplit(reveal_url(url))
    options = {
        "host": parts.hostname,
        "port": parts.port or 3306,
        "user": unquote(parts.username or ""),
        "password": unquote(parts.password or "").encode(),
        "database": unquote(parts.path.removeprefix("/")) or None,
        "connect_timeout": CONNECT_TIMEOUT_SECONDS,
        "read_timeout": MYSQL_TIMEOUT_SECONDS,
    }
    for key, text in parse_qsl(parts.query):
        options[key] = (
            int(text) if key.endswith("_timeout") else {"true": True, "false": False}.get(text, text)
        )
    connection = driver.connect(**options, autocommit=True)
    with connection.cursor() as cursor:
        cursor.execute("SET time_zone = '+00:00'")
        if read_only:
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            cursor.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
    return connection


def _connect_sqlite(url: str, read_only: bool) -> Any:
    import sqlite3

    uri = f"{_find_database_file(url, read_only).absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
    connection = sqlite3.connect(
        uri, CONNECT_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    if read_only:
        connection.execute("BEGIN")
    return connection


def _connect_duckdb(url: str, read_only: bool) -> Any:
    driver = import_driver("duckdb", "duckdb")
    connection = driver.connect(_find_database_file(url, read_only), read_only=read_only)
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection


def _find_database_file(url: str, must_exist: bool) -> Path:
    path = get_database_path(url)
    if must_exist and not path.is_file():
        raise InputError(f"{url}: no such file")
    return path


_CONNECTORS: dict[str, Callable[[str, bool], Any]] = {
    "postgresql": _connect_postgresql,
    "mysql": _connect_mysql,
    "sqlite": _connect_sqlite,
    "duckdb": _connect_duckdb,
}
