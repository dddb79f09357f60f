"""A connection that ends during a read fails the run, and the rows that were received are not stored."""

import pytest

from recmodels.errors import InputError
from recmodels.pipeline.model_selection.fitting import ingest_data
from recmodels.pipeline.run import Run
from recmodels.settings import Settings
from recmodels.sources.reading import parse
from tests.servers import execute_sql, open_truncating_proxy
from tests.shop import wait_until

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

ROW_COUNT = 60_000
QUERIES = {
    "postgresql": f"SELECT seq, seq % 50 AS user_id, repeat('x', 1000) || seq % 7 AS item_id "
    f"FROM generate_series(1, {ROW_COUNT}) AS seq",
    "mysql": f"SELECT seq, seq % 50 AS user_id, CONCAT(REPEAT('x', 1000), seq % 7) AS item_id "
    f"FROM seq_1_to_{ROW_COUNT}",
}
"""About 60 MB, which exceeds two batches and the socket buffers, so the server is still sending after one batch."""
SESSION_STATEMENTS = {
    "postgresql": (
        "SELECT pg_terminate_backend({})",
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()",
    ),
    "mysql": (
        "KILL {}",
        "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()",
    ),
}
"""The statement that ends a session, and the query for the other sessions of the database."""


@pytest.fixture(params=QUERIES)
def server(request, monkeypatch):
    monkeypatch.setattr("recmodels.sources.sql.dialects.BATCH_SIZE", 5000)
    return request.getfixturevalue(f"{request.param}_server")


def count_ingested_rows(server, url, lake, **data):
    settings = Settings.load(
        sources=[url], name="shop", lake=lake, data={"query": QUERIES[server.scheme], **data}
    )
    return ingest_data(Run(settings, "cpu")).source.facts["rows"]


def end_sessions(server, url):
    statement, query = SESSION_STATEMENTS[server.scheme]
    execute_sql(url, *(statement.format(session_id) for (session_id,) in execute_sql(url, query)))


@pytest.mark.parametrize(
    ("fault", "data"), [("session", {}), ("server", {"cursor_column": "seq", "cursor_overlap": 0})]
)
def test_killed_session_or_server_fails_the_read(server, fault, data, tmp_path, monkeypatch):
    url, prefetch_batches = server.create_database(), parse._prefetch_batches

    def interrupt_batches(batches):
        yield next(batches)
        server.kill() if fault == "server" else end_sessions(server, url)
        yield from batches

    with monkeypatch.context() as patch:
        patch.setattr(
            parse, "_prefetch_batches", lambda batches: prefetch_batches(interrupt_batches(batches))
        )
        with pytest.raises(ConnectionResetError, match=r"shop:\*\*\*@127"):
            count_ingested_rows(server, url, tmp_path, **data)
    assert not list(tmp_path.glob("artifacts/**/*.arrows"))
    server.start()
    assert count_ingested_rows(server, url, tmp_path, **data) == ROW_COUNT


def test_invalid_row_ends_the_session(server, tmp_path):
    url = server.create_database()
    query = QUERIES[server.scheme].replace("seq % 50", "CAST(seq / 8.0 AS FLOAT) + 1e300")
    with pytest.raises(InputError, match="has lost digits"):
        count_ingested_rows(server, url, tmp_path, query=query)
    wait_until(lambda: not execute_sql(url, SESSION_STATEMENTS[server.scheme][1]), 30)


def test_connection_that_ends_without_an_error_message_fails_the_read(server, tmp_path):
    with open_truncating_proxy(server.port, 20_000_000) as port:
        url = server.create_database().replace(f":{server.port}/", f":{port}/")
        with pytest.raises(ConnectionResetError):
            count_ingested_rows(server, url, tmp_path)
    assert not list(tmp_path.glob("artifacts/**/*.arrows"))
