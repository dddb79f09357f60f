"""`recmodels up`: runs a Prefect server on loopback, registers the deployments and starts a worker."""

import os
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from httpx import HTTPError
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.settings import get_current_settings, temporary_settings
from prefect.variables import Variable
from prefect.workers import ProcessWorker

from recmodels.errors import InputError, RecmodelsError
from recmodels.flows.cli import credentials
from recmodels.flows.cli.deployments import build_deployment_config, build_nightly_schedule
from recmodels.flows.cli.flow_runs import cancel_superseded_runs, end_orphaned_runs
from recmodels.flows.cli.service import HOST, MODULE_COMMAND, PREFECT_COMMAND, REPORTS_PATH, Service
from recmodels.lake.files import hold_lock
from recmodels.settings import Settings
from recmodels.tasks.executor import REPORTS_URL_VARIABLE
from recmodels.tasks.retention import POOL

BACKLOG_CHECK_SECONDS = 5
APP_FACTORY = "recmodels.flows.cli.ui_server:create_app"
SERVER_COMMAND = (
    *MODULE_COMMAND,
    "uvicorn",
    "--factory",
    APP_FACTORY,
    f"--host={HOST}",
    "--log-level=warning",
)
WORKER_COMMAND = (*PREFECT_COMMAND, "worker", "start", f"--pool={POOL}", "--type=process")


def start_stack(parameters: Mapping[str, Any], port: int) -> None:
    """Run a server on `port`, deployments with `parameters` and a worker, until SIGINT, SIGTERM or SIGHUP."""
    deployments = build_deployment_config(parameters)
    schedule = build_nightly_schedule(Settings.load(**parameters).schedule)
    home, address = get_current_settings().home, f"http://{HOST}:{port}"
    _check_port(port)
    credentials.protect_database(home)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _set_stop_signal_handler(signal.default_int_handler)
        try:
            stack.enter_context(hold_lock(home / "recmodels-up.lock", wait=False))
        except BlockingIOError:
            raise InputError(
                f"another `recmodels up` is using PREFECT_HOME={home}: each instance needs its own PREFECT_HOME"
            ) from None
        auth_path = credentials.get_auth_path(home, port)
        auth_string = credentials.get_configured_auth_string() or credentials.ensure_auth_string(auth_path)
        _configure_child_processes(address, auth_string)
        stack.enter_context(temporary_settings({"api.url": f"{address}/api", "api.auth_string": auth_string}))
        try:
            log = stack.enter_context(credentials.create_private_file(home / "recmodels-up.log").open("w"))
            print(f"Starting a Prefect server, which logs to {log.name}", flush=True)
            server = stack.enter_context(Service("server", [*SERVER_COMMAND, f"--port={port}"], log=log))
            _create_work_pool(server)
            Variable.set(REPORTS_URL_VARIABLE, f"{address}{REPORTS_PATH}", overwrite=True)
            stack.callback(_end_runs_on_exit, server)
            end_orphaned_runs()
            _register_deployments(deployments)
            cancel_superseded_runs()
            worker = stack.enter_context(Service("worker", WORKER_COMMAND))
            is_stored = credentials.read_auth_string(auth_path) == auth_string
            print(_format_instructions(address, schedule, auth_path if is_stored else None), flush=True)
            _supervise_services(server, worker)
        finally:
            _set_stop_signal_handler(signal.SIG_IGN)  # a second Ctrl-C would orphan the server process


def _configure_child_processes(address: str, auth_string: str) -> None:
    """Pass `address` and `auth_string` in the environment, which other accounts cannot read, unlike argv."""
    os.environ.update(
        PREFECT_API_URL=f"{address}/api",
        PREFECT_SERVER_UI_API_URL=f"{address}/api",
        PREFECT_UI_URL=address,
        PREFECT_API_AUTH_STRING=auth_string,
        PREFECT_SERVER_API_AUTH_STRING=auth_string,
        PWD=str(Path.cwd()),
    )
    os.environ.setdefault("PREFECT_WORKER_QUERY_SECONDS", "2")


def _format_instructions(address: str, schedule: Mapping[str, str], auth_path: Path | None) -> str:
    """Return the connection instructions. `auth_path` is None if the user configured the password."""
    variables = [f"PREFECT_API_URL={address}/api", f'no_proxy="{HOST},${{no_proxy:-${{NO_PROXY-}}}}"']
    if auth_path:
        variables.append(f'PREFECT_API_AUTH_STRING="$(cat {shlex.quote(str(auth_path))})"')
    password = f"the contents of {auth_path}" if auth_path else "your PREFECT_API_AUTH_STRING"
    return (
        f"The UI is at {address}/v2/ (log in with {password})\n"
        f"recommend/nightly runs at '{schedule['cron']}' ({schedule['timezone']}). To start it from a shell:\n"
        f"  export {' '.join(variables)}\n"
        "  prefect deployment run recommend/nightly --watch\n"
        "Ctrl-C stops everything."
    )


def _supervise_services(server: Service, worker: Service) -> None:
    for elapsed_seconds in count(1):
        time.sleep(1)
        server.check_alive()
        worker.check_alive()
        # A suspended machine or a long run also causes a backlog.
        if elapsed_seconds % BACKLOG_CHECK_SECONDS == 0:
            with suppress(HTTPError):
                cancel_superseded_runs()


def _end_runs_on_exit(server: Service) -> None:
    """End the active flow runs if `server` is still running. Otherwise the next start ends them."""
    if server.process.poll() is None:
        with suppress(HTTPError):
            end_orphaned_runs()


def _set_stop_signal_handler(handler: Any) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        is_nohup = signal_number == signal.SIGHUP and signal.getsignal(signal_number) == signal.SIG_IGN
        if not is_nohup:
            signal.signal(signal_number, handler)


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        raise InputError(f"port {port} is not free on {HOST}: specify another with --port") from None


def _create_work_pool(server: Service) -> None:
    with get_client(sync_client=True) as client:
        while client.api_healthcheck():
            server.check_alive()
            time.sleep(0.2)
        # `prefect work-pool create` would fetch this template from the internet.
        template = ProcessWorker.get_default_base_job_template()
        with suppress(ObjectAlreadyExists):
            client.create_work_pool(WorkPoolCreate(name=POOL, type="process", base_job_template=template))


def _register_deployments(deployments: Mapping[str, Any]) -> None:
    with TemporaryDirectory() as directory:
        file = Path(directory, "prefect.yaml")
        file.write_text(yaml.safe_dump(deployments))
        command = [*PREFECT_COMMAND, "deploy", "--all", f"--prefect-file={file}"]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RecmodelsError(
            f"`prefect deploy` exited with code {result.returncode}:\n{result.stdout}{result.stderr}"
        )
