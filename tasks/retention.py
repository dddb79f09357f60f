"""Deletion of old flow runs. Prefect's own vacuum service would also delete those of the server's other flows."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from httpx import HTTPError
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, WorkPoolFilter
from prefect.exceptions import ObjectNotFound

from recmodels.pipeline.run import logger

POOL = "recmodels"
FLOW_VERSION = "recmodels"
"""Identifies the flow runs that the command line starts, which have no work pool."""
FINAL_STATES = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}
MAX_DELETED_RUNS = 20
"""Per call and filter, so that a backlog delays no run for long."""


def delete_old_flow_runs(days: float) -> None:
    """Delete the finished runs of recmodels that were due over `days` ago, with their tasks, logs and artifacts."""
    is_old = {"state": FINAL_STATES, "expected_start_time": {"before_": datetime.now(UTC) - timedelta(days)}}
    filters = [
        (is_old, WorkPoolFilter.model_validate({"name": {"any_": [POOL]}})),
        (is_old | {"flow_version": {"any_": [FLOW_VERSION]}}, None),
    ]
    try:
        # Another run may be deleting the same records.
        with get_client(sync_client=True) as client, suppress(ObjectNotFound):
            for criteria, pool_filter in filters:
                for run in client.read_flow_runs(
                    flow_run_filter=FlowRunFilter.model_validate(criteria),
                    work_pool_filter=pool_filter,
                    limit=MAX_DELETED_RUNS,
                ):
                    artifact_filter = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run.id]}})
                    for artifact in client.read_artifacts(artifact_filter=artifact_filter):
                        client.delete_artifact(artifact.id)
                    client.delete_flow_run(run.id)
    except HTTPError as error:
        logger.warning("Old flow runs were not deleted: %s", error)
