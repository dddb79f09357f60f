"""Sinks through the command line: publishing, rollback, failures and ownership."""

import re
import shutil
import threading
import time
import tomllib
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import polars as pl
import pytest

import recmodels
from recmodels.locations.urls import get_database_path
from recmodels.sinks.types import store
from recmodels.sinks.types.sqlite import SQLiteTable
from tests.decoding import find_files_with
from tests.killed_command import run_until_killed
from tests.project import Project
from tests.servers import PASSWORD_MARKER, execute_sql
from tests.shop import ROOT, wait_until
from tests.sink_readers import COLUMNS, SCHEMES, SinkReader, set_outputs

BATCH_SIZE = 7
EXPERIMENT = '[experiment]\nname = "test"\narms.trending.baseline = true\n'
KILL_POINTS = {
    "postgresql": "recmodels.sinks.types.postgresql:PostgreSQLTable._lock_table",
    "mysql": "recmodels.sinks.sql:SqlTable.insert_rows",
    "sqlite": "recmodels.sinks.sql:SqlTable.insert_rows",
    "duckdb": "recmodels.sinks.types.duckdb:DuckDBTable.insert_rows",
    "redis": "redis:Redis.hset",
    "s3": "recmodels.sinks.types.store.write_frame",
}
"""For each sink, a function that returns in the middle of a write."""


class Poller(threading.Thread):
    """Reads `sink` continuously, and collects each distinct result. An error counts as a result."""

    def __init__(self, sink):
        super().__init__(daemon=True)
        self.sink, self.results, self.is_stopped = sink, set(), False
        self.lock, self.may_fail = threading.Lock(), False

    def run(self):
        while not self.is_stopped:
            with self.lock:
                try:
                    self.results.add(tuple(self.sink.read_rows()))
                except Exception as error:
                    self.results |= set() if self.may_fail else {repr(error)}
            time.sleep(0.03)


def restart_during_next_write(server, monkeypatch):
    """Restart `server` once: after a write's first batch of rows or, for an object, before its upload."""
    restart_once, iter_slices, write_frame = (
        cache(server.restart),
        pl.DataFrame.iter_slices,
        store.write_frame,
    )

    def iter_and_restart(frame, row_count):
        for chunk in iter_slices(frame, row_count):
            yield chunk
            if row_count == BATCH_SIZE:
                restart_once()

    monkeypatch.setattr(pl.DataFrame, "iter_slices", iter_and_restart)
    monkeypatch.setattr(store, "write_frame", lambda *arguments: (write_frame(*arguments), restart_once()))


@pytest.fixture
def table(project, sqlite_url):
    """A SQLite table that is an output of `project`."""
    set_outputs(project, SinkReader(sqlite_url))
    return SinkReader(sqlite_url)


def test_polling_reader_sees_only_complete_releases(project, sink, request, monkeypatch):
    for name in (
        "sql.INSERTED_ROW_COUNT",
        "types.postgresql.COPIED_ROW_COUNT",
        "types.redis.FIELDS_PER_COMMAND",
    ):
        monkeypatch.setattr(f"recmodels.sinks.{name}", BATCH_SIZE)
    set_outputs(project, sink)
    poller, expected_results = Poller(sink), set()

    def wait_for_live_lists():
        rows = tuple(sorted(recmodels.load(project.lake).lists().select(COLUMNS).rows()))
        expected_results.add(rows)
        sink.assert_is_live(project)
        wait_until(lambda: rows in poller.results, 30)

    assert sink.name in project.run_pipeline()
    poller.start()
    try:
        wait_for_live_lists()
        project.publish_days(1)
        wait_for_live_lists()
        project.run_cli("rollback")
        wait_for_live_lists()

        rows_before = sink.read_rows()
        with poller.lock if sink.scheme == "duckdb" else nullcontext():  # it admits one process at a time
            run_until_killed(project, "rollback --to 2 --config shop.toml", KILL_POINTS[sink.scheme])
        assert sink.read_rows() == rows_before
        assert "Nothing has changed" in project.run_pipeline()
        wait_for_live_lists()

        if sink.scheme not in ("sqlite", "duckdb"):
            server, poller.may_fail = request.getfixturevalue(f"{sink.scheme}_server"), True
            process = server.process
            restart_during_next_write(server, monkeypatch)
            project.publish_days(1)
            assert server.process is not process
            wait_for_live_lists()
    finally:
        poller.is_stopped = True
        poller.join()
    assert poller.results == expected_results
    assert not any(
        PASSWORD_MARKER.encode() in content
        for path, content in project.read_files().items()
        if path != project.config
    )


