"""The Prefect task of a stage call: its names, its retries and its "Cached" state."""

import errno
from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed

from recmodels.pipeline.executor import StageCall, is_cached
from recmodels.tasks.logs import configure_logging

RETRY_DELAYS_SECONDS = [1.0, 5.0, 30.0]
TRANSIENT_ERRNOS = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET}


def create_task(label: str) -> Any:
    """Return a task that takes a `StageCall`. Its run is named `label`, and the task after the first word."""
    return task(
        name=label.split()[0],
        task_run_name=label,
        cache_policy=NO_CACHE,  # the lake is the cache: Prefect's cache detects no change in files or code
        persist_result=False,
        retries=len(RETRY_DELAYS_SECONDS),
        retry_delay_seconds=RETRY_DELAYS_SECONDS,
        retry_condition_fn=_is_transient_failure,
    )(_run_stage)


def _run_stage(call: StageCall[Any]) -> State[Any]:
    configure_logging()  # a cluster worker has not run the flow's setup
    result = call.call_function()
    return Completed(name="Cached" if is_cached(result) else "Completed", data=result)


def _is_transient_failure(task: Any, task_run: Any, state: State[Any]) -> bool:
    error = state.result(raise_on_failure=False)
    return isinstance(error, OSError) and error.errno in TRANSIENT_ERRNOS
