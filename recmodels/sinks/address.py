"""The setting `output`: a file, a sink, or a list of them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, field_validator
from pydantic_core import to_jsonable_python

from recmodels.errors import InputError
from recmodels.locations.secrets import redact_url
from recmodels.locations.urls import is_url
from recmodels.options import Options


class SinkAddress(Options):
    url: str
    """A database, Redis or object URL, or a secret reference that holds one."""
    table: str | None = None
    """`table` or `schema.table`. The default is `recommendations`, with `_NAME` appended for a scenario."""
    prefix: str | None = None
    """The prefix of the Redis keys. The default is that of `table`."""

    @field_validator("url")
    @classmethod
    def _redact_password(cls, url: str) -> str:
        if not is_url(url):
            raise ValueError("expected a URL such as postgresql://user@host/database, or ${VARIABLE}")
        if match := re.search(r"[?&](table|prefix)=", url):
            raise ValueError(
                f'the {match[1]} is no part of the URL: write {{url = "...", {match[1]} = "..."}}'
            )
        return redact_url(url)


Output = Path | SinkAddress


def _parse_outputs(value: Any) -> Output | tuple[Output, ...] | None:
    if isinstance(value, list | tuple):
        return tuple(map(_parse_output, value))
    return None if value is None else _parse_output(value)


def _parse_output(value: Any) -> Output:
    if isinstance(value, Path | SinkAddress):
        return value
    if isinstance(value, str) and not is_url(value):
        return Path(value)
    if not isinstance(value, str | dict):
        raise ValueError(
            f"expected a path, a URL, or a table with `url`, got a value of type {type(value).__name__}"
        )
    try:
        return SinkAddress.parse({"url": value} if isinstance(value, str) else value)
    except InputError as error:
        raise ValueError(str(error)) from None


OutputSetting = Annotated[
    Output | tuple[Output, ...] | None,
    PlainValidator(_parse_outputs, json_schema_input_type=str | SinkAddress | list[str | SinkAddress] | None),
    PlainSerializer(lambda value: to_jsonable_python(value, exclude_none=True), when_used="json"),
]


def list_outputs(setting: Output | tuple[Output, ...] | None) -> tuple[Output, ...]:
    return setting if isinstance(setting, tuple) else (setting,) if setting else ()


def select_paths(outputs: Iterable[Output]) -> list[Path]:
    return [output for output in outputs if isinstance(output, Path)]