def test_failed_sink_fails_the_run_by_name_and_a_blocked_run_catches_up(
    project, redis_url, redis_server, sqlite_url
):
    cache, table = SinkReader(redis_url), SinkReader(sqlite_url)
    set_outputs(project, cache, table)
    project.run_pipeline()
    redis_server.stop()
    project.add_day()
    text = project.run_pipeline(exit_code=1)
    assert f"release {project.dataset.get_live_release().name} is live, but" in text
    assert f"prefix lists in redis://:***@127.0.0.1:{redis_server.port}/0: " in text
    assert PASSWORD_MARKER not in text
    table.assert_is_live(project)
    project.assert_output_is_live()
    redis_server.start()
    project.run_blocked()
    cache.assert_is_live(project)


def test_sink_is_written_only_when_it_differs(project, table, monkeypatch):
    writes, replace_lists = [], SQLiteTable.replace_lists
    monkeypatch.setattr(
        SQLiteTable, "replace_lists", lambda *arguments: writes.append(replace_lists(*arguments))
    )
    project.run_pipeline()
    project.run_pipeline()
    assert len(writes) == 1
    execute_sql(table.base_url, "DROP TABLE lists")
    project.run_pipeline()
    table.assert_is_live(project)


def test_stock_refresh_rerun_and_rollback_reach_the_sinks(project, table):
    project.config.write_text(
        f'{project.config.read_text()}[scenarios.top-ten]\ntype = "trending"\noutput = "{table.base_url}"\n'
    )
    scenario_table = SinkReader(table.base_url, "recommendations_top_ten")
    project.run_pipeline()
    project.write_catalogue(sold_out=[table.read_rows()[0][1]])
    for run_command in (
        project.run_blocked,
        lambda: project.run_cli("run --rerun recommend"),
        lambda: project.run_cli("rollback"),
    ):
        previous = project.dataset.get_live_release()
        run_command()
        assert project.dataset.get_live_release() != previous
        table.assert_is_live(project)
        scenario_table.assert_is_live(project, "top-ten")


def test_former_sink_is_written_only_by_a_rollback_of_its_release(project, table):
    project.publish_days(2)
    rows = table.read_rows()
    set_outputs(project)
    project.publish_days(1)
    assert table.read_rows() == rows
    project.run_cli("rollback --to 1")
    table.assert_is_live(project)


def test_foreign_table_is_refused_before_the_run_even_with_force(project, table):
    execute_sql(table.base_url, "CREATE TABLE lists (x TEXT)", "INSERT INTO lists VALUES ('mine')")
    assert "recmodels did not create it" in project.run_pipeline("--force", exit_code=1)
    assert execute_sql(table.base_url, "SELECT * FROM lists") == [("mine",)]
    assert not list(project.lake.glob("artifacts/*"))


def test_copy_of_a_project_needs_force_for_the_sinks_of_the_original(project, table, tmp_path):
    project.publish_days(2)
    copy = Project(shutil.copytree(project.directory, tmp_path / "copy"))
    copy.run_cli("rollback")
    assert "another dataset or lake" in copy.run_pipeline(exit_code=1)
    table.assert_is_live(project)
    copy.run_pipeline("--force")
    table.assert_is_live(copy)
    assert "another dataset or lake" in project.run_pipeline(exit_code=1)


