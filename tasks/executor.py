"""The pipeline's executor for Prefect flows."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from prefect import get_run_logger
from prefect.artifacts import (
    create_link_artifact,
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.context import FlowRunContext
from prefect.variables import Variable

from recmodels.pipeline.executor import DIRECT_EXECUTOR, Executor, StageCall, is_cached
from recmodels.tasks.cluster import run_on_cluster
from recmodels.tasks.logs import configure_logging
from recmodels.tasks.progress import ProgressTracker, get_active_tracker
from recmodels.tasks.stage import create_task

R = TypeVar("R")

REPORTS_URL_VARIABLE = "recmodels-reports-url"
"""The Prefect variable with the URL that a report's absolute path follows. `recmodels up` sets it."""


def create_executor() -> Executor:
    """Configure logging, and return a `PrefectExecutor` inside a flow run or else the direct executor."""
    configure_logging()
    if not FlowRunContext.get():
        return DIRECT_EXECUTOR
    tracker = get_active_tracker()
    return TrackingExecutor(tracker) if tracker else PrefectExecutor()


class PrefectExecutor(Executor):
    """Runs each stage call as a Prefect task, and displays results as artifacts in the Prefect UI."""

    def execute_call(self, call: StageCall[R]) -> R:
        return create_task(call.label)(call, return_state=True).result()

    def execute_batch(
        self, calls: Sequence[StageCall[R]], cluster_address: str | None, requires_gpu: bool
    ) -> list[R]:
        """Run `calls` concurrently on the cluster or, if `cluster_address` is None, sequentially."""
        if not cluster_address:
            return super().execute_batch(calls, cluster_address, requires_gpu)
        task_calls = [(create_task(call.label), {"call": call}) for call in calls]
        return run_on_cluster(cluster_address, requires_gpu, task_calls)

    def show_markdown(self, key: str, title: str, markdown: str) -> None:
        create_markdown_artifact(markdown, key, title)

    def show_image(self, key: str, title: str, uri: str) -> None:
        """An image artifact would print its `data:` URI under the image."""
        create_markdown_artifact(f"![{title}]({uri})", key, title)

    def show_report(self, path: Path) -> None:
        """Link the page from the run's log, which is its default tab, and from an artifact."""
        if base_url := Variable.get(REPORTS_URL_VARIABLE):
            url = f"{base_url}{quote(os.fsencode(path.absolute()))}"
            get_run_logger().info("Report: %s", url)
            create_link_artifact(url, "Open the report", "report", f"[Open the report]({url})")

    def create_progress_callback(self, description: str) -> Callable[[float], None]:
        """Return a function that updates a progress artifact, which its first call creates."""

        @cache
        def get_artifact_id() -> Any:
            return create_progress_artifact(0.0, description=description)

        def update_progress(fraction: float) -> None:
            update_progress_artifact(get_artifact_id(), 100.0 * fraction)

        return update_progress


class TrackingExecutor(PrefectExecutor):
    """Also reports the progress of the stage calls to `tracker`."""

    def __init__(self, tracker: ProgressTracker) -> None:
        self.tracker = tracker

    def __reduce__(self) -> tuple[type[PrefectExecutor], tuple[()]]:
        """Unpickle as a `PrefectExecutor`, because a cluster worker cannot reach the tracker."""
        return PrefectExecutor, ()

    def expect_work(self, units_by_label: Mapping[str, float]) -> None:
        self.tracker.expect_work(units_by_label)

    def execute_call(self, call: StageCall[R]) -> R:
        with self.tracker.track_work([call.label]) as work:
            result = super().execute_call(call)
            work.is_measured &= not is_cached(result)
            return result

    def execute_batch(
        self, calls: Sequence[StageCall[R]], cluster_address: str | None, requires_gpu: bool
    ) -> list[R]:
        if not cluster_address or not calls:
            return super().execute_batch(calls, cluster_address, requires_gpu)
        with self.tracker.track_work([call.label for call in calls]) as work:
            results = super().execute_batch(calls, cluster_address, requires_gpu)
            work.is_measured &= not any(map(is_cached, results))
            return results

    def create_progress_callback(self, description: str) -> Callable[[float], None]:
        update_artifact = super().create_progress_callback(description)

        def update_progress(fraction: float) -> None:
            self.tracker.report_fraction(fraction)
            update_artifact(fraction)

        return update_progress
