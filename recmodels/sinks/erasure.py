"""Removing erased users from an output file. The other rows keep their text."""

import os
import shutil
from itertools import compress
from pathlib import Path
from typing import IO

import polars as pl

from recmodels.errors import InputError
from recmodels.lake.erased import ErasedUsers
from recmodels.lake.files import commit_path
from recmodels.lake.layout import TEMPORARY_NAME_PATTERN, list_entries
from recmodels.sinks.files import stage_file, write_frame


def remove_erased_rows(path: Path, erased: ErasedUsers) -> bool:
    """Replace `path` atomically with its rows whose `user_id` is not erased. Returns whether it changed."""
    content, suffix = path.read_bytes(), path.suffix.lower()
    separator, is_json = "\t" if suffix == ".tsv" else ",", suffix in (".jsonl", ".ndjson")
    try:
        if suffix == ".parquet":
            rows = pl.read_parquet(content)
        elif is_json:
            rows = pl.read_ndjson(content, schema={"user_id": pl.String})
        else:
            rows = pl.read_csv(content, separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError as error:  # its message may quote a row
        raise InputError(
            f"{path}: the output is unreadable ({type(error).__name__}), so users cannot be erased from it: delete it"
        ) from None
    if "user_id" not in rows.columns or (is_kept := ~erased.match_ids(rows["user_id"])).all():
        return False

    def write_rows(file: IO[bytes]) -> None:
        if suffix == ".parquet":
            write_frame(rows.filter(is_kept), file, suffix)
        elif is_json:
            file.writelines(compress(filter(bytes.strip, content.splitlines(keepends=True)), is_kept))
        else:  # `write_frame` would escape formulas again, and take a score such as -1e-7 for one
            file.write(rows.filter(is_kept).write_csv(separator=separator).encode())

    with stage_file(write_rows, path, ()) as temporary_path:
        commit_path(temporary_path, path.resolve())
    return True


def remove_staged_copies(path: Path) -> None:
    """Delete the temporary copies of the output `path` that a killed writer left beside it."""
    target = path.resolve()
    for directory in list_entries(target.parent, TEMPORARY_NAME_PATTERN):
        if os.path.exists(directory / target.name):  # noqa: PTH110 - another account's directory is unreadable
            shutil.rmtree(directory)
