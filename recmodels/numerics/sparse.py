"""Differentiable products of sparse and dense matrices."""

import warnings
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from recmodels.errors import TrainingError
from recmodels.numerics.devices import to_tensor

MAX_ENTRIES = 2**31 - 1
MAX_COPIED_ENTRIES = 2**25
TILE_WIDTH = 128
"""The columns of a wide matrix that are multiplied per step, so that frequently read rows stay in the cache."""


@cache
def _suppress_csr_warnings() -> None:
    """Trigger and ignore the warnings that torch emits once per process, for the first CSR tensor."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")
        torch.sparse_csr_tensor(torch.tensor([0, 1]), torch.tensor([0]), torch.ones(1), (1, 1))


def multiply_to_dense(left: sp.csr_array, right: sp.csr_array, device: str = "cpu") -> Tensor:
    """left @ right as a dense tensor. Up to `MAX_COPIED_ENTRIES`, summing scaled rows of `right` is fastest."""
    shape = left.shape[0], right.shape[1]
    row_lengths = right.indptr[left.indices + 1] - right.indptr[left.indices]
    if row_lengths.sum() > MAX_COPIED_ENTRIES:
        terms = left @ right
    else:
        rows = right[left.indices]
        rows.data *= np.repeat(left.data, row_lengths)
        terms = sp.csr_array((rows.data, rows.indices, rows.indptr[left.indptr]), shape)
    if device == "cpu":
        return torch.from_numpy(terms.toarray())  # sums duplicate entries
    # Only the terms are transferred, so the dense block never exists on the host.
    matrix = SparseMatrix.from_scipy(terms, device)
    cells = matrix.pattern.rows.long() * shape[1] + matrix.pattern.columns
    return matrix.values.new_zeros(shape).put_(cells, matrix.values, accumulate=True)


def keep_top_entries(matrix: sp.csr_array, k: int) -> sp.csr_array:
    """The `k` highest entries in each row of the non-negative `matrix`, as float32. Ties go to the highest column."""
    # Non-negative floats sort as their bit patterns do. Distinct keys make a row independent of the other rows.
    keys = matrix.data.astype(np.float32, copy=False).view(np.int32).astype(np.int64) << 32 | matrix.indices
    lengths = np.diff(matrix.indptr)
    for row in np.flatnonzero(lengths > k):
        keys[matrix.indptr[row] : matrix.indptr[row + 1]].partition(-k)
    lengths = lengths.clip(max=k)
    indptr = np.append(0, lengths.cumsum()).astype(matrix.indptr.dtype)
    keys = keys[np.arange(indptr[-1]) + np.repeat(matrix.indptr[1:] - indptr[1:], lengths)]
    values = (keys >> 32).astype(np.int32).view(np.float32)
    return sp.csr_array((values, keys.astype(np.int32), indptr), matrix.shape)


@dataclass(frozen=True)
class SparsityPattern:
    """The indices of a CSR matrix. 32-bit indices halve the memory traffic."""

    indptr: Tensor
    columns: Tensor
    width: int

    @cached_property
    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.columns))

    @cached_property
    def transposed(self) -> tuple["SparsityPattern", Tensor]:
        """The transposed pattern, and the index in this pattern of each transposed entry."""
        columns, order = self.columns.sort(stable=True)
        bounds = torch.arange(self.width + 1, dtype=torch.int32, device=columns.device)
        indptr = torch.searchsorted(columns, bounds, out_int32=True)
        return SparsityPattern(indptr, self.rows[order], len(self.indptr) - 1), order.int()

    def to_csr_tensor(self, values: Tensor) -> Tensor:
        _suppress_csr_warnings()
        return torch.sparse_csr_tensor(self.indptr, self.columns, values, (len(self.indptr) - 1, self.width))


@dataclass(frozen=True)
class SparseMatrix:
    """A sparse matrix without a gradient. `matrix @ dense` is computed in the dtype of `values`."""

    pattern: SparsityPattern
    values: Tensor

    @classmethod
    def from_scipy(cls, matrix: sp.sparray, device: str, dtype: torch.dtype = torch.float32) -> Self:
        matrix = sp.csr_array(matrix)
        if matrix.nnz > MAX_ENTRIES:
            raise TrainingError(
                f"a sparse matrix has {matrix.nnz:,} entries, above the int32 index limit of {MAX_ENTRIES:,}: "
                "shorten the log with data.since"
            )
        indptr = to_tensor(matrix.indptr.astype(np.int32, copy=False), device)
        columns = to_tensor(matrix.indices.astype(np.int32, copy=False), device)
        return cls(
            SparsityPattern(indptr, columns, matrix.shape[1]), to_tensor(matrix.data, device).to(dtype)
        )

    def replace_values(self, values: Tensor) -> Self:
        return replace(self, values=values.to(self.values.dtype))

    @cached_property
    def T(self) -> "SparseMatrix":
        pattern, order = self.pattern.transposed
        return SparseMatrix(pattern, self.values.index_select(0, order))

    def multiply(self, dense: Tensor) -> Tensor:
        """self @ dense, without gradients, in the dtype of `values`."""
        if dense.is_cpu and dense.shape[1] > 4 * TILE_WIDTH and len(self.values) > 8 * len(dense):
            return torch.cat([self.multiply(tile) for tile in dense.split(TILE_WIDTH, 1)], 1)
        dense = dense.detach().to(self.values.dtype).contiguous()
        if dense.is_cuda:
            return self.pattern.to_csr_tensor(self.values) @ dense
        columns, indptr = self.pattern.columns, self.pattern.indptr
        return embedding_bag(
            columns, dense, indptr, mode="sum", per_sample_weights=self.values, include_last_offset=True
        )

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(self, dense)

    def sample_products(self, left: Tensor, right: Tensor) -> Tensor:
        """left[row] . right[column] for each entry (SDDMM); shape (nnz,)."""
        return _SampledProducts.apply(self, left, right)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix.multiply(dense).to(dense.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix.T.multiply(gradient).to(gradient.dtype)


class _SampledProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, left: Tensor, right: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(left, right)
        entries = matrix.pattern.to_csr_tensor(left.new_zeros(len(matrix.values)))
        return torch.sparse.sampled_addmm(entries, left.contiguous(), right.contiguous().T).values()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        left, right = ctx.saved_tensors
        matrix = ctx.matrix.replace_values(gradient)
        return None, matrix.multiply(right).to(left.dtype), matrix.T.multiply(left).to(right.dtype)
