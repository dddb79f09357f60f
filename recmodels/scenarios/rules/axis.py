"""The attribute values of the rows or of the columns of a score matrix."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from recmodels.data.histories import UNKNOWN, Array
from recmodels.data.log import find_indices
from recmodels.scenarios.categories import split_categories
from recmodels.scenarios.rules.data import RuleData


class ValueSets(NamedTuple):
    values: pl.Series
    """The distinct normalized values, sorted."""
    matrix: sp.csr_array
    """Whether each index has each of `values`; shape (indices, values)."""

    @classmethod
    def from_cells(cls, cells: pl.DataFrame, size: int) -> "ValueSets":
        """`cells` has the columns `index` and `cell`, whose values are separated by `|`."""
        distinct_cells = cells["cell"].drop_nulls().unique()
        pairs = pl.DataFrame({"cell": distinct_cells, "value": split_categories(distinct_cells)}).explode(
            "value"
        )
        pairs = pairs.drop_nulls().with_columns(pl.col("value").str.replace(r"^(-?\d+)\.0+$", "${1}"))
        values = pairs["value"].unique().sort()
        pairs = cells.join(pairs.with_columns(value=find_indices(pairs["value"], values)), "cell")
        return cls(
            values,
            build_mask_matrix(pairs["index"].to_numpy(), pairs["value"].to_numpy(), (size, len(values))),
        )

    @property
    def is_empty(self) -> Array:
        return np.diff(self.matrix.indptr) == 0

    def reindex_values(self, values: pl.Series) -> sp.csr_array:
        """Return `matrix` with a column for each of the sorted `values`."""
        rows, columns = self.matrix.nonzero()
        columns = find_indices(self.values, values)[columns]
        is_known = columns != UNKNOWN
        return build_mask_matrix(rows[is_known], columns[is_known], (self.matrix.shape[0], len(values)))

    def find_any(self, names: list[str]) -> Array:
        """Return whether each index has one of `names`."""
        selected = ValueSets.from_cells(pl.DataFrame({"index": 0, "cell": ["|".join(names)]}), 1)
        return self.matrix @ self.values.is_in(selected.values.implode()).to_numpy()

    def to_padded(self) -> Array:
        """Return each index's value indices from 1, padded with 0; shape (indices, max values per index)."""
        lengths = np.diff(self.matrix.indptr)
        padded = np.zeros((len(lengths), lengths.max(initial=1)), np.int64)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = self.matrix.indices + 1
        return padded


class Axis:
    """A sequence of `size` indices, each of which stands for any number of items or users. It caches their values."""

    def __init__(self, entity: str, data: RuleData, members: pl.DataFrame, size: int) -> None:
        """`members` has the columns `index` and `id`, and `entity` is that of `Attribute`."""
        self.entity, self.data, self.members, self.size = entity, data, members, size
        self._sets: dict[str, ValueSets] = {}
        self._bounds: dict[str, Array] = {}

    @classmethod
    def from_ids(cls, entity: str, data: RuleData, ids: pl.Series) -> "Axis":
        return cls(entity, data, ids.to_frame("id").with_row_index(), len(ids))

    @cached_property
    def sorted_ids(self) -> pl.Series:
        return self.members["id"].drop_nulls().sort()

    @cached_property
    def is_in_catalogue(self) -> Array:
        return self.find_ids(self.data.items["item_id"])

    @cached_property
    def is_unavailable(self) -> Array:
        return self.find_ids(self.data.items.filter(~pl.col("available"))["item_id"])

    def find_ids(self, ids: pl.Series) -> Array:
        """Return whether each index stands for one of `ids`."""
        mask = np.zeros(self.size, bool)
        if len(ids):
            mask[self.members.filter(pl.col("id").is_in(ids.implode()))["index"].to_numpy()] = True
        return mask

    def get_sets(self, column: str) -> ValueSets:
        if column not in self._sets:
            ids, cells = self.data.get_cells(self.entity, column)
            pairs = self.members.join(pl.DataFrame({"id": ids, "cell": cells}), "id")
            self._sets[column] = ValueSets.from_cells(pairs, self.size)
        return self._sets[column]

    def get_bounds(self, column: str) -> Array:
        """Return the minimum and the maximum number of each index, or NaN; shape (2, size)."""
        if column not in self._bounds:
            pairs = self.members.join(self.data.get_numbers(self.entity, column), "id")
            indices, numbers = pairs["index"].to_numpy(), pairs["number"].to_numpy()
            bounds = np.full((2, self.size), np.nan)
            np.fmin.at(bounds[0], indices, numbers)
            np.fmax.at(bounds[1], indices, numbers)
            self._bounds[column] = bounds
        return self._bounds[column]


def build_mask_matrix(rows: Array, columns: Array, shape: tuple[int, int]) -> sp.csr_array:
    return sp.csr_array((np.ones(len(rows), bool), (rows.astype(np.int32), columns.astype(np.int32))), shape)
