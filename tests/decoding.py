"""Searches the decoded content of stored files."""

import io
import re

import polars as pl


def decode_file(path):
    content = path.read_bytes()
    if path.suffix in (".parquet", ".arrows"):
        read = pl.read_parquet if path.suffix == ".parquet" else pl.read_ipc_stream
        return read(io.BytesIO(content)).write_ndjson()
    return content.decode(errors="replace")


def find_files_with(user_id, *locations):
    """Return the files at or under `locations` whose name or decoded content has `user_id` as a word."""
    paths = [path for location in locations for path in (location, *location.rglob("*")) if path.is_file()]
    pattern = re.compile(rf"{re.escape(user_id)}(?!\w)")
    return [path for path in paths if pattern.search(f"{path} {decode_file(path)}")]
