"""The config files and the command of docs/sources.md, against real servers."""

import re

import pytest

from recmodels.locations.stores import open_store
from tests.project import Project
from tests.servers import PASSWORD, execute_sql
from tests.shop import ROOT
from tests.shop_tables import (
    EVENT_COLUMNS,
    PRODUCT_COLUMNS,
    PRODUCTS,
    create_table,
    format_csv,
    generate_events,
)

PAGE = (ROOT / "docs" / "sources.md").read_text()
DATABASE_CONFIG, STORE_CONFIG = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
COMMAND = re.search(r"```\nrecmodels (.*)\n```", PAGE)[1]
EVENTS = generate_events(0, 400)


@pytest.fixture
def run_example(tmp_path):
    def run_example(config):
        project = Project(tmp_path)
        project.config.write_text(config)
        project.run_cli(f"{COMMAND} --model popular")
        project.assert_output_is_live()
        lists = project.read_output()
        assert lists["user_id"].n_unique() == 40
        assert set(map(str, lists["item_id"])) == {str(item) for item, _, in_stock in PRODUCTS if in_stock}

    return run_example


def test_database_example(postgresql_url, run_example, monkeypatch):
    create_table(postgresql_url, "order_lines", EVENT_COLUMNS, EVENTS)
    execute_sql(postgresql_url, "ALTER TABLE order_lines RENAME line TO id")
    create_table(postgresql_url, "products", {"id": "NUMERIC", "name": "TEXT", "stock": "boolean"}, PRODUCTS)
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    run_example(DATABASE_CONFIG.replace("db.example.com/shop", postgresql_url.rpartition("@")[2]))


def test_object_store_example(s3_url, run_example):
    with open_store(s3_url) as (file_system, bucket):
        file_system.pipe(f"{bucket}/events/1.csv", format_csv(EVENT_COLUMNS, EVENTS).encode())
        file_system.pipe(f"{bucket}/products.csv", format_csv(PRODUCT_COLUMNS, PRODUCTS).encode())
    run_example(STORE_CONFIG.replace("s3://shop-exports", s3_url))
