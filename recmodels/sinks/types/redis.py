"""A Redis hash with a field for each key of the lists. Renaming one hash switches all lists at once."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl

from recmodels.locations.drivers import import_driver, translate_driver_errors
from recmodels.locations.secrets import reveal_url
from recmodels.sinks.sink import Sink, SinkContent, SinkState, find_marker

FIELDS_PER_COMMAND = 1000
TIMEOUT_SECONDS = 30


class RedisHash(Sink):
    """`PREFIX:lists` is the hash, and `PREFIX:owner` holds the marker."""

    name_setting = "prefix"

    def read_state(self) -> SinkState | None:
        lists_key, owner_key = self._format_keys("lists", "owner")
        with self._connect() as client:
            lists_type, owner_type = client.type(lists_key), client.type(owner_key)
            if lists_type == owner_type == "none":
                return None
            marker = find_marker(client.get(owner_key)) if owner_type == "string" else None
            if marker is None or lists_type == "none":
                return SinkState(marker)
            if lists_type == "hash":
                with suppress(ValueError, LookupError, TypeError):
                    value = client.hget(lists_key, client.hrandfield(lists_key))
                    return SinkState(marker, json.loads(value)["release"])
            return SinkState(None)

    def replace_lists(self, content: SinkContent, state: SinkState | None) -> None:
        lists_key, owner_key, staging_key = self._format_keys("lists", "owner", content.marker)
        with self._connect() as client:
            client.unlink(staging_key)  # left by a killed writer
            field_count = 0
            for fields in _encode_fields(content):
                client.hset(staging_key, mapping=fields)
                field_count += len(fields)
            with client.pipeline() as transaction:
                transaction.watch(staging_key)
                if (stored_count := transaction.hlen(staging_key)) != field_count:
                    raise ConnectionError(
                        f"the server lost lists: it has {stored_count:,} of {field_count:,}"
                    )
                transaction.multi()
                transaction.set(owner_key, content.marker)
                transaction.unlink(lists_key)  # RENAME would free the old hash while blocking all clients
                if field_count:
                    transaction.rename(staging_key, lists_key)
                transaction.execute()

    def _format_keys(self, *suffixes: str) -> list[str]:
        return [f"{self.name.removesuffix(':')}:{suffix}" for suffix in suffixes]

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        redis = import_driver("redis", "redis")
        options = {"socket_timeout": TIMEOUT_SECONDS, "decode_responses": True, "encoding_errors": "replace"}
        with (
            translate_driver_errors(self.url),
            redis.Redis.from_url(reveal_url(self.url), **options) as client,
        ):
            yield client


def _encode_fields(content: SinkContent) -> Iterator[dict[str, str]]:
    """Yield batches that map each key to the JSON `{"release": ..., "items": [a row without those two, ...]}`."""
    key_column = content.key_column
    groups = content.lists.group_by(key_column, maintain_order=True).agg(
        pl.first("release"), items=pl.struct(pl.exclude(key_column, "release"))
    )
    for chunk in groups.iter_slices(FIELDS_PER_COMMAND):
        yield dict(chunk.select(key_column, pl.struct("release", "items").struct.json_encode()).rows())
