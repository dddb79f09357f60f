"""Filling of order-level and product-level cells, which exports such as Shopify's write on one row per group."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import polars as pl

from recmodels.data.attributes import normalize_name
from recmodels.sources.reading.table import Table, get_column_key

ORDER_COLUMNS = ("(order|invoice|transaction|receipt)(id|no|nr|number|name)?", "name")
PRODUCT_COLUMNS = ("(url)?handle", "(product|parent)id")


def find_group_column(table: Table, patterns: Iterable[str]) -> int | None:
    """Return the index of the first column of `table` that matches one of `patterns`, or None."""
    names = [normalize_name(column) for column in table.columns]
    matches = (
        index for pattern in patterns for index, name in enumerate(names) if re.fullmatch(pattern, name)
    )
    return next(matches, None)


def fill_groups(
    batches: Iterator[pl.DataFrame], group_index: int | None, indices: Collection[int]
) -> Iterator[pl.DataFrame]:
    """Yield `batches` with each group-level cell in the columns `indices` copied to all rows of its group.

    A column is group-level if over 90% of the multi-row groups with a value in it have exactly one. To
    exclude sparse row-level columns, at least one group-level column must have a value in most groups.
    """
    if group_index is None:
        yield from batches
        return
    group, names = (
        get_column_key(group_index),
        [get_column_key(index) for index in indices if index != group_index],
    )
    group_count, single_counts, multiple_counts = 0, Counter[str](), Counter[str]()
    previous_row = pl.DataFrame()
    for batch in batches:
        # The previous batch's last row carries the values of a group that spans both.
        rows = pl.concat([previous_row, batch], how="diagonal_relaxed")
        values = rows.select(_select_nonblank(name, rows[name].dtype) for name in (group, *names))
        if any(values[name].has_nulls() for name in names):
            counts = values.drop_nulls(group).group_by(group).agg(pl.len(), pl.col(names).count())
            counts = counts.filter(pl.col("len") > 1)
            group_count += counts.height
            single_counts.update({name: int((counts[name] == 1).sum()) for name in names})
            multiple_counts.update({name: int((counts[name] > 1).sum()) for name in names})
            group_level_names = [name for name in names if single_counts[name] > 9 * multiple_counts[name]]
            if any(2 * single_counts[name] > group_count for name in group_level_names):
                rows = rows.with_columns(
                    values.select(_broadcast_value(name, group) for name in group_level_names)
                )
        yield rows.slice(previous_row.height)
        previous_row = rows.tail(1)


def _broadcast_value(name: str, group: str) -> pl.Expr:
    """Broadcast the column `name` within each `group` that has exactly one non-null value.

    Other groups are unchanged, since a placeholder such as order id 0 groups unrelated rows.
    """
    cells = pl.col(name)
    has_one_value = pl.col(group).is_not_null() & (cells.count().over(group) == 1)
    return pl.when(has_one_value).then(cells.first(ignore_nulls=True).over(group)).otherwise(cells)


def _select_nonblank(name: str, dtype: pl.DataType) -> pl.Expr:
    return pl.when(pl.col(name) != "").then(name) if dtype == pl.String else pl.col(name)
