"""Flattening of nested values: a struct field becomes `user.id`, and a field inside a list a list column."""

from collections.abc import Iterator, Sequence

import polars as pl

from recmodels.errors import InputError
from recmodels.sources.reading.table import ROW, Table, get_column_key

FieldPath = tuple[str | None, ...]
"""The path from a row to a value. Each step is a field name, or None for the elements of a list."""


def list_paths(dtype: object, parent: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path of each leaf field of the Polars type `dtype`."""
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from list_paths(field.dtype, (*parent, field.name))
    elif isinstance(dtype, pl.List):
        yield from list_paths(dtype.inner, (*parent, None))
    else:
        yield parent


def format_path(path: FieldPath) -> str:
    return ".".join(step for step in path if step is not None)


def select_path(path: FieldPath, parent: pl.Expr | None = None) -> pl.Expr:
    """Return an expression for the value at `path`. Nested lists are flattened to one level."""
    step, rest = path[0], path[1:]
    if parent is None:
        value = pl.col(str(step))
    elif step is None:
        element = select_path(rest, pl.element()) if rest else pl.element()
        return parent.list.eval(element.explode(empty_as_null=True) if None in rest else element)
    else:
        value = parent.struct.field(step)
    return select_path(rest, value) if rest else value


def explode_items(table: Table, batch: pl.DataFrame, indices: Sequence[int], item_index: int) -> pl.DataFrame:
    """Explode the list columns of `batch` among `indices` to one row per item.

    Raises `InputError` if a list's length differs from that of the item list in the column `item_index`.
    """
    items = batch[get_column_key(item_index)]
    list_indices = [index for index in indices if batch[get_column_key(index)].dtype.is_nested()]
    for index in list_indices:
        cells = batch[get_column_key(index)]
        is_list = items.dtype == pl.List and cells.dtype == pl.List
        mismatched_rows = (
            batch[ROW].filter(cells.list.len().ne_missing(items.list.len())) if is_list else batch[ROW]
        )
        for row in mismatched_rows.head(1):
            raise InputError(
                f"{table.name}, row {row}: the column '{table.columns[index]}' contains a list; "
                f"expected one value per item in '{table.columns[item_index]}'"
            )
    return (
        batch.explode([get_column_key(index) for index in list_indices], empty_as_null=True)
        if list_indices
        else batch
    )
