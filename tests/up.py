"""A `recmodels up` subprocess for tests, with a client for its Prefect API."""

import os
import sqlite3
import stat
import subprocess
from contextlib import closing

import httpx
import psutil

from tests.shop import SCRIPTS, find_free_port, run_command, wait_until


def get_proxy_variables():
    """Return proxy variables that point to a closed loopback port, with no `no_proxy` entry for loopback."""
    proxy = f"http://127.0.0.1:{find_free_port()}"
    names = ("http_proxy", "https_proxy", "all_proxy")
    variables = dict.fromkeys(names, proxy) | {"no_proxy": "intranet.invalid"}
    return variables | {name.upper(): value for name, value in variables.items()}


def get_private_file_modes(home):
    paths = [*home.glob("prefect.db*"), *home.glob("*.log"), *home.glob("*.auth")]
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in paths}


class UpProcess:
    def __init__(self, shop, *flags, port=None, **variables):
        self.shop, self.port, self.log = shop, port or find_free_port(), shop.directory / "up.log"
        self.address = f"http://127.0.0.1:{self.port}"
        self.url, self.home = f"{self.address}/api", shop.directory / "prefect"
        self.auth_path = self.home / f"recmodels-up-{self.port}.auth"
        self.configured_auth_string = variables.get("PREFECT_SERVER_API_AUTH_STRING")
        variables |= {
            "PREFECT_HOME": str(self.home),
            "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "1",
        }
        command = [SCRIPTS / "recmodels", "up", "--config", shop.config, f"--port={self.port}", *flags]
        # Omit the test session's PREFECT_* variables, so that the product's defaults apply.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=shop.directory,
                env=inherited | variables,
                stdout=log,
                stderr=log,
            )

    @property
    def auth_string(self):
        return self.configured_auth_string or self.auth_path.read_text()

    def wait_until_ready(self):
        wait_until(lambda: "started!" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self, signal):
        """Send `signal`, and return the exit code and the descendant processes that are still running."""
        if self.process.poll() is not None:
            return self.process.returncode, []
        children = psutil.Process(self.process.pid).children(recursive=True)
        self.process.send_signal(signal)
        exit_code = self.process.wait(120)
        survivors = psutil.wait_procs(children, timeout=5)[1]
        return exit_code, [child for child in survivors if child.status() != psutil.STATUS_ZOMBIE]

    def run_command(self, *arguments, cwd=None, **variables):
        connection = {"PREFECT_API_URL": self.url, "PREFECT_API_AUTH_STRING": self.auth_string}
        return run_command(*arguments, cwd=cwd or self.shop.directory, **connection | variables)

    def call_api(self, method, path, **body):
        def send_request():
            auth = tuple(self.auth_string.split(":"))
            response = httpx.request(method, self.url + path, json=body or None, timeout=60, auth=auth)
            return response.status_code != 503 and response  # SQLite is busy; Prefect's client retries too

        response = wait_until(send_request).raise_for_status()
        return response.json() if response.content else None

    def query_database(self, statement, *parameters):
        with closing(sqlite3.connect(self.home / "prefect.db", timeout=60)) as database, database:
            return database.execute(statement, parameters).fetchall()

    def get_deployment(self, name):
        return self.call_api("GET", f"/deployments/name/{name}")

    def list_deployment_runs(self, name):
        """Return the flow runs of deployment `name` that are not in a SCHEDULED state, newest first."""
        run_filter = {"deployment_id": {"any_": [self.get_deployment(name)["id"]]}}
        runs = self.call_api(
            "POST", "/flow_runs/filter", flow_runs=run_filter, sort="EXPECTED_START_TIME_DESC"
        )
        return [run for run in runs if run["state_type"] != "SCHEDULED"]

    def list_runs(self, **criteria):
        return self.call_api("POST", "/flow_runs/filter", flow_runs=criteria, sort="EXPECTED_START_TIME_ASC")

    def set_state(self, run, state_type):
        self.call_api("POST", f"/flow_runs/{run['id']}/set_state", state={"type": state_type}, force=True)

    def wait_for_run(self, run):
        def get_final_state():
            state = self.call_api("GET", f"/flow_runs/{run['id']}")["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        return wait_until(get_final_state)

    def start_deployment(self, name, **parameters):
        return self.call_api(
            "POST", f"/deployments/{self.get_deployment(name)['id']}/create_flow_run", parameters=parameters
        )
