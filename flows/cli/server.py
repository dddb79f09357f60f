"""The connection to the Prefect server that a command runs its flow against."""

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from urllib.parse import urlsplit

from recmodels.errors import RecmodelsError
from recmodels.flows.cli import credentials
from recmodels.flows.cli.ephemeral_server import EphemeralServer
from recmodels.flows.cli.temporary_server import use_temporary_server
from recmodels.flows.cli.watchdog import report_abrupt_exit
from recmodels.numerics.memory import translate_memory_errors
from recmodels.tasks.proxy import LOOPBACK_HOSTS, bypass_proxy_for_loopback


def set_privacy_defaults(cors_origins: str = "http://127.0.0.1") -> None:
    """Disable telemetry, bypass proxies for loopback and limit CORS to `cors_origins`.

    Explicit Prefect settings take precedence. Call this before importing Prefect.
    """
    _set_client_privacy_defaults()
    from prefect.settings import get_current_settings

    server = get_current_settings().server
    if "analytics_enabled" not in server.model_fields_set:
        os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
    # By default any browser origin may call the API, which can start commands on a worker.
    if "cors_allowed_origins" not in server.api.model_fields_set:
        os.environ["PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS"] = cors_origins


def _set_client_privacy_defaults() -> None:
    """The part of `set_privacy_defaults` that does not import Prefect."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    bypass_proxy_for_loopback()


def has_api_url_variable() -> bool:
    """Whether the environment names a server. A Prefect profile may too, but reading it imports Prefect."""
    return bool(os.environ.get("PREFECT_API_URL"))


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise `SystemExit` in the block. Its default action would skip the clean-up."""
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def connect_to_server() -> Iterator[None]:
    """Connect to the server at `PREFECT_API_URL`, or else to a temporary one. Only recmodels logs are printed."""
    console_handler = logging.StreamHandler()
    console_handler.setFormatter(logging.Formatter("%(message)s"))
    console_handler.addFilter(logging.Filter("recmodels"))
    logging.getLogger().addHandler(console_handler)  # Prefect skips a root logger with a handler
    atexit.register(gc.freeze)  # otherwise interpreter shutdown traverses all objects of torch and Prefect
    with exit_on_sigterm(), translate_memory_errors("the run"), ExitStack() as stack:
        with _suspend_garbage_collection():
            _set_client_privacy_defaults()
            ephemeral_server = None if has_api_url_variable() else EphemeralServer()
            set_privacy_defaults()
            from prefect.settings import get_current_settings

            if url := get_current_settings().api.url:
                if ephemeral_server:
                    ephemeral_server.stop()
                stack.enter_context(_use_running_server(url))
            else:
                stack.enter_context(use_temporary_server(ephemeral_server or EphemeralServer()))
        yield


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Exclude the objects that the block's imports allocate, which stay alive, from every collection."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _use_running_server(url: str) -> Iterator[None]:
    """Connect to `url`, by default with the password that `recmodels up` stored for its port."""
    from httpx import HTTPError, HTTPStatusError
    from prefect import get_client
    from prefect.settings import get_current_settings, temporary_settings

    settings, address = get_current_settings(), urlsplit(url)
    auth_string = None
    if not settings.api.auth_string and address.hostname in LOOPBACK_HOSTS and address.port:
        auth_string = credentials.read_auth_string(credentials.get_auth_path(settings.home, address.port))
    with temporary_settings({"api.auth_string": auth_string} if auth_string else {}):
        try:
            get_client(sync_client=True).hello()  # unlike the health check, this needs the password
        except HTTPError as error:
            if isinstance(error, HTTPStatusError) and error.response.status_code == HTTPStatus.UNAUTHORIZED:
                raise RecmodelsError(
                    f"the Prefect server at {url} rejected the credentials: run the `export` line that "
                    "`recmodels up` printed, or set PREFECT_API_AUTH_STRING"
                ) from None
            reason = str(error).partition("\n")[0]
            raise RecmodelsError(
                f"no Prefect server responds at {url} ({reason}): start it, or unset PREFECT_API_URL"
            ) from None
        with report_abrupt_exit():
            yield
