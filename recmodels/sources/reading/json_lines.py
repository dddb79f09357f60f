"""The JSON Lines reader. All values are read as strings, and nested keys become columns such as `user.id`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import polars as pl

from recmodels.errors import InputError
from recmodels.sources.reading.limits import MAX_COLUMNS
from recmodels.sources.reading.nested import FieldPath, format_path, select_path
from recmodels.sources.reading.table import (
    INCOMPLETE,
    PARSE_ERROR,
    ROW,
    Table,
    add_row_numbers,
    get_column_key,
)
from recmodels.sources.reading.text_file import TextFile

_MAX_DEPTH = 32
_LARGE_FLOAT = r"[:,\[]\s*-?(\d{16,}\.|[\d.]+[eE]\+?(1[5-9]|[2-9]\d))"


def open_json_lines(text_file: TextFile) -> Table:
    paths = _collect_paths(text_file)
    if not paths:
        raise InputError(
            f"{text_file.path}: no line is a JSON object. "
            "Expected JSON Lines: one object per line, without an enclosing array"
        )
    return Table(
        str(text_file.path), [format_path(path) for path in paths], partial(_read_batches, text_file, paths)
    )


def _collect_paths(text_file: TextFile) -> list[FieldPath]:
    """Return the leaf field paths in all of `text_file`, since an optional key may first occur on any line."""
    paths: dict[FieldPath, None] = {}
    for block in text_file.read_blocks():
        key_signatures = block.lines.str.extract_all(r'"[^"]*"\s*:\s*\[*').list.join("")
        for line in pl.concat([block.lines.head(20), block.lines.filter(key_signatures.is_first_distinct())]):
            paths |= dict.fromkeys(_list_paths(_parse_record(line) or {}))
    parents = {path[:depth] for path in paths for depth in range(1, len(path))}
    return [path for path in paths if path not in parents][:MAX_COLUMNS]


def _list_paths(value: Any, parent: FieldPath = ()) -> Iterator[FieldPath]:
    if len(parent) == _MAX_DEPTH:
        yield parent
    elif isinstance(value, dict):
        for name, child in value.items():
            yield from _list_paths(child, (*parent, name))
    elif isinstance(value, list):
        for element in value or [None]:
            yield from _list_paths(element, (*parent, None))
    else:
        yield parent


def _parse_record(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(
            line.strip().rstrip(","), parse_int=str, parse_float=str, parse_constant=lambda _: None
        )
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _read_batches(
    text_file: TextFile, paths: list[FieldPath], indices: Sequence[int]
) -> Iterator[pl.DataFrame]:
    dtype = _build_dtype([paths[index] for index in indices])
    schema = dtype.to_schema()
    fields = {get_column_key(index): select_path(paths[index]) for index in indices}
    for block in text_file.read_blocks():
        lines = add_row_numbers(block.lines.to_frame("line"), block.first_line)
        lines = lines.filter(pl.col("line").str.contains(r"[^\s\[\]]"))
        batch = None
        # Polars writes a large float as an integer, which would hide that an id has lost digits.
        if not block.is_open and not block.lines.str.contains(_LARGE_FLOAT).any():
            with suppress(pl.exceptions.PolarsError):
                batch = (
                    pl.read_ndjson(block.data, schema=schema).select(**fields).hstack(lines[ROW, PARSE_ERROR])
                )
        if batch is None:
            # Polars rejects a block with one invalid line, so parse the lines individually.
            records = [_parse_record(line) for line in lines["line"]]
            reason = INCOMPLETE if block.is_open else "the line is not a JSON object"
            parse_errors = pl.Series(
                PARSE_ERROR, [reason if record is None else None for record in records], pl.String
            )
            values = pl.DataFrame([_coerce_value(record, dtype) for record in records], schema)
            batch = values.select(**fields).with_columns(lines[ROW], parse_errors)
        yield batch


def _build_dtype(paths: list[FieldPath]) -> Any:
    """Return the nested Polars type that has a string leaf at each of `paths`."""
    steps = dict.fromkeys(path[0] for path in paths if path)
    children = {step: _build_dtype([path[1:] for path in paths if path[:1] == (step,)]) for step in steps}
    if None in children:
        return pl.List(children[None])
    return pl.Struct({str(step): child for step, child in children.items()}) if children else pl.String


def _coerce_value(value: Any, dtype: Any) -> Any:
    """Convert the parsed JSON `value` to the structure of `dtype`, serializing non-string leaves."""
    if isinstance(dtype, pl.Struct):
        record = value if isinstance(value, dict) else {}
        return {field.name: _coerce_value(record.get(field.name), field.dtype) for field in dtype.fields}
    if isinstance(dtype, pl.List) and value is not None:
        return [
            _coerce_value(element, dtype.inner) for element in (value if isinstance(value, list) else [value])
        ]
    return value if value is None or isinstance(value, str) else json.dumps(value)
