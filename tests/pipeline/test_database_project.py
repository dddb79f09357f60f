"""Erasure and stock refreshes of a dataset whose log, catalogue and users are database tables."""

import polars as pl
import pytest

from tests.project import Project
from tests.servers import execute_sql
from tests.shop_tables import (
    CUSTOMER_COLUMNS,
    CUSTOMERS,
    EVENT_COLUMNS,
    PRODUCT_COLUMNS,
    PRODUCTS,
    USER_IDS,
    create_table,
    generate_events,
    insert_rows,
)

CONFIG = """\
sources = "sqlite:///shop.sqlite"
output = "lists.csv"
models = "popular"
k = 3

[data]
table = "events"
cursor_column = "line"
cursor_overlap = 9
catalogue = "sqlite:///shop.sqlite"
catalogue_table = "products"
users = "sqlite:///shop.sqlite"
users_table = "customers"
"""


@pytest.fixture
def project(sqlite_url, tmp_path):
    create_table(sqlite_url, "events", EVENT_COLUMNS, generate_events(0, 400))
    create_table(sqlite_url, "products", PRODUCT_COLUMNS, PRODUCTS)
    create_table(sqlite_url, "customers", CUSTOMER_COLUMNS, CUSTOMERS)
    project = Project(tmp_path)
    project.config.write_text(CONFIG)
    project.run_pipeline()
    return project


def is_stored(lake, text):
    readers = {".parquet": pl.read_parquet, ".arrows": pl.read_ipc_stream}
    return any(
        text in readers[path.suffix](path).write_json() for path in lake.rglob("*") if path.suffix in readers
    )


def test_erased_user_stays_out_of_incremental_reads(project, sqlite_url, caplog):
    assert is_stored(project.lake, USER_IDS[0])
    project.run_cli(f"forget {USER_IDS[0]} --config shop.toml")
    caplog.set_level("INFO", "recmodels")
    for start, message in ((400, "read 424 of 424 rows"), (424, "read 34 of 448 rows")):
        insert_rows(sqlite_url, "events", generate_events(start, start + 24))
        project.run_pipeline()
        assert message in caplog.text
        assert not is_stored(project.lake, USER_IDS[0])


def test_stock_is_refreshed_when_the_log_is_unreadable(project, sqlite_url):
    item_id = str(project.read_output()["item_id"][0])
    statement = f"UPDATE products SET `In Stock` = 0 WHERE `Product ID` = '{item_id}'"
    execute_sql(sqlite_url, statement, "DROP TABLE events")
    assert "Stock was refreshed" in project.run_pipeline(exit_code=1)
    assert item_id not in project.output.read_text()
