"""Conditions on (row, item) pairs. They are stored by row and by item, and evaluated only for the requested pairs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.sparse as sp

from recmodels.data.histories import Array

Items = Array | slice
"""Item indices: a slice or a vector that all rows share, or a matrix of shape (rows, candidates)."""
PAIR_LOOKUP_COST = 8
"""The cost of testing one pair for an overlap, relative to one cell of a matrix product."""


class PairCondition(ABC):
    @abstractmethod
    def evaluate(self, rows: Array, items: Items) -> Array:
        """Whether the condition holds for each of `rows` and its `items`; shape (rows, candidates)."""

    @abstractmethod
    def fingerprint_rows(self, rows: Array) -> Array:
        """Numbers that are equal for `rows` only if the condition holds for the same items; shape (rows, n)."""


@dataclass(frozen=True)
class Comparison(PairCondition):
    """`compare(item_values[item], row_values[row])`."""

    item_values: Array
    compare: Callable[[Array, Array], Array]
    row_values: Array

    def evaluate(self, rows: Array, items: Items) -> Array:
        return self.compare(self.item_values[items], self.row_values[rows, None])

    def fingerprint_rows(self, rows: Array) -> Array:
        return np.nan_to_num(self.row_values[rows, None], nan=np.inf)


@dataclass(frozen=True)
class Overlap(PairCondition):
    """The sets of the item and of the row share a value or, with `is_negated`, share none."""

    item_sets: sp.csr_array
    """Boolean, with shape (items, values)."""
    row_sets: sp.csr_array
    """Boolean, with shape (rows, values)."""
    is_negated: bool = False

    def evaluate(self, rows: Array, items: Items) -> Array:
        if isinstance(items, slice) or items.ndim == 1:
            return (self.row_sets[rows] @ self.item_sets[items].T).toarray() ^ self.is_negated
        if PAIR_LOOKUP_COST * items.shape[1] > self.item_sets.shape[0]:
            return np.take_along_axis(self.evaluate(rows, slice(None)), items, 1)
        shared = self.item_sets[items.ravel()].multiply(self.row_sets[rows.repeat(items.shape[1])])
        return (np.diff(shared.indptr) > 0).reshape(items.shape) ^ self.is_negated

    def fingerprint_rows(self, rows: Array) -> Array:
        weights = np.random.default_rng(0).random((self.row_sets.shape[1], 2))
        return self.row_sets[rows] @ weights


@dataclass(frozen=True)
class Disjunction(PairCondition):
    first: PairCondition
    second: PairCondition

    def evaluate(self, rows: Array, items: Items) -> Array:
        return self.first.evaluate(rows, items) | self.second.evaluate(rows, items)

    def fingerprint_rows(self, rows: Array) -> Array:
        return np.hstack([self.first.fingerprint_rows(rows), self.second.fingerprint_rows(rows)])


def evaluate_all(conditions: Iterable[PairCondition], rows: Array, items: Items) -> Array:
    """Whether all of the non-empty `conditions` hold."""
    return reduce(np.logical_and, (condition.evaluate(rows, items) for condition in conditions))


def group_rows(conditions: Iterable[PairCondition], rows: Array) -> tuple[Array, Array]:
    """One of `rows` for each group that `conditions` treat alike, and the group index of each of `rows`."""
    fingerprints = np.hstack([condition.fingerprint_rows(rows) for condition in conditions])
    _, first_indices, groups = np.unique(fingerprints, return_index=True, return_inverse=True, axis=0)
    return rows[first_indices], groups.ravel()
