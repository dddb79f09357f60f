"""The sink class of each URL scheme. Its module, and its driver with it, is imported on first use."""

from importlib import import_module

from recmodels.errors import InputError
from recmodels.locations.urls import get_scheme
from recmodels.sinks.address import SinkAddress
from recmodels.sinks.sink import Sink

SINK_TYPES = {
    "postgresql": "postgresql:PostgreSQLTable",
    "mysql": "mysql:MySQLTable",
    "sqlite": "sqlite:SQLiteTable",
    "duckdb": "duckdb:DuckDBTable",
    "redis": "redis:RedisHash",
    "s3": "store:StoreObject",
    "gs": "store:StoreObject",
    "az": "store:StoreObject",
}
"""`module:Class`, in the package `recmodels.sinks.types`."""


def create_sink(address: SinkAddress, default_name: str) -> Sink:
    """Return the sink at `address`. It reads a secret only if that holds the whole URL."""
    scheme = get_scheme(address.url)
    if scheme not in SINK_TYPES:
        raise InputError(
            f"{address.url}: an output's scheme must be one of {', '.join(SINK_TYPES)}, got '{scheme}'"
        )
    module, attribute = SINK_TYPES[scheme].split(":")
    sink_class: type[Sink] = getattr(import_module(f"recmodels.sinks.types.{module}"), attribute)
    names = address.model_dump(exclude={"url"}, exclude_none=True)
    for key in names.keys() - {sink_class.name_setting}:
        raise InputError(f"{address.url}: `{key}` does not apply to a {scheme} output")
    name = names.get(sink_class.name_setting or "", default_name)
    if not name.strip() or "\0" in name:
        raise InputError(f"{address.url}: `{sink_class.name_setting}` must be a name, got {name!r}")
    return sink_class(address.url, name if sink_class.name_setting else "")
