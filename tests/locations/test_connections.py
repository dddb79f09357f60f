import json
import traceback

import pytest

from recmodels.errors import InputError
from recmodels.locations.databases import connect_database, quote_table_name
from recmodels.locations.drivers import format_install_command, import_driver
from recmodels.locations.secrets import redact_url
from recmodels.locations.stores import open_store
from tests.servers import PASSWORD, PASSWORD_MARKER, execute_sql


def test_connection_is_read_only_by_default(database_url):
    execute_sql(database_url, "CREATE TABLE events (id INTEGER)", "INSERT INTO events VALUES (1)")
    with pytest.raises(InputError, match=r"(?i)read.?only"), connect_database(database_url) as connection:
        connection.cursor().execute("DELETE FROM events")
    assert execute_sql(database_url, "SELECT id FROM events") == [(1,)]


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_wrong_password_is_permanent_and_stopped_server_is_transient(scheme, request):
    server = request.getfixturevalue(f"{scheme}_server")
    url = redact_url(server.create_database())
    with pytest.raises(InputError, match=r"authentication failed|Access denied") as denied:
        execute_sql(redact_url(server.get_url("other", PASSWORD + "x")), "SELECT 1")
    server.kill()
    with pytest.raises(ConnectionResetError, match=r"shop:\*\*\*@127.0.0.1") as refused:
        execute_sql(url, "SELECT 1")
    server.start()
    assert execute_sql(url, "SELECT 1") == [(1,)]
    for error in (denied.value, refused.value):
        assert PASSWORD_MARKER not in "".join(traceback.format_exception(error))


def test_object_survives_restart(s3_url, s3_server):
    with open_store(f"{s3_url}/a.csv") as (file_system, path):
        file_system.pipe_file(path, b"text")
    s3_server.restart()
    with open_store(f"{s3_url}/a.csv") as (file_system, path):
        assert file_system.cat_file(path) == b"text"


def test_redis_key_survives_restart(redis_url, redis_server):
    redis_server.connect().set("key", "value")
    redis_server.restart()
    assert redis_server.connect().get("key") == "value"


def test_table_names_are_quoted_by_part():
    assert quote_table_name('shop."a.b""c"', "postgresql") == '"shop"."a.b""c"'
    assert quote_table_name("Order `Lines`", "mysql") == "`Order ``Lines```"


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ({"url": "file:///my%20src", "dir_info": {"editable": True}}, "--editable '/my src[s3]'"),
        ({"url": "file:///a.whl", "archive_info": {}}, "'recmodels[s3] @ file:///a.whl'"),
        (
            {"url": "https://example.com/r.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "'recmodels[s3] @ git+https://example.com/r.git@abc'",
        ),
    ],
)
def test_install_command_names_the_installed_origin(origin, expected, write_file, tmp_path, monkeypatch):
    write_file("recmodels-0.1.0.dist-info/direct_url.json", json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    assert format_install_command("s3") == f"pip install {expected}"


def test_missing_driver_gives_install_command():
    with pytest.raises(InputError, match=r"absent_driver is not installed.* pip install .*\[mysql\]"):
        import_driver("absent_driver.dbapi", "mysql")
