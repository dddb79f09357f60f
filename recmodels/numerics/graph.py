"""LightGCN's propagation (He et al. 2020): sum_l weight_l A^l E, for the normalized adjacency matrix A."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recmodels.data.histories import Array, Histories
from recmodels.numerics.sparse import SparseMatrix, SparsityPattern


def compute_degrees(histories: Histories) -> tuple[Array, Array]:
    """The weighted degree of each user and of each item; 1 where there is no edge."""
    user_degrees = _sum_weights(histories.rows, histories.weights, len(histories))
    return user_degrees, _sum_weights(histories.items, histories.weights, histories.item_count)


def _sum_weights(indices: Array, weights: Array, min_length: int = 0) -> Array:
    sums = np.bincount(indices, weights, min_length)
    return np.where(sums > 0, sums, 1).astype(np.float32)


def normalize_by_degree(
    histories: Histories, users: float = 0.5, items: float = 0.5, values: Array | None = None
) -> sp.csr_array:
    """The (users, items) matrix of `values` or weights, divided by user degree^`users` * item degree^`items`."""
    scale = np.ones(len(histories.items), np.float32)
    for indices, power in ((histories.rows, users), (histories.items, items)):
        if power:  # a fold-in needs no item degrees, whose cost grows with the catalogue
            scale *= (_sum_weights(indices, histories.weights) ** -power)[indices]
    return histories.to_matrix(scale * (histories.weights if values is None else values))


def build_adjacency(histories: Histories, device: str, dtype: torch.dtype) -> SparseMatrix:
    """D^-1/2 A D^-1/2 of the bipartite graph; shape (users + items, users + items), users first."""
    matrix = normalize_by_degree(histories)
    adjacency = sp.block_array([[None, matrix], [matrix.T, None]], format="csr")
    return SparseMatrix.from_scipy(adjacency, device, dtype)


def join_bipartite(matrix: SparseMatrix) -> SparseMatrix:
    """The symmetric matrix [[0, matrix], [matrix', 0]]."""
    forward, backward = matrix.pattern, matrix.T.pattern
    indptr = torch.cat([forward.indptr, backward.indptr[1:] + len(forward.columns)])
    columns = torch.cat([forward.columns + backward.width, backward.columns.int()])
    pattern = SparsityPattern(indptr, columns, forward.width + backward.width)
    return SparseMatrix(pattern, torch.cat([matrix.values, matrix.T.values]))


def propagate_embeddings(graph: SparseMatrix, vectors: Tensor, weights: Sequence[float]) -> Tensor:
    """sum_l weights[l] * graph^l @ vectors, for a symmetric `graph`."""
    return _Propagation.apply(graph, vectors, weights)


class _Propagation(torch.autograd.Function):
    """A symmetric linear map: the backward pass applies the same map, so no layer is stored."""

    @staticmethod
    def forward(ctx: Any, graph: SparseMatrix, vectors: Tensor, weights: Sequence[float]) -> Tensor:
        ctx.graph, ctx.weights = graph, weights
        return _apply_polynomial(graph, vectors, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        return None, _apply_polynomial(ctx.graph, gradient, ctx.weights), None


def _apply_polynomial(graph: SparseMatrix, vectors: Tensor, weights: Sequence[float]) -> Tensor:
    """The polynomial in `graph` with coefficients `weights`, applied to `vectors` by Horner's method."""
    first_layer = vectors.to(graph.values.dtype)
    total = first_layer * weights[-1]
    for weight in reversed(weights[:-1]):
        total = graph.multiply(total).add_(first_layer, alpha=weight)
    return total.to(vectors.dtype)
