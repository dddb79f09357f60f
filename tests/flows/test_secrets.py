"""A planted password appears in no output and no stored byte, after successful and failed commands."""

import logging
import os
import re
import signal

import polars as pl
import pytest

from recmodels.flows.cli.main import main
from tests.project import Project
from tests.servers import PASSWORD, PASSWORD_MARKER, execute_sql
from tests.shop_tables import (
    EVENT_COLUMNS,
    PRODUCT_COLUMNS,
    PRODUCTS,
    create_table,
    generate_events,
    insert_rows,
)
from tests.up import UpProcess

DECOMPRESSORS = {".parquet": pl.read_parquet, ".arrows": pl.read_ipc_stream}
CONFIG = (
    'output = "lists.csv"\nmodels = "popular"\nk = 3\ndata.table = "events"\ndata.cursor_column = "line"\n'
)


def find_leaks(directory):
    """Return the files under `directory` with the password in their name, bytes or decompressed cells."""

    def read_contents(path):
        cells = DECOMPRESSORS[path.suffix](path).write_json() if path.suffix in DECOMPRESSORS else ""
        return path.read_bytes() + f"{path} {cells}".encode()

    files = [path for path in directory.rglob("*") if path.is_file()]
    assert len(files) > 10
    return [path for path in files if PASSWORD_MARKER.encode() in read_contents(path)]


def create_project(directory, url):
    create_table(url, "events", EVENT_COLUMNS, generate_events(0, 400))
    create_table(url, "products", PRODUCT_COLUMNS, PRODUCTS)
    project = Project(directory)
    project.config.write_text(CONFIG)
    return project


def forget_typed_passwords():
    """Make the next command start like a new process."""
    for name in [name for name in os.environ if name.startswith("RECMODELS_URL_")]:
        del os.environ[name]


@pytest.mark.parametrize(
    ("scheme", "form"), [("postgresql", "typed"), ("mysql", "unescaped"), ("mysql", "variable")]
)
def test_commands_leak_no_password(scheme, form, request, tmp_path, monkeypatch, caplog):
    server, url = request.getfixturevalue(f"{scheme}_server"), request.getfixturevalue(f"{scheme}_url")
    project, outputs = create_project(tmp_path, url), []
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    caplog.set_level(logging.DEBUG)
    password = {
        "typed": re.search(r"shop:(.*)@", url)[1],
        "unescaped": PASSWORD,
        "variable": "${DB_PASSWORD}",
    }[form]
    source = f"{scheme}://shop:{password}@{url.rpartition('@')[2]}"

    def run_cli(command, exit_code=0):
        forget_typed_passwords()
        outputs.append(project.run_cli(command, exit_code))
        return outputs[-1]

    def run_pipeline(flags="", exit_code=0, source=source):
        catalogue = f"--set 'data.catalogue={source}' --set data.catalogue_table=products"
        return run_cli(f"run '{source}' --config shop.toml {catalogue} {flags}", exit_code)

    run_pipeline()
    insert_rows(url, "events", generate_events(400, 424))
    run_pipeline()
    run_cli("rollback")
    run_cli("status")
    if form == "variable":
        run_cli("run --rerun ingest")
    else:
        assert "the password was typed in the URL" in run_cli("run --rerun ingest", 1)
    assert "the gate blocked" in run_pipeline("--set data.before=2024-03-03", 1)
    assert "absent" in run_pipeline("--set data.table=absent", 1)
    assert "shop:" in run_pipeline(exit_code=1, source=source.replace("@127", "wrong@127"))
    assert "not KEY=VALUE" in run_pipeline(f"--set '{source}'", 1)
    server.stop()
    assert "refused" in run_pipeline(exit_code=1)
    assert PASSWORD_MARKER not in "".join([*outputs, caplog.text])
    assert find_leaks(tmp_path) == []

    pl.DataFrame({"note": [PASSWORD * 100]}).write_parquet(project.lake / "planted.parquet")
    assert find_leaks(tmp_path) == [project.lake / "planted.parquet"]


def test_sinks_leak_no_password(
    postgresql_url, redis_url, redis_server, s3_url, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("recmodels.pipeline.outputs.sinks.RETRY_DELAYS_SECONDS", (0,))
    caplog.set_level(logging.DEBUG)
    project = create_project(tmp_path, postgresql_url)
    sinks = f'[{{url = "{postgresql_url}", table = "lists"}}, "{redis_url}", "{s3_url}/lists.csv"]'
    command = f"run {postgresql_url} --config shop.toml --set 'output={sinks}'"
    outputs = [project.run_cli(command)]
    assert execute_sql(postgresql_url, "SELECT COUNT(*) FROM lists") == [(120,)]
    insert_rows(postgresql_url, "events", generate_events(400, 424))
    redis_server.stop()
    outputs.append(project.run_cli(command, 1))
    assert "redis://:***@127.0.0.1" in outputs[-1]
    assert PASSWORD_MARKER not in "".join([*outputs, caplog.text])
    assert find_leaks(tmp_path) == []


def test_usage_error_leaks_no_password(capsys):
    with pytest.raises(SystemExit):
        main(["status", f"mysql://shop:{PASSWORD}@db/shop"])
    assert "unrecognized arguments: mysql://shop:***@db/shop" in capsys.readouterr().err


def test_deployment_leaks_neither_a_typed_password_nor_a_secret_block(postgresql_url, tmp_path):
    project = create_project(tmp_path, postgresql_url)
    catalogue_url = f"postgresql://shop:${{secret:db-password}}@{postgresql_url.rpartition('@')[2]}"
    project.config.write_text(
        f'{CONFIG}data.catalogue = "{catalogue_url}"\ndata.catalogue_table = "products"\n'
    )
    up = UpProcess(project, postgresql_url)

    def run_nightly():
        return up.wait_for_run(up.start_deployment("recommend/nightly"))

    try:
        up.wait_until_ready()
        block_type = up.call_api("GET", "/block_types/slug/secret")["id"]
        schemas = up.call_api(
            "POST", "/block_schemas/filter", block_schemas={"block_type_id": {"any_": [block_type]}}
        )
        block = {
            "block_type_id": block_type,
            "block_schema_id": schemas[0]["id"],
            "data": {"value": PASSWORD},
        }
        up.call_api("POST", "/block_documents/", name="db-password", **block)
        state = run_nightly()
        assert state["type"] == "COMPLETED", state["message"]
        project.assert_output_is_live()
        execute_sql(postgresql_url, "DROP TABLE events")
        state = run_nightly()
        assert state["type"] == "FAILED"
        assert 'relation "events" does not exist' in state["message"]
        assert "shop:***@" in up.get_deployment("recommend/nightly")["parameters"]["sources"][0]
    finally:
        up.stop(signal.SIGTERM)
    assert (up.home / "prefect.db").exists()
    assert find_leaks(tmp_path) == []
