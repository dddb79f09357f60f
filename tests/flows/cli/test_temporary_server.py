"""The temporary server of `recmodels run`, with and without Prefect's private APIs."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import httpx
import psutil
import pytest

from recmodels.flows.cli.ephemeral_server import SERVER_COMMAND
from recmodels.lake.files import hold_lock
from tests.shop import SCRIPTS, wait_until
from tests.up import get_private_file_modes, get_proxy_variables

SERVER_SCRIPT = """
from recmodels.flows.cli import ephemeral_server, prefect_internals

prefect_internals.APP_FACTORY_NAME = "prefect.removed:create_app"
ephemeral_server.serve_requests()
"""
MISSING_PRIVATE_API_SCRIPT = f"""
import sys
from recmodels.flows.cli import ephemeral_server, main, prefect_internals

ephemeral_server.SERVER_COMMAND = (sys.executable, "-c", {SERVER_SCRIPT!r})
prefect_internals.DRAIN_FUNCTION_NAMES = ("prefect:removed",)
sys.exit(main.main())
"""
COMMAND_BY_API = {
    "private": [SCRIPTS / "recmodels"],
    "public": [sys.executable, "-c", MISSING_PRIVATE_API_SCRIPT],
}
pytestmark = pytest.mark.parametrize("api", COMMAND_BY_API)


@contextmanager
def start_blocked_run(shop, api, **variables):
    """Yield the processes of `recmodels run` and its temporary server while the run waits for the lake's lock."""
    arguments = [*COMMAND_BY_API[api], "run", "--config", shop.config, "--until=ingest"]
    options = {"env": os.environ | variables, "stderr": subprocess.PIPE, "text": True}
    with hold_lock(shop.lake / "lock"):
        run = psutil.Popen(arguments, **options)

        def is_waiting():
            assert run.poll() is None, run.stderr.read()
            return run.children() and str(shop.lake / "lock") in [file.path for file in run.open_files()]

        try:
            wait_until(is_waiting)
            yield run, run.children()[0]
        except BaseException:
            with suppress(psutil.NoSuchProcess):
                run.terminate()
            raise


def test_temporary_server_is_private_and_bypasses_proxy(shop, api):
    home = shop.directory / "prefect"
    home.mkdir(0o755)
    for name in ("prefect.db", "recmodels-up.log"):  # world-readable, as version 0.1.0 created them
        (home / name).touch(0o644)
    with start_blocked_run(shop, api, PREFECT_HOME=str(home), **get_proxy_variables()) as (run, server):
        assert (SERVER_COMMAND[-1] if api == "private" else "start") in server.cmdline()
        ((host, port),) = [entry.laddr for entry in server.net_connections() if entry.status == "LISTEN"]
        assert host == "127.0.0.1"
        assert httpx.post(f"http://127.0.0.1:{port}/api/flow_runs/filter").status_code == 401
        assert set(get_private_file_modes(home).values()) == {0o600}
    stderr = run.communicate()[1]
    assert (run.returncode, "killed" in stderr, "Traceback" in stderr) == (0, False, False), stderr
    assert not server.is_running()
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        assert database.execute("SELECT state_type FROM flow_run").fetchall() == [("COMPLETED",)]
        assert database.execute("SELECT name, state_type FROM task_run").fetchall() == [
            ("ingest", "COMPLETED")
        ]
        assert database.execute("SELECT 1 FROM log").fetchone()


def test_killed_run_prints_one_message_and_stops_server(shop, api):
    with start_blocked_run(shop, api) as (run, server):
        run.kill()  # as the kernel does at a cgroup's memory limit
        run.wait()
    (message,) = run.communicate(timeout=120)[1].splitlines()
    assert "killed, probably for lack of memory" in message
    wait_until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE, 120)


def test_sigterm_stops_temporary_server(shop, api):
    with start_blocked_run(shop, api) as (run, server):
        run.terminate()
        run.communicate(timeout=120)
    assert (run.returncode, server.is_running()) == (143, False)
