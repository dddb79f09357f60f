"""Submission of tasks to a Dask cluster, whose workers mount the lake at the same path."""

from collections.abc import Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from recmodels.errors import InputError, RecmodelsError


def run_on_cluster(
    address: str, requires_gpu: bool, calls: Iterable[tuple[Any, dict[str, Any]]]
) -> list[Any]:
    """Return the result of each (Prefect task, parameters). `requires_gpu` selects workers with the resource GPU."""
    try:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError

        from recmodels.tasks.dask_client import ClusterClient
    except ImportError:
        raise InputError(
            f"cluster={address} requires the dask extra: pip install 'recmodels[dask]'"
        ) from None
    try:
        client = ClusterClient(address, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"cluster: no Dask scheduler responds at {address}") from None
    states = []
    try:
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if requires_gpu and workers and not any(worker["resources"].get("GPU") for worker in workers):
            raise InputError("cluster: device=cuda needs a worker that was started with --resources GPU=1")
        options = {"resources": {"GPU": 1} if requires_gpu else None, "return_type": "state", "pure": False}
        futures = [client.submit(task, parameters=parameters, **options) for task, parameters in calls]
        for future in futures:
            states.append(client.wait_for_result(future))
            if not states[-1].is_completed():
                break
    except KilledWorker as error:
        raise RecmodelsError(
            f"cluster: several workers died while running task {error.task}; check their memory limits"
        ) from None
    except (CancelledError, ClosedClientError, OSError):
        raise RecmodelsError(
            f"cluster: lost the connection to the Dask scheduler at {address}; "
            "restart it and run again, which reuses the finished stages"
        ) from None
    finally:
        with suppress(OSError):
            client.close()
    return [state.result() for state in states]  # outside `try`: a task's OSError is not a connection error
