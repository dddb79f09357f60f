"""Conversion of a caller's pandas, Arrow or Polars table."""

from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl

from recmodels.errors import InputError


class ArrowStream(Protocol):
    """A pandas or Arrow table, or any other object with Arrow's C stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Table: TypeAlias = pl.DataFrame | pl.LazyFrame | ArrowStream


def is_table(value: object) -> bool:
    return isinstance(value, pl.LazyFrame) or hasattr(value, "__arrow_c_stream__")


def write_table(table: Table, path: Path) -> None:
    """Write `table` to the Parquet file `path`, whose name is that of the argument, for ingestion."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if isinstance(table, pl.DataFrame | pl.LazyFrame):
            table.lazy().collect().write_parquet(path)
        else:  # Polars cannot hold every time zone of Arrow
            pq.write_table(_convert_pandas(table) if _is_pandas(table) else pa.table(table), path)
    except (pa.ArrowException, pl.exceptions.PolarsError, ValueError) as error:
        raise InputError(f"{path.name}: the table cannot be converted to Parquet: {error}") from error


def convert_pandas_frame(value: Any) -> Any:
    """Return `value` as a Polars frame if it is a pandas frame, and otherwise unchanged."""
    return pl.DataFrame(_convert_pandas(value)) if _is_pandas(value) else value


def _is_pandas(value: object) -> bool:
    return hasattr(value, "infer_objects") and hasattr(value, "columns")


def _convert_pandas(frame: Any) -> Any:
    """Return an Arrow table with the named index levels as columns, and columns of mixed types as strings."""
    import pyarrow as pa

    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    arrays, names = [], []
    for name, column in (frame.reset_index(levels) if levels else frame).items():
        try:
            array = pa.array(column, from_pandas=True)
        except (
            pa.ArrowInvalid,
            pa.ArrowTypeError,
            OverflowError,
        ):  # a spreadsheet gives ids 22423 and "85123A"
            array = pa.array(column.astype("string"), from_pandas=True)
        arrays.append(array)
        names.append(str(name))
    return pa.Table.from_arrays(arrays, names)
