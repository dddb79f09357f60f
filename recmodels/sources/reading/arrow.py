"""A PyArrow reader for Arrow and Parquet files with a fixed-offset time zone (`+05:30`), on which Polars panics."""

from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow.dataset import dataset

from recmodels.errors import InputError


def scan_with_pyarrow(path: Path, file_format: str) -> pl.LazyFrame:
    """Scan `path`, whose `file_format` is `parquet`, `ipc` or `stream`, with time zones cast to UTC."""
    try:
        if file_format == "stream":
            table = pa.ipc.open_stream(path).read_all()
            return pl.DataFrame(table.cast(pa.schema(_replace_time_zones(pa.struct(table.schema))))).lazy()
        stored_schema = dataset(path, format=file_format).schema
        schema = pa.schema(_replace_time_zones(pa.struct(stored_schema)))
        if file_format == "ipc" and schema == stored_schema:
            return pl.scan_ipc(path, glob=False, hive_partitioning=False)
        return pl.scan_pyarrow_dataset(dataset(path, schema, file_format))
    except pa.ArrowException as error:
        raise InputError(f"{path}: the file cannot be read: {error}") from error


def _replace_time_zones(dtype: pa.DataType) -> pa.DataType:
    """Return `dtype` with the time zone of each nested timestamp type replaced by UTC."""
    if pa.types.is_struct(dtype):
        return pa.struct(field.with_type(_replace_time_zones(field.type)) for field in dtype)
    if pa.types.is_list(dtype) or pa.types.is_large_list(dtype):
        create_list = pa.list_ if pa.types.is_list(dtype) else pa.large_list
        return create_list(dtype.value_field.with_type(_replace_time_zones(dtype.value_type)))
    return pa.timestamp(dtype.unit, "UTC") if pa.types.is_timestamp(dtype) and dtype.tz else dtype
