import stat

import pytest

import recmodels
from recmodels.data.log import Log
from recmodels.data.settings import DataSettings
from recmodels.errors import InputError
from recmodels.locations.stores import open_store
from recmodels.locations.urls import get_database_path, get_scheme
from recmodels.pipeline.graph import run_pipeline
from recmodels.pipeline.ingestion.ingest import read_catalogue, read_users
from recmodels.settings import Settings
from recmodels.sources.catalogue import read_catalogue_table
from recmodels.sources.ingest import read_log
from recmodels.sources.sql.source import DatabaseSource
from tests.servers import execute_sql
from tests.shop_tables import (
    CUSTOMER_COLUMNS,
    CUSTOMERS,
    EVENT_COLUMNS,
    EVENTS_TABLE,
    PRODUCT_COLUMNS,
    PRODUCTS,
    create_table,
    format_csv,
    generate_events,
)

EVENTS = generate_events(0, 400)
TABLES = {
    EVENTS_TABLE: (EVENT_COLUMNS, EVENTS),
    "products": (PRODUCT_COLUMNS, PRODUCTS),
    "customers": (CUSTOMER_COLUMNS, CUSTOMERS),
}


def publish_release(lake, source, **data):
    """Return the lists, the events, the catalogue and the users of a run."""
    data |= {"weight": "Quantity"}
    settings = Settings.load(None, ["models=item-knn", "k=5"], sources=[source], lake=lake, data=data)
    ingested = run_pipeline(settings).selection.ingested.source
    events = Log.load(ingested.directory / "log").to_frame()
    return (
        recmodels.load(lake).lists(),
        events,
        read_catalogue(ingested / "catalogue"),
        read_users(ingested / "users"),
    )


