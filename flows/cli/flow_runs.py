"""State changes that `recmodels up` makes to the flow runs of its work pool."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from prefect import State, get_client
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed

from recmodels.tasks.retention import POOL

ACTIVE_STATES = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
WAITING_STATES = {"name": {"any_": ["Scheduled", "Late", "AwaitingConcurrencySlot"]}}


def end_orphaned_runs() -> None:
    """Mark all active flow runs as Crashed or Cancelled. Call it only while no worker is running."""
    for run in _read_runs(state=ACTIVE_STATES):
        final_state = Cancelled if run.state and run.state.is_cancelling() else Crashed
        _set_state(run, final_state(message="`recmodels up` was stopped."))


def cancel_superseded_runs() -> None:
    """Cancel all but one overdue scheduled run per deployment. Manual runs and retries are not cancelled."""
    current_time = datetime.now(UTC)
    overdue_runs = _read_runs(state=WAITING_STATES, expected_start_time={"before_": current_time})
    # A scheduled run supersedes all runs that were due before its start time or its own due time.
    active_runs = [run for run in _read_runs(state=ACTIVE_STATES) if run.auto_scheduled]
    covered_until = {run.deployment_id: run.start_time or current_time for run in active_runs}
    active_ids = {run.id for run in active_runs}  # the worker may have taken a run between the two queries
    for run in overdue_runs:
        if run.id in active_ids or not run.auto_scheduled or run.run_count or not run.expected_start_time:
            continue
        if run.deployment_id in covered_until and run.expected_start_time <= covered_until[run.deployment_id]:
            _set_state(run, Cancelled(message="Superseded by another scheduled run."))
        else:
            covered_until[run.deployment_id] = run.expected_start_time


def _set_state(run: FlowRun, state: State[Any]) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):  # a user may delete the run
        client.set_flow_run_state(run.id, state, force=True)


def _read_runs(**criteria: Any) -> list[FlowRun]:
    """Return the flow runs of the work pool that match `criteria`, by descending expected start time."""
    runs: list[FlowRun] = []
    with get_client(sync_client=True) as client:
        while page := client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(criteria),
            work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [POOL]}}),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
            offset=len(runs),
        ):
            runs += page
    return runs
