"""The contract of every sink type, and what is particular to each, on real servers."""

import json
import threading
import time
from dataclasses import replace

import polars as pl
import pytest

from recmodels.errors import InputError
from recmodels.locations.stores import open_store
from recmodels.settings import Settings
from recmodels.sinks.registry import SINK_TYPES, create_sink
from recmodels.sinks.sink import SinkContent, SinkState
from tests.servers import execute_sql
from tests.sink_readers import COLUMNS, SCHEMES, SinkReader

MARKER, OTHER_MARKER = (f"recmodels_{digit * 16}_{digit * 8}" for digit in "12")
AWKWARD_TEXTS = [
    "a",
    "A",
    "á",
    "007",
    "it's",
    'say "x", y',
    "\\.",
    "\\N",
    "%s ?",
    "two\nlines",
    "😀",
    "x');--",
]


def build_lists(release="r1", user_ids=("u1", "u2"), **columns):
    rows = [(user_id, f"{user_id}{rank}", rank, 1 / rank) for user_id in sorted(user_ids) for rank in (1, 2)]
    schema = {"user_id": pl.String, "item_id": pl.String, "rank": pl.Int32, "score": pl.Float32}
    literals = {name: pl.lit(value, pl.String) for name, value in {"release": release, **columns}.items()}
    return pl.DataFrame(rows, schema, orient="row").with_columns(**literals)


def open_sink(reader):
    return create_sink(Settings.load(None, [f"output={reader.toml}"]).output, "unused")


def write_lists(reader, lists, marker=MARKER):
    sink = open_sink(reader)
    sink.replace_lists(SinkContent(lists, marker), sink.read_state())


def list_rows(lists, columns=COLUMNS):
    return sorted(lists.select(columns).rows())


def test_every_sink_class_is_tested():
    assert {SINK_TYPES[scheme] for scheme in SCHEMES} == set(SINK_TYPES.values())


def test_replacement_keeps_text_exact_and_removes_old_keys(sink):
    if sink.scheme != "s3":
        sink = replace(sink, name="My `lists\" 100% ?'s")
    assert open_sink(sink).read_state() is None
    write_lists(sink, build_lists())
    lists = build_lists("r2", AWKWARD_TEXTS, title="", reason=None)
    write_lists(sink, lists, OTHER_MARKER)
    assert sink.read_rows(lists.columns) == list_rows(lists, lists.columns)
    assert open_sink(sink).read_state() == SinkState(OTHER_MARKER, "r2")
    write_lists(sink, lists.clear())
    assert sink.read_rows() == []
    assert open_sink(sink).read_state() == SinkState(MARKER)


def test_data_that_replaced_our_own_is_foreign(sink):
    write_lists(sink, build_lists())
    if sink.scheme == "redis":
        with sink.connect_redis() as client:
            client.delete("lists:lists")
            client.hset("lists:lists", "u1", "mine")
    elif sink.scheme == "s3":
        with open_store(sink.base_url) as (file_system, bucket):
            file_system.rm_file(f"{bucket}/_lists.parquet.recmodels")
    else:
        execute_sql(sink.base_url, "DROP TABLE lists", "CREATE TABLE lists (user_id TEXT)")
    assert open_sink(sink).read_state() == SinkState(None)


def test_view_is_foreign(database_url):
    execute_sql(database_url, "CREATE VIEW lists AS SELECT 1 AS x")
    assert open_sink(SinkReader(database_url)).read_state() == SinkState(None)


def test_indexes_and_views_survive_added_and_removed_columns(database_url):
    reader = SinkReader(database_url)
    write_lists(reader, build_lists(reason="pin"))
    execute_sql(
        database_url,
        "CREATE UNIQUE INDEX by_item ON lists (item_id, user_id)",
        "CREATE VIEW reasons AS SELECT user_id, reason FROM lists WHERE score = 1",
    )
    lists = build_lists("r2", ["u3"], arm="control")
    write_lists(reader, lists)
    assert reader.read_rows([*COLUMNS, "arm"]) == list_rows(lists, [*COLUMNS, "arm"])
    assert execute_sql(database_url, "SELECT * FROM reasons") == [("u3", None)]
    # The unique index is still enforced, and the failed write changes nothing.
    with pytest.raises(InputError, match=r"(?i)unique|duplicate"):
        write_lists(reader, build_lists("r3").with_columns(item_id=pl.lit("same")))
    assert reader.read_rows() == list_rows(lists)


