"""A small shop's rows, as files and as database tables whose names need quoting."""

import random
import uuid
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import polars as pl

from recmodels.locations.databases import quote_identifier
from recmodels.locations.urls import get_scheme
from tests.servers import execute_sql

EVENTS_TABLE = 'Order "Lines" 100%`s'
COLUMN_TYPES = {
    "postgresql": {"uuid": "UUID", "time": "TIMESTAMPTZ", "decimal": "NUMERIC", "boolean": "BOOLEAN"},
    "mysql": {"uuid": "UUID", "time": "TIMESTAMP(6) NULL", "decimal": "DECIMAL(12, 3)", "boolean": "BIT(1)"},
    "sqlite": {"uuid": "TEXT", "time": "TEXT", "decimal": "NUMERIC", "boolean": "BOOLEAN"},
    "duckdb": {"uuid": "UUID", "time": "TIMESTAMPTZ", "decimal": "DECIMAL(12, 3)", "boolean": "BOOLEAN"},
}
EVENT_COLUMNS = {
    "line": "INTEGER",
    "Customer ID": "uuid",
    "Product ID": "DECIMAL(20, 0)",
    "Created At": "time",
    "Quantity": "decimal",
    "select": "TEXT",
}
PRODUCT_COLUMNS = {"Product ID": "DECIMAL(20, 0)", "Title": "TEXT", "In Stock": "boolean"}
CUSTOMER_COLUMNS = {"Customer ID": "uuid", "Country": "TEXT"}
USER_IDS = [str(uuid.UUID(int=random.Random(seed).getrandbits(128), version=4)) for seed in range(40)]
ITEM_IDS = [Decimal(10**19 + index) for index in range(25)]  # beyond both Int64 and the integers of Float64
PRODUCTS = [(item, f"Crème {index}", index % 5 > 0) for index, item in enumerate(ITEM_IDS)]
CUSTOMERS = [(user, ("France", "Spain")[index % 2]) for index, user in enumerate(USER_IDS)]


def generate_events(start, stop):
    """Return the rows of `EVENT_COLUMNS` with the line numbers from `start`, one per hour in varying zones."""
    rows = []
    for line in range(start, stop):
        generator = random.Random(line)
        time = datetime.fromisoformat("2024-03-01T00:00:00.25Z") + timedelta(hours=line)
        zone = timezone(timedelta(minutes=generator.choice([-480, 0, 330])))
        quantity = Decimal(generator.choice(["1", "2", "0.125", "1.5", "-1"]))
        rows.append(
            (
                line,
                generator.choice(USER_IDS),
                generator.choice(ITEM_IDS),
                time.astimezone(zone),
                quantity,
                None,
            )
        )
    return rows


def create_table(url, name, columns, rows):
    scheme = get_scheme(url)
    # SQLite stores a number beyond Int64 as a float.
    types = COLUMN_TYPES[scheme] | ({"DECIMAL(20, 0)": "TEXT"} if scheme == "sqlite" else {})
    definitions = [
        f"{quote_identifier(key, scheme)} {types.get(kind, kind)}" for key, kind in columns.items()
    ]
    execute_sql(url, f"CREATE TABLE {quote_identifier(name, scheme)} ({', '.join(definitions)})")
    insert_rows(url, name, rows)


def insert_rows(url, name, rows):
    scheme = get_scheme(url)

    def format_literal(value):
        if value is None or isinstance(value, int):
            return "NULL" if value is None else str(value)
        if isinstance(value, datetime) and scheme == "mysql":  # MariaDB has no literal with an offset
            return f"FROM_UNIXTIME({value.timestamp():.6f})"
        return f"'{value}'"

    values = ", ".join(f"({', '.join(map(format_literal, row))})" for row in rows)
    execute_sql(url, f"INSERT INTO {quote_identifier(name, scheme)} VALUES {values}")


def format_csv(columns, rows):
    cells = [[None if value is None else str(value) for value in row] for row in rows]
    return pl.DataFrame(cells, dict.fromkeys(columns, pl.String), orient="row").write_csv()