@pytest.fixture(scope="module")
def expected_frames(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")
    paths = [directory / name for name in ("events.csv", "products.csv", "customers.csv")]
    for path, (columns, rows) in zip(paths, TABLES.values(), strict=True):
        path.write_text(format_csv(columns, rows))
    frames = publish_release(directory / "lake", str(paths[0]), catalogue=paths[1], users=paths[2])
    assert [frame.height for frame in frames] == [200, 400, 25, 40]
    return frames


def assert_frames_equal(frames, expected_frames):
    lists, events, catalogue, users = frames
    assert lists.drop("release").equals(expected_frames[0].drop("release"))
    assert events.equals(expected_frames[1])
    columns = ["item_id", "title", "available"]
    assert catalogue[columns].equals(expected_frames[2][columns])
    assert users.equals(expected_frames[3])


def test_tables_give_the_same_lists_as_files(database_url, expected_frames, tmp_path):
    for name, (columns, rows) in TABLES.items():
        create_table(database_url, name, columns, rows[::-1])
    frames = publish_release(
        tmp_path / "lake",
        database_url,
        table=EVENTS_TABLE,
        catalogue=database_url,
        catalogue_table="products",
        users=database_url,
        users_query="SELECT * FROM customers -- all of them\n;",
    )
    assert_frames_equal(frames, expected_frames)
    if get_scheme(database_url) in ("postgresql", "mysql"):
        assert not (tmp_path / "lake").stat().st_mode & stat.S_IRWXO


def test_objects_give_the_same_lists_as_files(s3_url, expected_frames, tmp_path):
    with open_store(s3_url) as (file_system, bucket):
        file_system.pipe(f"{bucket}/log/a b.csv", format_csv(EVENT_COLUMNS, EVENTS[:150]).encode())
        file_system.pipe(f"{bucket}/log/2024/é+%20.csv", format_csv(EVENT_COLUMNS, EVENTS[150:]).encode())
        file_system.pipe(f"{bucket}/log/products.csv", format_csv(PRODUCT_COLUMNS, PRODUCTS).encode())
        file_system.pipe(f"{bucket}/customers.csv", format_csv(CUSTOMER_COLUMNS, CUSTOMERS).encode())
    tables = {"catalogue": f"{s3_url}/log/products.csv", "users": f"{s3_url}/customers.csv"}
    assert_frames_equal(publish_release(tmp_path / "lake", f"{s3_url}/log", **tables), expected_frames)


def read_events(url, **settings):
    return read_log([url], DataSettings(**settings)).to_frame()


def test_decimal_quantity_has_no_thousands_separator(database_url):
    columns = {"user_id": "TEXT", "item_id": "TEXT", "quantity": "decimal"}
    create_table(database_url, "events", columns, [("u", "a", "1.125"), ("u", "b", "2")])
    assert sorted(read_events(database_url, table="events")["quantity"]) == [1.125, 2]


def test_errors_name_the_table_and_the_cause(database_url):
    create_table(
        database_url, "events", {"user_id": "TEXT", "item_id": "TEXT", "time": "TEXT"}, [("u", "a", "soon")]
    )
    for settings, message in [
        ({}, r"set data\.table or data\.query\. Tables: events$"),
        ({"table": "absent"}, "absent"),
        ({"query": "SELECT item_id FROM events"}, r"\(data\.query\): .*user"),
        ({"query": "DELETE FROM events"}, "(?i)syntax|parser"),
        ({"query": "SELECT * FROM events WHERE 1 = 0"}, "the log is empty"),
        ({"table": "events"}, r"\(table events\): 1 of 1 rows are unreadable \(row 1: 'soon' is not a time"),
    ]:
        with pytest.raises(InputError, match=message):
            read_events(database_url, **settings)
    assert execute_sql(database_url, "SELECT COUNT(*) FROM events") == [(1,)]


def test_query_cannot_write_through_a_function(postgresql_url):
    execute_sql(postgresql_url, "CREATE SEQUENCE ids")
    with pytest.raises(InputError, match="read-only transaction"):
        read_events(postgresql_url, query="SELECT nextval('ids') AS user_id, 1 AS item_id")


def test_postgresql_types_without_arrow_equivalent(postgresql_url):
    execute_sql(
        postgresql_url,
        "CREATE SCHEMA sales",
        "CREATE TYPE kind AS ENUM ('purchase', 'dislike')",
        "CREATE DOMAIN code AS uuid",
        """CREATE VIEW sales."a.b" AS SELECT '10.0.0.1'::inet AS user_id, ARRAY[md5('a')::uuid] AS item_id,
        'dislike'::kind AS event, 1700000000.5::numeric AS time, md5('a')::code AS code, 'NaN'::numeric AS nan,
        '{"a": 1}'::jsonb AS document, '1 day'::interval AS delay, point(1, 2) AS position, 1.5::money AS price,
        ARRAY['x', 'y']::varchar[] AS tags, '12:00+01'::timetz AS opening, '2024-01-02'::date AS day,
        'infinity'::timestamptz AS never""",
    )
    item_id = "0cc175b9-c0f1-b6a8-31c3-99e269772661"
    events = read_events(postgresql_url, table='sales."a.b"')
    assert events["user_id", "item_id"].rows() == [("10.0.0.1/32", item_id)]
    assert events["time"][0].timestamp() == 1700000000.5
    query = 'SELECT code, nan, document, delay, position, price, tags, opening, day, never FROM sales."a.b"'
    entries = read_catalogue_table(DatabaseSource(postgresql_url, None, query), DataSettings()).entries
    expected = (None, '{"a": 1}', "1 day", "(1,2)", "1.50", "x|y", "12:00:00+01", "2024-01-02", None)
    assert entries.drop("item_id", "code", "title", "category", "available").rows() == [expected]


def test_mysql_binary_id_and_zero_date(mysql_url):
    execute_sql(
        mysql_url,
        "CREATE TABLE events (user_id BINARY(16), item_id BIGINT UNSIGNED, time DATETIME)",
        "INSERT INTO events VALUES (UNHEX(MD5('a')), 18446744073709551615, '2024-01-02 03:04:05'), "
        "(UNHEX(MD5('b')), 1, '0000-00-00 00:00:00')",
    )
    events = read_events(mysql_url, table="events", max_unreadable=0.5)
    assert events["user_id", "item_id"].rows() == [("0cc175b9-c0f1-b6a8-31c3-99e269772661", str(2**64 - 1))]


def test_sqlite_types_may_vary_by_row_and_batch(sqlite_url, monkeypatch):
    monkeypatch.setattr("recmodels.sources.sql.dialects.BATCH_SIZE", 2)
    execute_sql(
        sqlite_url,
        "CREATE TABLE events (order_id, user_id, item_id, rating)",
        "INSERT INTO events VALUES (1, 1, 7, NULL), (2, 1, 8, NULL), (3, 'b', 7.0, 4), (4, 2, 9007199254740993, 5)"
        ", ('x', 3, 'c', 4.5)",
    )
    expected = [
        ("1", "7", None),
        ("1", "8", None),
        ("2", "9007199254740993", 5),
        ("3", "c", 4.5),
        ("b", "7", 4),
    ]
    assert sorted(read_events(sqlite_url, table="events")["user_id", "item_id", "rating"].rows()) == expected


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb"])
def test_database_file_needs_a_url_and_is_never_created(scheme, request):
    url = request.getfixturevalue(f"{scheme}_url")
    with pytest.raises(InputError, match="no such file"):
        read_events(url, table="events")
    assert not get_database_path(url).exists()
    execute_sql(url, "CREATE TABLE events (user_id TEXT)")
    with pytest.raises(InputError, match=f"this is a database; give it as {url}"):
        read_events(get_database_path(url))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": {"table": "a", "query": "b"}}, "set either table or query"),
        ({"data": {"catalogue_table": "a"}}, "catalogue_table requires a database URL in data.catalogue"),
        ({"sources": ["host=db password=hunter2"]}, "^a location is neither a path nor a URL[^2]*$"),
        ({"sources": ["jdbc:mysql://me:hunter2@db"]}, "^a location is neither a path nor a URL[^2]*$"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Settings.load(**settings)


def test_unknown_scheme_is_refused_without_its_password():
    with pytest.raises(InputError, match=r"^oracle://me:\*\*\*@db/shop: cannot read from oracle://"):
        read_events("oracle://me:hunter2@db/shop")
