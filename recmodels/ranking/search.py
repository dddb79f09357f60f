"""The state of an approximate search: its width, and the indexes of the permitted items."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.numerics.top_k import NO_ITEM
from recmodels.numerics.vector_index import VectorIndex


@dataclass(frozen=True)
class ApproximateSearch:
    permitted_items: Tensor
    """The indices of the items that any query may list. Only these are indexed."""
    candidate_count: int
    """The number of candidates that each term of a score proposes."""
    cell_count: int
    """The number of cells of a vector index that a query scans."""
    _indexes: dict[int, tuple[Tensor, Any]] = field(default_factory=dict)
    """By the `id` of a tensor: that tensor, so that the `id` stays unique, and its index. Copies share them."""

    def search_vectors(self, vectors: Tensor, biases: Tensor | None, queries: Tensor, count: int) -> Tensor:
        """The approximate top `count` permitted items by queries @ vectors.T + biases; shape (queries, count)."""
        if biases is not None:
            queries = pad(queries, (0, 1), value=1)
        if id(vectors) not in self._indexes:
            table = (vectors if biases is None else torch.column_stack([vectors, biases]))[
                self.permitted_items
            ]
            self._indexes[id(vectors)] = vectors, VectorIndex(table, queries)
        indices = self._indexes[id(vectors)][1].search(queries, count, self.cell_count)
        return self.permitted_items[indices].masked_fill_(indices < 0, NO_ITEM)

    def search_scores(self, item_scores: Tensor, count: int) -> Tensor:
        """The top `count` permitted items by `item_scores`, which all queries share; shape (count,)."""
        if id(item_scores) not in self._indexes:
            order = item_scores.ravel()[self.permitted_items].argsort(descending=True, stable=True)
            self._indexes[id(item_scores)] = item_scores, self.permitted_items[order]
        return self._indexes[id(item_scores)][1][:count]
