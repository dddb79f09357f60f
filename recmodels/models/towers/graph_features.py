"""The input features of Graph + MLP: a node's SVD vector and its neighbourhood in the similarity graph."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.histories import Array, Histories
from recmodels.embeddings.settings import SubstructureSettings
from recmodels.embeddings.similarity_graph import Neighbourhoods, NeighbourPool


@dataclass(frozen=True)
class NodeFeatures:
    """The features of a batch of users or items."""

    base_features: Tensor
    """The normalized SVD vector, the log degree and a constant; shape (nodes, rank + 2)."""
    neighbourhoods: Neighbourhoods | None

    @cached_property
    def all_features(self) -> Tensor:
        if not self.neighbourhoods:
            return self.base_features
        return torch.cat([self.base_features, self.neighbourhoods.features], 1)

    def take_rows(self, rows: Tensor) -> Self:
        neighbourhoods = self.neighbourhoods and Neighbourhoods(
            *(tensor[rows] for tensor in self.neighbourhoods)
        )
        return type(self)(self.base_features[rows], neighbourhoods)

    def compute_votes(self, interaction_bitmap: Tensor, rows: slice, items: Tensor) -> Tensor:
        """For the users at `rows`, the weighted fraction of neighbours who have each of `items`; shaped as `items`."""
        assert self.neighbourhoods
        neighbours = self.neighbourhoods.indices[rows, None, :]
        weights = self.neighbourhoods.weights[rows, :, None]
        byte_indices = items[:, :, None] * interaction_bitmap.shape[1] + (neighbours >> 3)
        bits = interaction_bitmap.take(byte_indices) >> (neighbours & 7).byte() & 1
        return (bits.float() @ weights)[:, :, 0]


def build_interaction_bitmap(train: Histories, stride: int) -> Array:
    """The interactions of every `stride`-th user as packed bits; shape (items, ceil(pool users / 8))."""
    pool = train.take(np.arange(0, len(train), stride))
    bitmap = np.zeros((train.item_count, math.ceil(len(pool) / 8)), np.uint8)
    np.bitwise_or.at(bitmap, (pool.items, pool.rows >> 3), (1 << (pool.rows & 7)).astype(np.uint8))
    return bitmap


class NodeEncoder:
    """Converts the SVD vectors of one `side`, "user" or "item", into `NodeFeatures`."""

    def __init__(
        self, settings: SubstructureSettings, threshold_index: int, arrays: dict[str, Tensor], side: str
    ) -> None:
        self.pool = NeighbourPool(arrays[f"{side}_vectors"], settings)
        names = ("thresholds", "embedded") if side in settings.sides else ()
        self.graph_arrays = [arrays[f"{side}_{name}"][threshold_index] for name in names]

    def encode_nodes(self, vectors: Tensor, nodes: Tensor, degrees: Tensor) -> NodeFeatures:
        log_degrees = degrees[:, None].float().log1p() / 4
        base_features = torch.cat([normalize(vectors), log_degrees, torch.ones_like(log_degrees)], 1)
        if not self.graph_arrays:
            return NodeFeatures(base_features, None)
        return NodeFeatures(base_features, self.pool.build_neighbourhoods(vectors, nodes, *self.graph_arrays))
