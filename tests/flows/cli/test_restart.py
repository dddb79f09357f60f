"""Stopping `recmodels up`, and starting it again after downtime."""

import signal
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest

from recmodels.lake.files import hold_lock
from tests.shop import Shop, wait_until
from tests.up import UpProcess

SCHEDULE_FLAGS = ("--set", "schedule.cron=0 0 * * *")
UPDATE_RUN_SQL = "UPDATE flow_run SET expected_start_time = ?1, next_scheduled_start_time = ?1 WHERE id = ?2"
UPDATE_STATE_SQL = """
UPDATE flow_run_state SET state_details = json_set(state_details, '$.scheduled_time', ?) WHERE flow_run_id = ?
"""


def read_state_type(up, run):
    return up.query_database("SELECT state_type FROM flow_run WHERE id = ?", run["id"])[0][0]


def list_scheduled_runs(up, deployment_id):
    statement = (
        "SELECT id FROM flow_run WHERE auto_scheduled AND deployment_id = ? ORDER BY expected_start_time"
    )
    return [{"id": run_id} for (run_id,) in up.query_database(statement, deployment_id)][:3]


def backdate_runs(up, runs):
    """Move the scheduled times of `runs` to consecutive past days, to simulate downtime."""
    for day_count, run in enumerate(reversed(runs), start=1):
        due_time = datetime.now(UTC) - timedelta(days=day_count)
        up.query_database(UPDATE_STATE_SQL, due_time.isoformat(), run["id"])
        up.query_database(UPDATE_RUN_SQL, f"{due_time:%Y-%m-%d %H:%M:%S.%f}", run["id"])


@pytest.fixture(scope="module")
def stopped_up(tmp_path_factory):
    """A `recmodels up` process after SIGTERM, with its flow runs keyed by their state before the signal."""
    shop = Shop(tmp_path_factory.mktemp("restart"))
    up = UpProcess(shop, *SCHEDULE_FLAGS)
    with hold_lock(shop.lake / "lock"):  # blocks flow runs
        try:
            up.wait_until_ready()
            runs = {"RUNNING": up.start_deployment("recommend/nightly")}
            wait_until(lambda: "Beginning flow run" in up.log.read_text())
            runs["SCHEDULED"] = up.start_deployment("recommend/nightly", until="ingest")
            clean_id = up.get_deployment("clean/clean")["id"]
            for deployment_id in (runs["RUNNING"]["deployment_id"], clean_id):
                wait_until(lambda key=deployment_id: len(list_scheduled_runs(up, key)) == 3)
            backlog = list_scheduled_runs(up, clean_id)
            backdate_runs(up, backlog)  # as when a suspended machine resumes
            wait_until(lambda: all(read_state_type(up, run) != "SCHEDULED" for run in backlog))
            path = f"/deployments/{up.get_deployment('recommend/rerun-svd')['id']}/create_flow_run"
            for state_type in ("PENDING", "CANCELLING"):
                runs[state_type] = up.call_api("POST", path, state={"type": "PENDING"})
                up.set_state(runs[state_type], state_type)
        finally:
            exit_status = up.stop(signal.SIGTERM)
    assert exit_status == (0, [])
    final_states = {state_type: read_state_type(up, run) for state_type, run in runs.items()}
    return SimpleNamespace(up=up, runs=runs, final_states=final_states, backlog=backlog)


def test_sigterm_ends_all_active_runs(stopped_up):
    expected = {
        "RUNNING": "CRASHED",
        "PENDING": "CRASHED",
        "CANCELLING": "CANCELLED",
        "SCHEDULED": "SCHEDULED",
    }
    assert stopped_up.final_states == expected
    assert "Traceback" not in stopped_up.up.log.read_text()


def test_backlog_check_cancels_superseded_runs(stopped_up):
    assert [read_state_type(stopped_up.up, run) for run in stopped_up.backlog].count("CANCELLED") == 2


def test_restart_runs_latest_overdue_run_and_manual_runs(stopped_up):
    first, manual_run = stopped_up.up, stopped_up.runs["SCHEDULED"]
    overdue_runs = list_scheduled_runs(first, manual_run["deployment_id"])
    backdate_runs(first, [manual_run, *overdue_runs])
    up = UpProcess(first.shop, *SCHEDULE_FLAGS, port=first.port, PREFECT_SERVER_API_AUTH_STRING="own:secret")
    try:
        up.wait_until_ready()
        state_types = [up.wait_for_run(run)["type"] for run in (manual_run, *overdue_runs)]
        completed_runs = up.list_runs(id={"any_": [manual_run["id"], overdue_runs[-1]["id"]]})
    finally:
        exit_status = up.stop(signal.SIGINT)
    assert exit_status == (0, [])
    assert state_types == ["COMPLETED", "CANCELLED", "CANCELLED", "COMPLETED"]
    intervals = sorted((run["start_time"], run["end_time"]) for run in completed_runs)
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(intervals))
    assert "secret" not in up.log.read_text() + up.auth_path.read_text()
