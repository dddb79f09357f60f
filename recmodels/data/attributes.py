"""Typed access to the string columns of the catalogue and of the users table."""

import re

import polars as pl

from recmodels.data import cell_parsing, time_parsing
from recmodels.errors import InputError
from recmodels.options import format_unknown_name

USERS_SCHEMA = pl.Schema({"user_id": pl.String})
"""The first column of the users table. All others are strings."""


def normalize_name(name: str) -> str:
    """Remove case, punctuation and the RecBole type suffix from `name`: `User ID:token` becomes `userid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def get_column(table: pl.DataFrame, name: str, table_name: str) -> pl.Series:
    """Return the column `name` of `table`, ignoring case, spaces and punctuation unless a column matches exactly."""
    matches = [column for column in table.columns if normalize_name(column) == normalize_name(name)]
    if not matches:
        raise InputError(f"{table_name}: {format_unknown_name('column', name, table.columns)}")
    return table.get_column(name if name in matches else matches[0])


def parse_numbers(cells: pl.Series, ids: pl.Series | None = None) -> pl.Series:
    """Parse `cells` as Float64, with null for a missing value. `ids` identify the rows in an error.

    The other cells decide whether `1,200` or `1.200` has a thousands separator or a decimal mark.
    """
    text = cell_parsing.to_strings(cells)
    decimal_marks = text.str.extract(r"([.,])(?:\d{1,2}|\d{4,})\D*$").drop_nulls().unique()
    if len(decimal_marks) == 1:
        separator = "," if decimal_marks[0] == "." else "."
        ungrouped = text.str.replace(rf"^(\D*[1-9]\d{{0,2}})[{separator}](\d{{3}}\D*)$", "${1}${2}")
        numbers = cell_parsing.parse_numbers(ungrouped.str.replace(r"^([^.,]*),(\d{3}\D*)$", "${1}.${2}"))
    else:
        numbers = cell_parsing.parse_quantities(text)
    _check_parsed(cells, numbers, "a number", ids)
    return numbers


def parse_times(cells: pl.Series, ids: pl.Series | None = None) -> pl.Series:
    """Parse `cells` as microseconds since the Unix epoch (Int64), with null for a missing value.

    The other cells decide whether `01/02/2024` has the day first. `ids` identify the rows in an error.
    """
    times, month_first = time_parsing.parse_times(cell_parsing.to_strings(cells))
    if month_first is not None and month_first.count() > times.count():
        times = month_first
    elif month_first is not None and month_first.count() == times.count():
        unambiguous = cell_parsing.mask_cells(times, times == month_first)
        _check_parsed(cells, unambiguous, "an unambiguous date, such as 2024-01-31", ids)
    small_times = times.filter(times.is_between(1, time_parsing.MAX_AMBIGUOUS_TIME)).unique()
    times = times.replace(small_times, time_parsing.convert_numeric_dates(small_times))
    _check_parsed(cells, times, "a time", ids)
    return times.rename(cells.name)


def _check_parsed(cells: pl.Series, parsed: pl.Series, expected: str, ids: pl.Series | None) -> None:
    errors = cell_parsing.collect_parse_errors(cells, parsed, expected)
    if errors is not None and errors.count():
        index = errors.is_not_null().arg_true()[0]
        row = f"row {index + 1}" if ids is None else f"{ids.name} '{ids[index]}'"
        raise InputError(f"column '{cells.name}', {row}: {errors[index]}")
