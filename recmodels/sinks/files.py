"""Atomic writers for recommendation lists in Parquet, CSV, TSV and JSON Lines."""

import io
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from recmodels.errors import InputError
from recmodels.lake.access import Readers, copy_permissions
from recmodels.lake.files import commit_path, create_temporary_directory
from recmodels.lake.layout import RELEASE_NAME_PATTERN

if TYPE_CHECKING:
    import polars as pl

SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson")
CHUNK_ROW_COUNT = 250_000
FORMULA_PATTERN = r"^(\s*[=+\-@]|[\t\r])"
SIGNED_NUMBER_PATTERN = r"^[+-]\d+(\.\d+)?$"
SAFE_ID_PATTERN = r"^[\w-]+$"
ID_COLUMNS = ("user_id", "item_id", "similar_to", "recommended")


def check_output_path(path: Path) -> None:
    """Raise `InputError` unless `path` has a supported suffix and is a file path in a writable directory."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"{path}: an output file must end in one of {', '.join(SUFFIXES)}, got '{path.suffix}'"
        )
    if path.is_dir():
        raise InputError(f"{path}: the output path is a directory, expected a file")
    directory = path.resolve().parent
    if not directory.is_dir():
        raise InputError(f"{path}: the output directory {directory} does not exist")
    if not os.access(directory, os.W_OK | os.X_OK):
        raise InputError(f"{path}: the output directory {directory} is not writable")


def write_lists(frame: "pl.DataFrame", path: Path, sources: Sequence[Path] = ()) -> None:
    """Replace `path` atomically with `frame`. A new file is restricted to the readers of `sources`."""
    with stage_lists(frame, path, sources) as temporary_path:
        commit_path(temporary_path, path.resolve())


def stage_lists(frame: "pl.DataFrame", path: Path, sources: Sequence[Path]) -> AbstractContextManager[Path]:
    return stage_file(lambda file: write_frame(frame, file, path.suffix.lower()), path, sources)


@contextmanager
def stage_file(write: Callable[[IO[bytes]], object], path: Path, sources: Sequence[Path]) -> Iterator[Path]:
    """Call `write` on a temporary file with the final permissions of `path`, and yield it for `commit_path`."""
    check_output_path(path)
    target = path.resolve()
    with create_temporary_directory(target.parent) as directory:
        directory.chmod(stat.S_IRWXU | directory.stat().st_mode & stat.S_ISGID)
        temporary_path = directory / target.name
        try:
            with temporary_path.open("wb") as file:
                if target.exists():
                    copy_permissions(target, temporary_path)
                else:
                    Readers.from_files(sources, target.parent).restrict_path(temporary_path)
                write(file)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        yield temporary_path


def read_release_name(path: Path) -> str | None:
    """Return the release name in the first row of `path`, or None if the file or a valid name is missing."""
    import polars as pl

    if not path.is_file():
        return None
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        try:
            if suffix == ".parquet":
                first_row = pl.read_parquet(file, columns=["release"], n_rows=1)
            elif suffix in (".jsonl", ".ndjson"):
                first_row = pl.read_ndjson(file.readline())
            else:
                first_row = pl.read_csv(file, separator="\t" if suffix == ".tsv" else ",", n_rows=1)
            name = str(first_row["release"].first())
        except pl.exceptions.PolarsError:
            return None
    return name if re.fullmatch(RELEASE_NAME_PATTERN, name) else None


def write_frame(frame: "pl.DataFrame", file: IO[bytes], suffix: str) -> None:
    """Write `frame` to `file` in the format of `suffix`.

    Python performs the writes, because Polars omits the errno of ENOSPC and EPIPE.
    """
    if suffix == ".parquet":
        buffer = io.BytesIO()
        frame.write_parquet(buffer)
        file.write(buffer.getbuffer())
    elif suffix in (".jsonl", ".ndjson"):
        file.writelines(chunk.write_ndjson().encode() for chunk in frame.iter_slices(CHUNK_ROW_COUNT))
    else:
        escapes = _build_formula_escapes(frame)
        separator = "\t" if suffix == ".tsv" else ","
        file.write(frame.clear().write_csv(separator=separator).encode())
        for chunk in frame.iter_slices(CHUNK_ROW_COUNT):
            buffer = io.BytesIO()
            chunk.with_columns(escapes).write_csv(buffer, separator=separator, include_header=False)
            file.write(buffer.getbuffer())


def _build_formula_escapes(frame: "pl.DataFrame") -> "list[pl.Expr]":
    """Return expressions that prefix an apostrophe to each spreadsheet formula in the string columns of `frame`.

    Raises `InputError` if an id is a formula, because escaping an id would break joins.
    """
    import polars as pl

    escapes = []
    for name in frame.select(pl.col(pl.String)).columns:
        formulas = frame[name].filter(frame[name].str.contains(FORMULA_PATTERN)).unique(maintain_order=True)
        formulas = formulas.filter(~formulas.str.contains(SIGNED_NUMBER_PATTERN))
        if name in ID_COLUMNS:
            for unsafe_id in formulas.filter(~formulas.str.contains(SAFE_ID_PATTERN)).head(1):
                raise InputError(
                    f"column '{name}' contains {unsafe_id!r}, which a spreadsheet would evaluate "
                    "as a formula in CSV: write Parquet (.parquet) or JSON Lines (.jsonl) as the `output`"
                )
        elif len(formulas):
            escapes.append(pl.col(name).replace(formulas, "'" + formulas))
    return escapes
