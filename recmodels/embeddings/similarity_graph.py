"""The graph of similar users, or of similar items: steps 2 and 5 of Graph + MLP (Lu et al. 2018)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from recmodels.data.histories import UNKNOWN, Array
from recmodels.embeddings.settings import SubstructureSettings
from recmodels.numerics.dense import compute_inner_products
from recmodels.numerics.top_k import select_top_k

EPSILON = 1e-3
BLOCK_PAIRS = 2**20


def compute_similarity(left: Tensor, right: Tensor, centroid: Tensor) -> Tensor:
    """A symmetric form of Eq. 6 for all pairs of unit vectors, in [0, 1); shape (len(left), len(right)).

    The value is x / (1 + x) for x = c(a, b)^2 / ((c(a, m) + c(b, m)) / 2 + epsilon), where c is the cosine
    rescaled to [0, 1] and m is `centroid`. The denominator discounts pairs near the centroid.
    """
    numerator = compute_inner_products(left / 2, right).add_(0.5).square_()
    denominator = ((left @ centroid + 1) / 4 + EPSILON)[:, None] + (right @ centroid + 1) / 4
    return numerator.div_(denominator.add_(numerator))


class Neighbourhoods(NamedTuple):
    indices: Tensor
    """The pool indices of each node's neighbours; shape (nodes, degree)."""
    weights: Tensor
    """The kernel weights; shape (nodes, degree). A row sums to 1, or to 0 if no neighbour reaches the threshold."""
    features: Tensor
    """The weighted mean of the neighbours' unit vectors, concatenated with the node's substructure vector."""


@dataclass(frozen=True)
class NeighbourPool:
    """The candidate neighbours: every `stride`-th node, so that there are at most `settings.pool`."""

    vectors: Tensor
    """Shape (all nodes, dimensions)."""
    settings: SubstructureSettings

    @cached_property
    def stride(self) -> int:
        return math.ceil(len(self.vectors) / self.settings.pool)

    @cached_property
    def unit_vectors(self) -> Tensor:
        return normalize(self.vectors[:: self.stride])

    @cached_property
    def centroid(self) -> Tensor:
        return normalize(self.unit_vectors.mean(0), dim=0)

    def _locate_nodes(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The pool index of each of `nodes`, and a mask of the nodes for which that index is not valid."""
        return (nodes.long() // self.stride).clamp(min=0), (nodes == UNKNOWN) | (nodes % self.stride != 0)

    def find_neighbours(self, vectors: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The pool indices and similarities of the nearest neighbours of `vectors`, each of shape (nodes, degree).

        `nodes` has each vector's node index, or `UNKNOWN`. A node's similarity to itself is set to 0.
        """
        block_size = max(1, BLOCK_PAIRS // len(self.unit_vectors))
        degree = min(self.settings.degree, len(self.unit_vectors))
        vector_blocks = normalize(vectors).split(block_size)
        node_blocks = nodes[:, None].split(block_size)
        results = []
        for block_vectors, block_nodes in zip(vector_blocks, node_blocks, strict=True):
            scores = compute_similarity(block_vectors, self.unit_vectors, self.centroid)
            pool_indices, is_outside_pool = self._locate_nodes(block_nodes)
            scores.scatter_(1, pool_indices, scores.gather(1, pool_indices) * is_outside_pool)
            results.append(select_top_k(scores, degree))
        indices, similarities = zip(*results, strict=True)
        return torch.cat(indices), torch.cat(similarities)

    def build_neighbourhoods(
        self, vectors: Tensor, nodes: Tensor, threshold: Tensor, substructure_vectors: Tensor
    ) -> Neighbourhoods:
        """The neighbourhoods of `vectors`, limited to similarities of at least `threshold`.

        `substructure_vectors` has a row per pool node; `settings.node_vector` defines the vector of a query.
        """
        indices, similarities = self.find_neighbours(vectors, nodes)
        weights = ((similarities >= threshold) & (similarities > 0)).float()
        query_vectors = vectors[:, :0]
        if substructure_vectors.shape[1]:
            sums = embedding_bag(indices, substructure_vectors, mode="sum", per_sample_weights=weights)
            query_vectors = normalize(sums)
            if self.settings.node_vector == "own":
                pool_indices, is_outside_pool = self._locate_nodes(nodes)
                query_vectors = query_vectors.where(
                    is_outside_pool[:, None], substructure_vectors[pool_indices]
                )
            kernel = (substructure_vectors[indices] @ query_vectors[:, :, None])[:, :, 0]
            weights = weights * (self.settings.sharpness * (kernel - 1)).exp()
        weights = normalize(weights, p=1, eps=1e-36)
        mean = embedding_bag(indices, self.unit_vectors, mode="sum", per_sample_weights=weights)
        return Neighbourhoods(indices, weights, torch.cat([mean, query_vectors], 1))


def build_undirected_graph(neighbours: Array, is_edge: Array) -> sp.csr_array:
    """The symmetric adjacency matrix with an edge (i, neighbours[i, j]) wherever is_edge[i, j] is true."""
    rows = np.nonzero(is_edge)[0].astype(np.int32)
    columns = neighbours[is_edge].astype(np.int32)
    graph = sp.csr_array((np.ones(len(rows), bool), (rows, columns)), (len(neighbours), len(neighbours)))
    return graph + graph.T
