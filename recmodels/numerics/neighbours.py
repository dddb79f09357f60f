"""Nearest neighbours of sparse rows, computed in blocks so that the Gram matrix is never materialized."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.numerics.sparse import SparseMatrix, keep_top_entries, multiply_to_dense
from recmodels.numerics.top_k import select_top_k

BLOCK_CELLS = 2**21
DENSE_SPEEDUP = 40
"""The speed of a multiplication in a dense product, relative to one in a sparse product."""
SORT_COST = 20
"""The cost of top-k selection per sparse entry, relative to the cost per dense element."""


def normalize_rows(matrix: sp.sparray) -> sp.csr_array:
    """A float32 copy of `matrix` whose nonzero rows have unit L2 norm."""
    matrix = sp.csr_array(matrix, dtype=np.float32, copy=True)
    norms = np.sqrt(matrix.multiply(matrix).sum(1))
    matrix.data /= np.repeat(np.where(norms > 0, norms, 1), np.diff(matrix.indptr))
    return matrix


def iterate_gram_blocks(matrix: sp.sparray) -> Iterator[tuple[int, Tensor]]:
    """Yield (first row index, dense block) for consecutive row blocks of matrix @ matrix.T."""
    rows, columns = sp.csr_array(matrix), sp.csr_array(matrix.T)
    row_count = rows.shape[0]
    sparse_cost = np.square(np.diff(columns.indptr), dtype=float).sum()
    use_dense = rows.nnz * row_count < DENSE_SPEEDUP * sparse_cost
    block_size = max(1, BLOCK_CELLS // (max(rows.shape) if use_dense else row_count))
    all_rows = SparseMatrix.from_scipy(rows, "cpu")
    for start in range(0, row_count, block_size):
        block = rows[start : start + block_size]
        if use_dense:
            yield start, all_rows.multiply(torch.from_numpy(block.T.toarray(order="C"))).T.contiguous()
        else:
            yield start, multiply_to_dense(block, columns)


def select_top_k_sparse(scores: Tensor, k: int) -> sp.csr_array:
    """A sparse copy of `scores` with only the `k` highest positive values of each row."""
    columns, values = (tensor.cpu().numpy() for tensor in select_top_k(scores, min(k, scores.shape[1])))
    is_positive = values > 0
    indptr = np.concatenate([[0], np.cumsum(is_positive.sum(1))]).astype(np.int32)
    return sp.csr_array(
        (values[is_positive], columns[is_positive].astype(np.int32), indptr), tuple(scores.shape)
    )


def count_product_terms(left: sp.csr_array, right: sp.csr_array) -> NDArray[np.int64]:
    """The number of multiplications for each row of left @ right."""
    term_counts = right.indptr[left.indices + 1] - right.indptr[left.indices]
    return np.diff(np.append(0, term_counts.cumsum(dtype=np.int64))[left.indptr])


def split_rows_by_cost(row_costs: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """The (start, stop) of consecutive row blocks whose `row_costs` sum to about `BLOCK_CELLS`."""
    starts = np.unique((row_costs.cumsum() - row_costs) // BLOCK_CELLS, return_index=True)[1]
    return pairwise([*starts, len(row_costs)])


def find_nearest_rows(matrix: sp.sparray, k: int) -> sp.csr_array:
    """The `k` highest positive off-diagonal entries in each row of matrix @ matrix.T."""
    rows, columns = sp.csr_array(matrix), sp.csr_array(matrix.T)
    row_costs = count_product_terms(rows, columns)
    blocks = []
    if SORT_COST * row_costs.sum() < rows.shape[0] ** 2:
        for start, stop in split_rows_by_cost(row_costs):
            blocks.append(_select_top_k_off_diagonal(rows[start:stop] @ columns, start, k))
    else:
        for start, block in iterate_gram_blocks(matrix):
            block.diagonal(start).zero_()
            blocks.append(select_top_k_sparse(block, k))
    return sp.vstack(blocks, format="csr")


def _select_top_k_off_diagonal(products: sp.csr_array, start: int, k: int) -> sp.csr_array:
    """Each row's `k` highest positive off-diagonal entries. `start` is the block's first row index."""
    rows = np.repeat(np.arange(products.shape[0]), np.diff(products.indptr))
    products.data *= (products.indices != rows + start) & (products.data > 0)
    products.eliminate_zeros()
    return keep_top_entries(products, k)


def find_cosine_neighbours(matrix: sp.sparray, k: int) -> sp.csr_array:
    return find_nearest_rows(normalize_rows(matrix), k)
