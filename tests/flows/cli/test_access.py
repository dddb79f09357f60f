"""Passwords, file modes and proxies for `recmodels up`."""

import httpx
import psutil
import pytest

from tests.shop import find_free_port, run_command
from tests.up import get_private_file_modes, get_proxy_variables


def test_up_rejects_requests_without_password(up):
    for auth in (None, ("recmodels", "wrong")):
        assert httpx.post(f"{up.url}/deployments/filter", auth=auth).status_code == 401


def test_up_restricts_access_to_password_database_and_log(up):
    modes = get_private_file_modes(up.home)
    assert {"prefect.db", "recmodels-up.log", up.auth_path.name} <= modes.keys()
    assert set(modes.values()) == {0o600}
    password = up.auth_string.partition(":")[2]
    for path in (up.log, up.home / "recmodels-up.log", *up.home.glob("prefect.db*")):
        assert password.encode() not in path.read_bytes()
    for process in psutil.Process(up.process.pid).children(recursive=True):
        assert password not in " ".join(process.cmdline())


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_run_reads_stored_password_and_bypasses_proxy(up, shop, scheme):
    variables = get_proxy_variables() | {"all_proxy": f"{scheme}://127.0.0.1:{find_free_port()}"}
    arguments = ("recmodels", "run", "--config", shop.config, "--until=ingest")
    result = run_command(*arguments, PREFECT_API_URL=up.url, PREFECT_HOME=str(up.home), **variables)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("variable", ["PREFECT_HOME", "PREFECT_API_AUTH_STRING"])
def test_run_without_password_prints_export_hint(up, shop, variable):
    variables = {"PREFECT_API_URL": up.url, variable: str(shop.directory / "other")}
    result = run_command("recmodels", "run", "--config", shop.config, **variables)
    (message,) = result.stderr.splitlines()
    assert (result.returncode, "run the `export` line" in message) == (1, True)
