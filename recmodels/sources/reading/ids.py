"""Conversion of id columns: incremental encoding, placeholder detection and reversal of float notation."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from recmodels.data.cell_parsing import NULL_VALUES, to_strings
from recmodels.data.float_ids import (
    FLOAT_NOTATION,
    INTEGRAL_DECIMAL,
    SCIENTIFIC_NOTATION,
    parse_decimal,
    restore_integers,
)
from recmodels.errors import InputError

_INTEGER = r"^-?\d+$"
_LONG_INTEGER = r"^-?\d{16,}([.,]0+)?$"
_FRACTION = r"^-?\d+[.,]\d*[1-9]\d*$"
_PLACEHOLDERS = (*NULL_VALUES, "undefined", "unknown", "(not set)", "anonymous", "guest")
MISSING_ID = ""
"""The id that `IdEncoder` assigns to a null. No other id is blank."""
MIN_SAMPLE_SIZE = 10
"""The minimum number of rows or ids from which a heuristic infers a pattern."""


class IdEncoder:
    """Assigns Int32 indices to ids in order of first occurrence, across batches."""

    def __init__(self) -> None:
        # The empty series retains Polars' category codes. They are nondeterministic, so they are remapped.
        self._categorical = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
        self._index_by_code = np.empty(0, np.int32)
        self._ids: list[str] = []

    def encode_ids(self, ids: pl.Series) -> pl.Series:
        """Return the index of each of `ids`, assigning the next free indices to new ids."""
        ids = ids.fill_null(MISSING_ID)
        codes = ids.cast(self._categorical.dtype).to_physical().to_numpy()
        padding = int(codes.max(initial=0)) + 1 - len(self._index_by_code)
        if padding > 0:
            self._index_by_code = np.pad(self._index_by_code, (0, padding), constant_values=-1)
        new_rows = np.flatnonzero(self._index_by_code[codes] < 0)
        new_rows = new_rows[np.sort(np.unique(codes[new_rows], return_index=True)[1])]
        self._index_by_code[codes[new_rows]] = len(self._ids) + np.arange(len(new_rows))
        self._ids += ids.gather(new_rows).to_list()
        return pl.Series(ids.name, self._index_by_code[codes])

    @property
    def ids(self) -> pl.Series:
        return pl.Series("id", self._ids, pl.String)


def to_ids(name: str, cells: pl.Series) -> pl.Series:
    """Convert `cells` to id strings, with null for a blank. Raise `InputError` if a float has lost digits."""
    if cells.dtype.is_float():
        # From this limit on, neighbouring integers round to one float.
        limit = 2**24 if cells.dtype == pl.Float32 else 2**53
        for cell in cells.filter(cells.is_finite() & ((cells.abs() >= limit) | (cells % 1 != 0))).head(1):
            raise _build_rounding_error(name, str(cell))
    return (
        to_strings(cells).str.replace(INTEGRAL_DECIMAL, "${1}")
        if cells.dtype.is_decimal()
        else to_strings(cells)
    )


def find_placeholders(ids: pl.Series, row_counts: pl.Series, is_user: bool) -> pl.Series:
    """Return whether each of `ids` is a placeholder for a missing id, such as `NULL` or `-1`.

    A placeholder must have far more rows (`row_counts`) than any regular id, or be a keyword among integer
    ids.
    """
    is_word = ids.str.to_lowercase().is_in(_PLACEHOLDERS)
    is_sentinel = ids.is_in(["-1", "0"] if is_user else ["-1"])
    is_regular = ~is_word & ~is_sentinel
    if is_regular.sum() >= MIN_SAMPLE_SIZE and ids.filter(is_regular).str.contains(_INTEGER).all():
        row_counts = row_counts.cast(pl.Float64).set(is_word, float("inf"))
    max_count = row_counts.filter(is_regular).to_numpy().max(initial=MIN_SAMPLE_SIZE // 2)
    return (is_word & (row_counts > 2 * max_count)) | (is_sentinel & (row_counts > 4 * max_count))


def restore_ids(columns: Sequence[tuple[str, pl.Series]]) -> list[pl.Series]:
    """Reverse float notation in `columns`, the (table name, ids) pairs of one role. `NaN` becomes null."""
    # All columns are matched at once, because a log can have thousands of small files.
    ids = pl.concat([ids for _, ids in columns], rechunk=True)
    if ids.str.contains(f"{SCIENTIFIC_NOTATION}|{_LONG_INTEGER}").any():
        for name, column in columns:
            _check_precision(name, column)
    is_float = ids.str.contains(FLOAT_NOTATION)
    # In a column with `1.5`, `1.0` is a literal id.
    if not is_float.any() or ids.str.contains(_FRACTION).any():
        return [column for _, column in columns]
    lengths = [len(column) for _, column in columns]
    is_integer, is_missing = ids.str.contains(_INTEGER), ids.str.to_lowercase().is_in(NULL_VALUES)
    cells = pl.DataFrame(
        {
            "column": np.repeat(np.arange(len(columns)), lengths),
            "float": is_float,
            "integer": is_integer,
            "word": ~(is_float | is_integer | is_missing),
        }
    )
    # A column that also has integers and words was not a float column.
    is_float_column = (pl.col("float").any() & ~(pl.col("integer").any() & pl.col("word").any())).over(
        "column"
    )
    restored = cells.select(pl.when(~is_float_column).then(ids).when(~is_missing).then(restore_integers(ids)))
    return [
        restored.to_series().slice(start, stop - start)
        for start, stop in pairwise(accumulate(lengths, initial=0))
    ]


def _check_precision(name: str, ids: pl.Series) -> None:
    """Raise `InputError` if the `ids` of the table `name` were rounded before they were saved."""
    is_exponent = ids.str.contains(SCIENTIFIC_NOTATION)
    long_ids = ids.filter(ids.str.contains(_LONG_INTEGER))
    rounded = [
        text for text in long_ids.filter(long_ids.str.contains("[.,]")) if abs(parse_decimal(text)) >= 2**53
    ]
    # Spreadsheets keep 15 digits and JavaScript 17, and both fill the rest with zeros.
    if 2 * len(long_ids) >= MIN_SAMPLE_SIZE and long_ids.str.contains(r"^-?\d{15}0+$|^-?\d{17}0+$").all():
        rounded.append(long_ids[0])
    if is_exponent.any():
        digits = ids.str.extract(r"^-?([\d.,]+)").str.replace(r"[.,]0*$|[.,]", "").str.len_bytes()
        # `%g` keeps 6 digits. Spreadsheets write up to 11, and use an exponent for more.
        precision = min(digits.drop_nulls().to_numpy().max(initial=6), 11)
        for text in ids.filter(is_exponent):
            number = parse_decimal(text)
            if number.adjusted() >= max(precision, len(number.as_tuple().digits)) or abs(number) >= 2**53:
                rounded.append(text)
    if rounded:
        raise _build_rounding_error(name, min(rounded))


def _build_rounding_error(name: str, rounded_id: str) -> InputError:
    return InputError(
        f"{name}: the id {rounded_id} was saved as a rounded number and has lost digits. "
        "Export the file again, with ids as text"
    )
