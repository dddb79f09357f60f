"""Normalization of ids given by callers, and binary search for their rows in a sorted frame."""

from collections.abc import Iterable, Mapping
from numbers import Integral

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recmodels.data.float_ids import FLOAT_NOTATION, restore_integers
from recmodels.errors import InputError

MIN_HASHED_KEYS = 10_000
"""The number of keys from which building a hash table can be faster than binary search."""
SLOTS_PER_ID = 8


def search_ids(keys: pl.Series, ids: pl.Series) -> tuple[NDArray[np.uint32], NDArray[np.bool_]]:
    """Return a valid index into the sorted, non-empty `ids` for each of `keys`, and whether that id equals the key."""
    if len(keys) < max(MIN_HASHED_KEYS, len(ids) // SLOTS_PER_ID):
        return _search_binary(keys, ids)
    # A table with one id per slot resolves most keys, several times faster than a join or binary search.
    table = np.zeros(SLOTS_PER_ID * len(ids), np.uint32)
    table[ids.hash().to_numpy() % len(table)] = np.arange(len(ids))
    indices = table[keys.hash().to_numpy() % len(table)]
    is_found = (ids.gather(indices) == keys).to_numpy(writable=True)
    unresolved = np.flatnonzero(~is_found)
    indices[unresolved], is_found[unresolved] = _search_binary(keys.gather(unresolved), ids)
    return indices, is_found


def _search_binary(keys: pl.Series, ids: pl.Series) -> tuple[NDArray[np.uint32], NDArray[np.bool_]]:
    indices = ids.search_sorted(keys).to_numpy().clip(max=len(ids) - 1)
    return indices, (ids[indices] == keys).to_numpy()  # unlike `gather`, indexing builds no query plan


def select_sorted_rows(frame: pl.DataFrame, column: str, keys: pl.Series) -> pl.DataFrame:
    """Return the rows of `frame` whose sorted `column` equals one of `keys`, in the order of `keys`."""
    if keys.is_empty() or frame.is_empty():
        return frame.clear()
    starts = frame[column].search_sorted(keys, "left").to_numpy().astype(np.int64)
    lengths = frame[column].search_sorted(keys, "right").to_numpy() - starts
    output_starts = np.cumsum(lengths) - lengths
    row_indices = np.repeat(starts - output_starts, lengths) + np.arange(lengths.sum())
    return frame[row_indices]


def is_in_sorted(keys: pl.Series, ids: pl.Series) -> pl.Series:
    """Return whether each of `keys` is in the sorted `ids`."""
    return ids.search_sorted(keys, "left") < ids.search_sorted(keys, "right")


def resolve_ids(values: Iterable[str | int] | str | int, name: str, known_ids: pl.Series) -> pl.Series:
    """Return `to_id_series(values, name)`, with aliases replaced by their ids in the sorted `known_ids`.

    An alias is an unknown id that differs from a known one by float notation (`17850.0`) or whitespace.
    """
    ids = to_id_series(values, name)
    is_candidate = ids.str.contains(rf"{FLOAT_NOTATION}|^\s|\s$")
    if not is_candidate.any():
        return ids
    candidates = ids.filter(is_candidate).unique()
    normalized = restore_integers(candidates.str.strip_chars())
    is_alias = is_in_sorted(normalized, known_ids) & ~is_in_sorted(candidates, known_ids)
    return ids.replace(candidates.filter(is_alias), normalized.filter(is_alias))


def to_id_series(values: Iterable[str | int] | str | int, name: str) -> pl.Series:
    """Convert `values` to a string series called `name`. Integers and integral floats become their digits."""
    if isinstance(values, pl.Series) and values.dtype == pl.String and not values.has_nulls():
        return values.rename(name)
    if isinstance(values, Mapping) or hasattr(values, "columns"):  # iteration would yield column names
        raise InputError(
            f"{name}: expected ids, not a {type(values).__name__}; pass events as a Polars DataFrame"
        )
    elements = values if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]
    ids = []
    for value in elements:
        if isinstance(value, Integral) or (isinstance(value, float) and value % 1 == 0):
            value = str(int(value))
        if not isinstance(value, str):
            raise InputError(f"{name}: {value!r} is not an id; expected a string or an integer")
        ids.append(value)
    return pl.Series(name, ids, pl.String)