def test_changed_key_column_is_refused(database_url):
    write_lists(SinkReader(database_url), build_lists())
    with pytest.raises(InputError, match="now keyed by similar_to"):
        write_lists(SinkReader(database_url), build_lists().rename({"user_id": "similar_to"}))


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_grants_survive(scheme, request):
    url = request.getfixturevalue(f"{scheme}_url")
    reader, account = SinkReader(url), f"site_{url[-8:]}"
    write_lists(reader, build_lists())
    grantee = account if scheme == "postgresql" else f"{account}@'127.0.0.1'"
    password_clause = "PASSWORD" if scheme == "postgresql" else "IDENTIFIED BY"
    execute_sql(
        url, f"CREATE USER {grantee} {password_clause} 'read-only-7'", f"GRANT SELECT ON lists TO {grantee}"
    )
    write_lists(reader, build_lists("r2"))
    site = SinkReader(f"{scheme}://{account}:read-only-7@{url.rpartition('@')[2]}")
    assert site.read_rows() == list_rows(build_lists("r2"))


@pytest.mark.parametrize("scheme", ["postgresql", "duckdb"])
def test_table_in_a_schema(scheme, request):
    url = request.getfixturevalue(f"{scheme}_url")
    execute_sql(url, 'CREATE SCHEMA "Web shop"', "CREATE TABLE lists (x INTEGER)")
    reader = SinkReader(url, "Web shop.lists")
    for release in ("r1", "r2"):
        write_lists(reader, build_lists(release))
    assert reader.read_rows() == list_rows(build_lists("r2"))


def test_mysql_refuses_an_id_that_it_would_truncate(mysql_url):
    with pytest.raises(InputError, match="too long for column 'user_id'"):
        write_lists(SinkReader(mysql_url), build_lists(user_ids=["u" * 300]))


def test_postgresql_snapshot_from_before_a_switch_finds_rows(postgresql_url):
    import psycopg

    reader = SinkReader(postgresql_url)
    write_lists(reader, build_lists())
    with psycopg.connect(postgresql_url, autocommit=True) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        write_lists(reader, build_lists("r2", title="a\0b"))
        assert connection.execute("SELECT DISTINCT release, title FROM lists").fetchall() == [
            ("r2", "a\ufffdb")
        ]
    assert len(execute_sql(postgresql_url, "SELECT 1 FROM pg_tables WHERE schemaname = 'public'")) == 2


def test_postgresql_switch_waits_for_a_long_transaction_without_starving_readers(postgresql_url):
    import psycopg

    reader = SinkReader(postgresql_url)
    write_lists(reader, build_lists())
    writer = threading.Thread(target=write_lists, args=(reader, build_lists("r2")))
    with psycopg.connect(postgresql_url) as connection:
        connection.execute("SELECT * FROM lists")
        writer.start()
        while (
            writer.is_alive()
            and not connection.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall()
        ):
            time.sleep(0.05)
        assert reader.read_rows() == list_rows(build_lists())
    writer.join()
    assert reader.read_rows() == list_rows(build_lists("r2"))


def test_redis_keeps_the_old_lists_if_staged_ones_are_evicted(redis_url, monkeypatch):
    import redis

    reader, set_fields = SinkReader(redis_url), redis.Redis.hset
    write_lists(reader, build_lists())

    def set_and_evict(client, key, mapping):
        set_fields(client, key, mapping=mapping)
        client.hdel(key, "u1")

    monkeypatch.setattr(redis.Redis, "hset", set_and_evict)
    with pytest.raises(OSError, match="has 1 of 2"):
        write_lists(reader, build_lists("r2"))
    assert reader.read_rows() == list_rows(build_lists())


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_object_has_the_format_of_its_suffix(s3_url, suffix):
    url, lists = f"{s3_url}/today/lists.{suffix}", build_lists()
    sink = create_sink(Settings.load(None, [f"output={json.dumps(url)}"]).output, "unused")
    sink.replace_lists(SinkContent(lists, MARKER), None)
    with open_store(url) as (file_system, path):
        read = pl.read_csv if suffix == "csv" else pl.read_ndjson
        assert read(file_system.cat_file(path), schema=lists.schema).equals(lists)
        file_system.pipe_file(path, b"edited")
    assert sink.read_state() == SinkState(MARKER)


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb"])
def test_new_database_file_is_no_more_readable_than_its_release(scheme, tmp_path):
    (source := tmp_path / "lists.parquet").touch(0o600)
    sink = open_sink(SinkReader(f"{scheme}:///{tmp_path}/new.db"))
    sink.replace_lists(SinkContent(build_lists(), MARKER, [source]), None)
    assert (tmp_path / "new.db").stat().st_mode & 0o077 == 0
