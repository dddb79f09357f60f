"""A password-protected Prefect server on loopback that lasts for one command."""

import atexit
import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from importlib import import_module
from pathlib import Path
from typing import IO

from recmodels.errors import RecmodelsError
from recmodels.flows.cli import credentials, prefect_internals
from recmodels.flows.cli.ephemeral_server import EphemeralServer
from recmodels.flows.cli.service import HOST, PREFECT_COMMAND, ServerHandle, Service
from recmodels.flows.cli.watchdog import report_abrupt_exit
from recmodels.lake.files import hold_lock
from recmodels.models.registry import MODELS

START_TIMEOUT_SECONDS = 180
POLL_SECONDS = 0.1
SERVER_ENVIRONMENT = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    # The database may hold the deployments of `recmodels up`, which this server must not schedule.
    "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": "false",
    # Automations belong to `recmodels up` too, and their service builds a second copy of the API.
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    # With one transaction per event, the recorder falls behind, and loses its backlog at shutdown.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
    # The flows use no blocks. Registration, and even its memoization, imports every integration, such as Dask.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}
PRELOADED_MODULES = (
    "recmodels.flows.recommend",
    "prefect.flow_engine",
    "prefect.task_engine",
    "fastapi.encoders",  # Prefect serializes flow parameters with it
    "torch",
    "scipy.linalg",
    "scipy.optimize",
    "gensim.models",
    *(class_name.partition(":")[0] for class_name in MODELS.values()),
)
"""The slow imports of a run, by priority. They are imported only until the server responds."""


@contextmanager
def use_temporary_server(ephemeral_server: EphemeralServer) -> Iterator[None]:
    """Start `ephemeral_server` or a fallback, and set it as Prefect's API for the duration of the block.

    The password is never stored. Dask workers receive it with each task's Prefect settings.
    """
    from prefect.settings import get_current_settings, temporary_settings

    home = get_current_settings().home
    auth_string = credentials.get_configured_auth_string() or credentials.generate_auth_string()
    server = _start_server(ephemeral_server, home, auth_string)
    with temporary_settings({"api.url": server.api_url, "api.auth_string": auth_string}):
        try:
            with report_abrupt_exit(server.pid):
                yield
        finally:
            # Otherwise Prefect drains its queues at interpreter shutdown, before `atexit` stops the server.
            if prefect_internals.drain_client_queues():
                server.stop()


def _start_server(ephemeral_server: EphemeralServer, home: Path, auth_string: str) -> ServerHandle:
    """Start `ephemeral_server`, or `prefect server start` if that fails, as it does without its private API."""
    credentials.protect_database(home)
    log_path = credentials.create_private_file(home / "recmodels-run.log")
    auth_variables = dict.fromkeys(("PREFECT_API_AUTH_STRING", "PREFECT_SERVER_API_AUTH_STRING"), auth_string)
    environment = {**os.environ, **SERVER_ENVIRONMENT, **auth_variables}
    try:
        # The lock serializes database creation and migration.
        with hold_lock(home / "recmodels.lock"), log_path.open("a") as log:
            log.truncate(0)
            with suppress(ConnectionError):
                return _start_ephemeral_server(ephemeral_server, environment, log_path)
            ephemeral_server.stop()
            return _start_cli_server(log, environment)
    except (TimeoutError, RecmodelsError):
        raise RecmodelsError(f"the temporary Prefect server failed to start: see {log_path}") from None


def _start_ephemeral_server(
    server: EphemeralServer, environment: dict[str, str], log_path: Path
) -> ServerHandle:
    """Import `PRELOADED_MODULES` while `server` starts. Raise `ConnectionError` if it exits or has no password."""
    server.start_serving(environment, log_path)
    with closing(HTTPConnection(HOST, server.port, START_TIMEOUT_SECONDS)) as connection:
        connection.request("GET", "/api/hello")
        for name in PRELOADED_MODULES:
            if select.select([connection.sock], [], [], 0)[0]:
                break
            with suppress(ImportError):  # the stage that needs the module reports the error
                import_module(name)
        if (status := connection.getresponse().status) != HTTPStatus.UNAUTHORIZED:
            raise ConnectionError(f"a request without a password returned status {status}, expected 401")
    return ServerHandle(f"http://{HOST}:{server.port}/api", server.process.pid, server.stop)


def _start_cli_server(log: IO[str], environment: dict[str, str]) -> ServerHandle:
    """Run `prefect server start` on a free port, with the variables `environment` and its output in `log`."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    command = [*PREFECT_COMMAND, "server", "start", "--host", HOST, "--port", str(port)]
    service = Service("server", command, log=log, environment=environment)
    atexit.register(service.stop)
    api_url = f"http://{HOST}:{port}/api"
    _wait_until_healthy(service, api_url)
    return ServerHandle(api_url, service.process.pid, service.stop)


def _wait_until_healthy(service: Service, api_url: str) -> None:
    """Poll the health check of `api_url`. Raise `RecmodelsError` on timeout, or if `service` exits."""
    import httpx

    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    with httpx.Client(trust_env=False) as client:
        while time.monotonic() < deadline:
            service.check_alive()
            with suppress(httpx.TransportError):
                if client.get(f"{api_url}/health").is_success:
                    return
            time.sleep(POLL_SECONDS)
    raise RecmodelsError(f"{api_url} did not pass its health check within {START_TIMEOUT_SECONDS} seconds")
