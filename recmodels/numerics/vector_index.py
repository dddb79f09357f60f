"""Approximate maximum inner product search, with Faiss."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recmodels.numerics.dense import compute_inner_products
from recmodels.numerics.top_k import select_top_k

VECTORS_PER_CELL = 256
TRAINING_VECTORS_PER_CELL = 40
MIN_LONG_VECTORS, LONG_VECTOR_SHARE = 1024, 0.015
SIMD_WIDTH = 8
"""Faiss scans vectors several times faster if their dimension is a multiple of this."""
MIN_VARIANCE_RATIO = 1e-4
"""The variance below which no axis is scaled further, relative to the mean over the axes."""


class VectorIndex:
    """An inverted file of `vectors` in half precision, for queries that resemble `queries`.

    The vectors are first mapped to a space in which distance is the expected error of a query's score, so that
    the cells ignore the directions that no query uses. The longest vectors score highly for queries in many
    directions, which no cell captures, so every search scores them all.
    """

    def __init__(self, vectors: Tensor, queries: Tensor) -> None:
        import faiss

        vector_map = _fit_vector_map(vectors, queries)
        padding = (0, -len(vector_map) % SIMD_WIDTH)
        self._query_map = pad(torch.linalg.inv(vector_map).T.float(), padding)
        points = vectors @ pad(vector_map.float(), padding)
        points -= points.mean(0)  # shifts all scores of a query equally
        order = points.norm(dim=1).argsort(descending=True, stable=True)
        long_count = max(MIN_LONG_VECTORS, int(LONG_VECTOR_SHARE * len(points)))
        self._long_indices, self._long_points = order[:long_count], points[order[:long_count]]
        indices = order[long_count:].sort().values
        self._cell_count = math.ceil(len(indices) / VECTORS_PER_CELL)
        if self._cell_count:
            description = f"IVF{self._cell_count},SQfp16"
            self._index = faiss.index_factory(points.shape[1], description, faiss.METRIC_INNER_PRODUCT)
            clustering = faiss.extract_index_ivf(self._index).cp
            clustering.min_points_per_centroid, clustering.max_points_per_centroid = (
                1,
                TRAINING_VECTORS_PER_CELL,
            )
            points = points[indices]
            self._index.train(points.numpy())
            self._index.add_with_ids(points.numpy(), indices.numpy())

    def search(self, queries: Tensor, count: int, cell_count: int) -> Tensor:
        """The indices of each query's top `count` vectors, among the longest and those in its top `cell_count` cells.

        Rows may end with `NO_ITEM`, or have fewer than `count` columns.
        """
        import faiss

        queries = queries @ self._query_map
        columns, scores = select_top_k(compute_inner_products(queries, self._long_points), count)
        indices = self._long_indices[columns]
        if not self._cell_count:
            return indices
        faiss.omp_set_num_threads(torch.get_num_threads())
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = min(cell_count, self._cell_count)
        cell_scores, cell_indices = map(
            torch.from_numpy, self._index.search(queries.numpy(), count, params=parameters)
        )
        order = torch.cat([scores, cell_scores], 1).topk(count).indices
        return torch.cat([indices, cell_indices], 1).gather(1, order)


def _fit_vector_map(vectors: Tensor, queries: Tensor) -> Tensor:
    """An invertible float64 matrix A such that |(x - y) A|^2 is the mean over `queries` of (z(x) - z(y))^2.

    z is a query's score, standardized over `vectors`.
    """
    deviations, axes = _decompose_moments(torch.atleast_2d(torch.cov(vectors.T, correction=0)).double())
    unit_queries = normalize(queries.double() @ axes * deviations)
    weights, components = _decompose_moments(unit_queries.T @ unit_queries / len(queries))
    return axes / deviations @ components * weights


def _decompose_moments(moments: Tensor) -> tuple[Tensor, Tensor]:
    """The square roots of the eigenvalues of `moments`, bounded below, and its eigenvectors as columns."""
    variances, axes = torch.linalg.eigh(moments)
    return variances.clamp(min=MIN_VARIANCE_RATIO * variances.mean().item() or 1).sqrt(), axes
