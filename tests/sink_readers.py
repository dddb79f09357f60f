"""Sinks on real servers, with readers that use each system's own client as a shop's site would."""

import io
import json
from dataclasses import dataclass

import polars as pl

import recmodels
from recmodels.locations.databases import quote_table_name
from recmodels.locations.stores import open_store
from recmodels.locations.urls import get_scheme
from tests.servers import execute_sql

SCHEMES = ("postgresql", "mysql", "sqlite", "duckdb", "redis", "s3")
COLUMNS = ("user_id", "item_id", "rank", "release")


@dataclass(frozen=True)
class SinkReader:
    base_url: str
    name: str = "lists"

    @property
    def scheme(self):
        return get_scheme(self.base_url)

    @property
    def toml(self):
        if self.scheme == "s3":
            return json.dumps(f"{self.base_url}/{self.name}.parquet")
        key = "prefix" if self.scheme == "redis" else "table"
        return f"{{url = {json.dumps(self.base_url)}, {key} = {json.dumps(self.name)}}}"

    def read_rows(self, columns=COLUMNS, key_column="user_id"):
        """Return the sorted rows of one atomic read."""
        if self.scheme == "s3":
            with open_store(self.base_url) as (file_system, bucket):
                content = file_system.cat_file(f"{bucket}/{self.name}.parquet")
            return sorted(pl.read_parquet(io.BytesIO(content)).select(columns).rows())
        if self.scheme == "redis":
            with self.connect_redis() as client:
                values = {key: json.loads(text) for key, text in client.hgetall(f"{self.name}:lists").items()}
            rows = [
                {key_column: key, **value, **item} for key, value in values.items() for item in value["items"]
            ]
            return sorted(tuple(row[name] for name in columns) for row in rows)
        names = ", ".join(self.quote_name(name) for name in columns)
        return sorted(execute_sql(self.base_url, f"SELECT {names} FROM {self.quote_name(self.name)}"))

    def quote_name(self, name):
        return quote_table_name(name, self.scheme)

    def connect_redis(self):
        import redis

        return redis.Redis.from_url(self.base_url, decode_responses=True)

    def assert_is_live(self, project, scenario=None):
        lists = recmodels.load(project.lake).lists(scenario)
        columns = [name for name in lists.columns if name != "score"]
        assert len(lists)
        assert self.read_rows(columns, columns[0]) == sorted(lists.select(columns).rows())


def set_outputs(project, *readers, file_name="lists.csv"):
    """Make `readers` further outputs beside the file `file_name` in the config of `project`."""
    lines = project.config.read_text().splitlines()
    index = next(
        index for index, line in enumerate(lines) if line.startswith("output") and f'"{file_name}"' in line
    )
    lines[index] = f"output = [{', '.join([json.dumps(file_name), *(reader.toml for reader in readers)])}]"
    project.config.write_text("\n".join([*lines, ""]))
