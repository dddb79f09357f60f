"""The private Prefect APIs of the temporary server. Each function reports a missing API to its caller."""

from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

APP_FACTORY_NAME = "prefect.server.api.server:create_app"
SETTINGS_RELOADER_NAME = "prefect.context:refresh_global_settings_context"
SERVER_MODULE_NAME = "prefect.server.api.server"
USED_ROUTER_PREFIXES = (
    "/admin",
    "/artifacts",
    "/csrf-token",
    "/events",
    "/flow_runs",
    "/flows",
    "/logs",
    "/variables",
)
DRAIN_FUNCTION_NAMES = (
    "prefect.logging.handlers:APILogWorker.drain_all",
    "prefect.events.worker:EventsWorker.drain_all",
)


def import_app_factory() -> Callable[[], Any] | None:
    """Import Prefect's server, without opening its database. Return None if the private API is missing.

    The returned function creates the ephemeral ASGI app, with the settings in the environment at that time.
    """
    create_app, reload_settings = map(_find_private_object, (APP_FACTORY_NAME, SETTINGS_RELOADER_NAME))
    if not create_app or not reload_settings:
        return None
    _prioritize_used_routers()

    def create_ephemeral_app() -> Any:
        reload_settings()
        return create_app(ephemeral=True)

    return create_ephemeral_app


def drain_client_queues() -> bool:
    """Send all queued logs and events to the server. Return False if the private API is missing."""
    drain_functions = [_find_private_object(name) for name in DRAIN_FUNCTION_NAMES]
    if not all(drain_functions):
        return False
    for drain_queue in drain_functions:
        drain_queue()
    return True


def _prioritize_used_routers() -> None:
    """Move the routers that a run uses to the front: FastAPI builds each router that a request is matched against."""
    with suppress(AttributeError):
        module = _find_private_object(SERVER_MODULE_NAME)
        module.API_ROUTERS = sorted(
            module.API_ROUTERS, key=lambda router: router.prefix not in USED_ROUTER_PREFIXES
        )


def _find_private_object(qualified_name: str) -> Any:
    """Import the object `qualified_name` (`module:attribute`), or return None if it does not exist."""
    try:
        return resolve_name(qualified_name)
    except (ImportError, AttributeError):
        return None
