"""Opening of a file in any supported format as a list of tables."""

import base64
import errno
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import fastexcel
import polars as pl

from recmodels.errors import InputError
from recmodels.options import format_unknown_name
from recmodels.sources.reading.columns import ColumnRole, find_named_columns
from recmodels.sources.reading.delimited import open_delimited
from recmodels.sources.reading.files import detect_format, get_partition_values
from recmodels.sources.reading.header import HEAD_ROWS, find_data_start, find_header_row
from recmodels.sources.reading.json_lines import open_json_lines
from recmodels.sources.reading.limits import check_gzip, check_row_count, check_workbook
from recmodels.sources.reading.nested import format_path, list_paths, select_path
from recmodels.sources.reading.table import Table, add_row_numbers, get_column_key
from recmodels.sources.reading.text_file import TextFile

BATCH_SIZE = 500_000

_INPUT_ERRNOS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EINVAL)
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_ARCHIVE_SUFFIXES = (".zip", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz", ".tar.gz")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Re-raise a storage error on `path` as `OSError` with its errno, and other read errors as `InputError`."""
    try:
        yield
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError, BadZipFile, zlib.error, OSError) as error:
        # Readers written in Rust give the errno only in their message.
        match = re.search(r"\(os error (\d+)\)|Os \{ code: (\d+)", str(error))
        code = int(match[1] or match[2]) if match else getattr(error, "errno", None)
        if code and code not in _INPUT_ERRNOS:
            raise OSError(code, os.strerror(code), str(path)) from error
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{path}: the file cannot be read: {cause}") from error


def open_tables(
    text_file: TextFile, roles: Sequence[ColumnRole], layout: str = "table", sheet: str | None = None
) -> list[Table]:
    """Return the tables in `text_file`: one per selected sheet of a workbook, otherwise one, or none if blank."""
    path = text_file.path
    file_format = detect_format(path)
    if path.name.lower().endswith(_ARCHIVE_SUFFIXES):
        raise InputError(
            f"{path}: archives are not supported, except for a single gzipped file; extract the archive first"
        )
    if file_format in ("sqlite", "duckdb"):
        raise InputError(f"{path}: this is a database; give it as {file_format}:///{path} and set its table")
    if file_format == "gzip":
        check_gzip(path)
    if file_format in ("parquet", "ipc", "stream"):
        tables = [_open_columnar_file(path, file_format)]
    elif file_format == "workbook":
        tables = _open_sheets(path, roles, sheet)
    elif not (head := text_file.read_head(HEAD_ROWS)):
        tables = []
    elif path.name.lower().removesuffix(".gz").endswith(_JSON_SUFFIXES) or head[0].startswith('{"'):
        tables = [open_json_lines(text_file)]
    else:
        tables = [open_delimited(text_file, head, roles, layout)]
    return [_add_partition_columns(table, get_partition_values(path), roles) for table in tables]


def _open_columnar_file(path: Path, file_format: str) -> Table:
    if file_format == "parquet" and not _has_offset_zone(path):
        frame = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    else:
        from recmodels.sources.reading.arrow import scan_with_pyarrow  # Importing PyArrow takes over 40 MB.

        frame = scan_with_pyarrow(path, file_format)
    check_row_count(path, frame.select(pl.len()).collect().item())
    paths = list(list_paths(pl.Struct(frame.collect_schema())))

    def read_batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        columns = frame.select(select_path(paths[index]).alias(get_column_key(index)) for index in indices)
        first_row = 1
        for batch in columns.collect_batches(chunk_size=BATCH_SIZE):
            yield add_row_numbers(batch, first_row)
            first_row += batch.height

    return Table(str(path), [format_path(field_path) for field_path in paths], read_batches)


def _has_offset_zone(path: Path) -> bool:
    """Return whether the Arrow schema in the Parquet file `path` may contain a zone such as `+05:30` or `Z`."""
    with path.open("rb") as file:
        schema = base64.b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", ""))
    # Strings in the serialized schema are NUL-terminated.
    return re.search(rb"([+-]\d[\d:]*|\0Z)\0", schema) is not None


def _open_sheets(path: Path, roles: Sequence[ColumnRole], sheet: str | None) -> list[Table]:
    """Return the named `sheet`, or all sheets with a recognized header, or else the only non-empty sheet."""
    check_workbook(path)
    workbook = fastexcel.read_excel(path)
    if sheet is not None and sheet not in workbook.sheet_names:
        raise InputError(f"{path}: {format_unknown_name('sheet', sheet, workbook.sheet_names)}")
    recognized: list[Table] = []
    unrecognized: list[Table] = []
    for name in workbook.sheet_names if sheet is None else [sheet]:
        cells = _load_sheet(workbook, name)
        rows = [[(cell or "").strip() for cell in row] for row in cells.head(HEAD_ROWS).rows()]
        if any(map(any, rows)):
            label = f"{path} (sheet {name})"
            start = find_data_start(label, rows, roles)
            table = Table(label, start.columns, partial(_read_sheet, cells, start.row_index), start.sample)
            (unrecognized if find_header_row(rows, roles) is None else recognized).append(table)
    if not recognized and len(unrecognized) > 1:
        raise InputError(f"{path}: no sheet has recognized column names. Select a sheet with data.sheet=NAME")
    return recognized or unrecognized


def _load_sheet(workbook: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """Load the sheet `name` as strings, with numeric cells of over 15 digits in scientific notation.

    Spreadsheets store 15 significant digits, and the notation lets `restore_ids` detect the rounding.
    """
    cells = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    is_long = cells.select(pl.all().str.contains(r"^-?\d{16,}$"))
    if any(column.any() for column in is_long):
        # Read as booleans, text cells are null and numeric cells are not.
        booleans = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
        for column in cells.columns:
            indices = (is_long[column] & booleans[column].is_not_null()).arg_true()
            numbers = pl.Series(
                [f"{float(cell):.14e}" for cell in cells[column].gather(indices)], dtype=pl.String
            )
            cells = cells.with_columns(cells[column].scatter(indices, numbers))
    return cells


def _read_sheet(cells: pl.DataFrame, skip_count: int, indices: Sequence[int]) -> Iterator[pl.DataFrame]:
    has_content = cells.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
    batch = add_row_numbers(cells.select(pl.nth(index).alias(get_column_key(index)) for index in indices), 1)
    yield batch[skip_count:].filter(has_content[skip_count:])


def _add_partition_columns(table: Table, values: dict[str, str | None], roles: Sequence[ColumnRole]) -> Table:
    """Add the Hive partition `values` to `table` as constant columns, unless it has that name or role already."""
    detected_roles = [
        role
        for role in roles
        if role.configured is None and (table.sample or role.find_candidates(table.columns))
    ]
    values = {
        name: value
        for name, value in values.items()
        if not find_named_columns(name, table.columns)
        and not any(role.find_candidates([name]) for role in detected_roles)
    }
    width = len(table.columns)
    constants = {
        get_column_key(width + index): pl.lit(value, pl.String) for index, value in enumerate(values.values())
    }

    def read_batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        batches = table.read_batches([index for index in indices if index < width])
        return (batch.with_columns(**constants) for batch in batches)

    return replace(table, columns=[*table.columns, *values], read_batches=read_batches) if values else table