def test_dry_run_writes_only_a_sink_that_it_was_given(project, table):
    project.run_pipeline()
    project.add_day()
    project.run_pipeline("--no-publish")
    assert "a dry run may not" in project.run_pipeline(f"--no-publish --force --set 'output={table.toml}'", 1)
    assert "table recommendations in" in project.run_pipeline(f"--no-publish --output {table.base_url}")
    assert {row[3] for row in SinkReader(table.base_url, "recommendations").read_rows()} == {"dry-run"}
    table.assert_is_live(project)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ('"ftp://127.0.0.1/lists.csv"', "scheme must be one of postgresql"),
        ('"s3://bucket/lists.xml"', "must end in one of .parquet"),
        ('"sqlite:///a.db?table=x"', "the table is no part of the URL"),
        ('{url = "sqlite:///a.db", prefix = "x"}', "`prefix` does not apply to a sqlite output"),
        ('{url = "sqlite:///a.db", tabel = "x"}', "unknown setting 'tabel'; the nearest is 'table'"),
        ('{url = "duckdb:///a.db", table = "a.b.c"}', "must be TABLE or SCHEMA.TABLE"),
        ('{url = "duckdb:///a.db", table = ""}', "`table` must be a name"),
        ('{url = "lists.csv"}', "output: url: expected a URL"),
        ('["sqlite:///a.db", {url = "sqlite:///a.db", table = "recommendations"}]', "two outputs name it"),
        ("[1]", "expected a path, a URL, or a table"),
    ],
)
def test_invalid_output_is_refused(project, output, message):
    assert message in project.run_pipeline(f"--set 'output={output}'", exit_code=1)


def test_documented_examples(project, postgresql_url, redis_url, s3_url, monkeypatch):
    page = (ROOT / "docs/outputs.md").read_text()
    config, query, command = (
        re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("toml", "sql", "redis")
    )
    monkeypatch.setenv("DATABASE_URL", postgresql_url)
    monkeypatch.setenv("REDIS_URL", redis_url)
    for path in project.list_log_files():
        path.write_text(path.read_text().replace("user-7,", "17850,"))
    project.config.write_text(config.replace("s3://shop-exports", s3_url))
    project.run_pipeline("--model popular")
    expected = recmodels.load(project.lake).lists().filter(user_id="17850")["item_id"].to_list()
    assert expected and [row[0] for row in execute_sql(postgresql_url, query)] == expected
    with SinkReader(redis_url).connect_redis() as client:
        value = client.execute_command(*command.split())
    assert re.findall(r'"item_id":"(.*?)"', value) == expected
    [scenario] = tomllib.loads(config)["scenarios"]
    SinkReader(s3_url, "lists/top").assert_is_live(project, scenario)
    assert not any(PASSWORD_MARKER.encode() in content for content in project.read_files().values())


def test_object_under_a_source_is_refused(project, s3_url):
    text = project.run_pipeline(f"{s3_url}/log --output {s3_url}/log/lists.csv", exit_code=1)
    assert "would read this output" in text


def test_experiment_adds_the_arm_column_to_a_table(project, table):
    project.run_pipeline()
    project.config.write_text(project.config.read_text() + EXPERIMENT)
    project.publish_days(1)
    table.assert_is_live(project)
    assert set(table.read_rows(["arm"])) == {("control",), ("trending",)}
    project.run_cli("forget user-57")
    table.assert_is_live(project)
    assert find_files_with("user-57", project.lake) == []
    project.run_cli("rollback")
    assert set(table.read_rows(["arm"])) == {(None,)}


def test_erasure_reaches_every_sink(project, request, redis_server):
    readers = [SinkReader(request.getfixturevalue(f"{scheme}_url")) for scheme in SCHEMES]
    former = replace(readers[0], name="former")
    set_outputs(project, former)
    project.run_pipeline()
    set_outputs(project, *readers)
    project.publish_days(1)
    rows = readers[0].read_rows()
    expected = [row for row in rows if row[0] != "user-57"]
    assert len(expected) < len(rows) and "user-57" in {row[0] for row in former.read_rows()}
    redis_server.stop()
    assert "the erasure is incomplete" in project.run_cli("forget user-57", exit_code=1)
    redis_server.start()
    project.run_cli("forget user-57")
    assert all(reader.read_rows() == expected for reader in (former, *readers))
    assert b"user-57" not in get_database_path(request.getfixturevalue("sqlite_url")).read_bytes()
    for command in ("rollback", "run --config shop.toml"):
        project.run_cli(command)
        assert "user-57" not in recmodels.load(project.lake).lists()["user_id"]
        for reader in readers:
            reader.assert_is_live(project)
