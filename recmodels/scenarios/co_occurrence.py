"""Co-occurrence of items in groups (baskets, histories or the terms of texts), at a bounded cost per item.

A matrix of groups has shape (groups, items), with the most informative groups first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from recmodels.data.histories import Array, Arrays, argsort_rows
from recmodels.numerics.neighbours import count_product_terms, select_top_k_sparse, split_rows_by_cost
from recmodels.numerics.sparse import keep_top_entries, multiply_to_dense

MAX_GROUP_SIZE = 1000
MAX_TERMS, MAX_TERMS_PER_ITEM = 2**29, 2**16
"""The number of multiplications for the co-occurrences of all items, and for those of one item."""
SPARSE_TERM_COST = 8
"""The cost of one term of a sparse product, in cells of a dense result."""


@dataclass(frozen=True)
class CoOccurrence:
    """The non-negative matrix `left @ right` of shape (items, items), whose rows are computed on demand."""

    left: sp.csr_array
    right: sp.csr_array

    @classmethod
    def from_groups(cls, groups: sp.csr_array, weights: Array) -> Self:
        """The sum of `weights` over the groups that contain both items.

        An item over its budget of terms reads only its first groups, and its row is scaled up to the exact sum.
        """
        left, sizes = groups.T.tocsr(copy=True), np.diff(groups.indptr)
        left.data *= weights.astype(np.float32)[left.indices]
        row_sums = left @ sizes.astype(np.float32)
        term_offsets = np.append(0, sizes[left.indices].cumsum(dtype=np.int64))
        limits = term_offsets[left.indptr[:-1]] + get_term_budget(groups.shape[1])
        left.data *= term_offsets[:-1] < np.repeat(limits, np.diff(left.indptr))
        left.eliminate_zeros()
        kept_sums = left @ sizes.astype(np.float32)
        return cls(_scale_rows(left, row_sums / np.where(kept_sums, kept_sums, 1)), groups)

    @classmethod
    def sum(cls, terms: Sequence["CoOccurrence"]) -> Self:
        left = sp.hstack([term.left for term in terms], format="csr")
        return cls(left, sp.vstack([term.right for term in terms], format="csr"))

    def scale(self, row_scales: Array, column_scales: Array) -> Self:
        values = self.right.data * column_scales.astype(np.float32)[self.right.indices]
        right = sp.csr_array((values, self.right.indices, self.right.indptr), self.right.shape)
        return type(self)(_scale_rows(self.left, row_scales), right)

    def find_neighbours(self, queries: sp.csr_array, count: int) -> sp.csr_array:
        """Return the top `count` positive entries in each row of `queries` times the matrix."""
        blocks = [
            select_top_k_sparse(block, count) if isinstance(block, Tensor) else keep_top_entries(block, count)
            for _, block in self._multiply_blocks(queries @ self.left)
        ]
        return sp.vstack([sp.csr_array((0, self.right.shape[1]), dtype=np.float32), *blocks], format="csr")

    def gather(self, pattern: sp.csr_array) -> Array:
        """Return the value at each entry of `pattern`; shape (nnz,)."""
        values = np.zeros(pattern.nnz, np.float32)
        for start, block in self._multiply_blocks(self.left):
            indptr = pattern.indptr[start : start + block.shape[0] + 1]
            rows, entries = (
                np.repeat(np.arange(block.shape[0]), np.diff(indptr)),
                slice(indptr[0], indptr[-1]),
            )
            if len(rows):
                matrix = block.numpy() if isinstance(block, Tensor) else block.sorted_indices()
                values[entries] = matrix[rows, pattern.indices[entries]]
        return values

    def _multiply_blocks(self, left: sp.csr_array) -> Iterator[tuple[int, Tensor | sp.csr_array]]:
        """Yield (first row index, block) for `left @ right`. A block is dense where that is faster."""
        term_counts, dense_cost = (
            count_product_terms(left, self.right),
            self.right.shape[1] / SPARSE_TERM_COST,
        )
        for start, stop in split_rows_by_cost(term_counts):
            is_dense = term_counts[start:stop].mean() > dense_cost
            rows = left[start:stop]
            yield start, multiply_to_dense(rows, self.right) if is_dense else rows @ self.right


def get_term_budget(item_count: int) -> int:
    """Return the number of multiplications for the co-occurrences of one of `item_count` items."""
    return min(MAX_TERMS_PER_ITEM, MAX_TERMS // max(1, item_count))


def pack_pattern(matrix: sp.csr_array) -> Arrays:
    """Return the positions of the entries of `matrix` as scenario state."""
    return {"indices": matrix.indices.astype(np.int32), "indptr": matrix.indptr.astype(np.int32)}


def unpack_pattern(state: Arrays, values: Array, item_count: int) -> sp.csr_array:
    return sp.csr_array((values, state["indices"], state["indptr"]), (len(state["indptr"]) - 1, item_count))


def split_groups(groups: sp.csr_array, item_keys: Array, max_size: int = MAX_GROUP_SIZE) -> sp.csr_array:
    """Split each group of over `max_size` items into equal parts, in the order of the integer `item_keys`."""
    sizes = np.diff(groups.indptr)
    if sizes.max(initial=0) <= max_size:
        return groups
    order = argsort_rows(item_keys[groups.indices], groups.indptr)
    part_counts = -(-sizes // max_size)
    rows = np.repeat(np.arange(len(sizes)), part_counts)
    part_indices = np.arange(len(rows)) - (part_counts.cumsum() - part_counts)[rows]
    starts = groups.indptr[rows] + part_indices * sizes[rows] // part_counts[rows]
    indptr = np.append(starts, groups.nnz).astype(groups.indptr.dtype)
    return sp.csr_array((groups.data[order], groups.indices[order], indptr), (len(rows), groups.shape[1]))


def _scale_rows(matrix: sp.csr_array, scales: Array) -> sp.csr_array:
    values = matrix.data * np.repeat(scales.astype(np.float32), np.diff(matrix.indptr))
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
