import os
import shutil
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from recmodels.numerics.threads import limit_spin_waits

limit_spin_waits()  # the tests train beside their own servers
# No test may reach the developer's own Prefect server or database.
PREFECT_HOME = TemporaryDirectory(prefix="recmodels-tests-")
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
os.environ.update(PREFECT_HOME=PREFECT_HOME.name, PREFECT_SERVER_ANALYTICS_ENABLED="false", DO_NOT_TRACK="1")
pytest.register_assert_rewrite("tests.project", "tests.shop", "tests.up")
pytest_plugins = [
    "tests.fixtures.ingestion",
    "tests.fixtures.releases",
    "tests.fixtures.results",
    "tests.fixtures.scenarios",
    "tests.servers",
]


def pytest_unconfigure():
    PREFECT_HOME.cleanup()


@pytest.fixture(scope="session")
def datasets():
    """The directory of real event logs (`raw/`) and fixed splits (`splits/`)."""
    if "RECMODELS_DATASETS" not in os.environ:
        pytest.skip("RECMODELS_DATASETS is not set")
    return Path(os.environ["RECMODELS_DATASETS"]).resolve()


@pytest.fixture
def project(tmp_path):
    from tests.project import Project

    return Project.create(tmp_path / "project")


@pytest.fixture
def shop(tmp_path):
    from tests.shop import Shop

    return Shop(tmp_path)


@pytest.fixture(scope="session")
def up(tmp_path_factory):
    """The session-wide `recmodels up` process, with its schedules paused after the first nightly run."""
    from tests.shop import Shop, wait_until
    from tests.up import UpProcess, get_proxy_variables

    flags = ("--model=graph-mlp", "--set", "schedule.cron=* * * * * */15")
    up = UpProcess(Shop(tmp_path_factory.mktemp("up")), *flags, **get_proxy_variables())
    try:
        up.wait_until_ready()
        shutil.copy(up.auth_path, PREFECT_HOME.name)  # where `recmodels run` looks for the password
        wait_until(lambda: any(run["run_count"] for run in up.list_deployment_runs("recommend/nightly")))
        for name in ("recommend/nightly", "clean/clean"):
            up.call_api("POST", f"/deployments/{up.get_deployment(name)['id']}/pause_deployment")
        # Pausing a deployment does not cancel its queued runs.
        for run in up.list_runs(state={"name": {"any_": ["AwaitingConcurrencySlot"]}}):
            up.set_state(run, "CANCELLED")
        for run in up.list_deployment_runs("recommend/nightly"):
            up.wait_for_run(run)
        yield up
    finally:
        exit_status = up.stop(signal.SIGTERM)
    assert exit_status == (0, [])


@pytest.fixture
def prefect_api(up):
    """The `up` fixture, set as Prefect's API for flows that run in the test process."""
    from prefect.settings import temporary_settings

    from recmodels.flows.cli.prefect_internals import drain_client_queues

    with temporary_settings({"api.url": up.url, "api.auth_string": up.auth_string}):
        yield up
        drain_client_queues()
