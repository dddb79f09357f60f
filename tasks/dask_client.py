"""The Dask client. Importing this module needs the `dask` extra."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future
from prefect_dask.client import PrefectDaskClient

from recmodels.tasks.proxy import bypass_proxy_for_loopback


class _ProxyBypassClient(Client):
    """Sets `no_proxy` on the worker before Prefect's task engine connects to the server."""

    def submit(self, *args: Any, **kwargs: Any) -> Any:
        function: Callable[..., Any] = args[0]

        @wraps(function)
        def call_without_proxy(*args: Any, **kwargs: Any) -> Any:
            bypass_proxy_for_loopback()
            return function(*args, **kwargs)

        return super().submit(call_without_proxy, *args[1:], **kwargs)


class ClusterClient(PrefectDaskClient, _ProxyBypassClient):
    def wait_for_result(self, future: "Future[Any]") -> Any:
        """Return the result of `future`. Raises `TimeoutError` if the scheduler is connected but unresponsive."""
        timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
        while True:
            with suppress(TimeoutError):
                return future.result(timeout)
            if self.scheduler is None:
                raise ConnectionError("the Dask client is closed")
            self.sync(self.scheduler.identity, n_workers=0, callback_timeout=timeout)
