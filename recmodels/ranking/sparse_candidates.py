"""Scores of which only the stored entries are candidates."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.filters import Candidates, ItemFilter
from recmodels.ranking.item_to_item import gather_sparse
from recmodels.ranking.scores import ScoreMatrix


@dataclass(frozen=True)
class SparseCandidates(ScoreMatrix):
    """Retrieval costs in proportion to the entries of `matrix`, shape (rows, items). Other items score -inf."""

    matrix: sp.csr_array

    def to_dense(self) -> Tensor:
        scores, entries = np.full(self.matrix.shape, -np.inf, np.float32), self.matrix.tocoo()
        scores[entries.row, entries.col] = entries.data
        return torch.from_numpy(scores)

    def gather(self, candidates: Tensor) -> Tensor:
        """The scores of `candidates`, with 0 for an item that is no candidate, so that features are finite."""
        return gather_sparse(self.matrix, candidates)

    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter) -> Candidates:
        matrix = self.matrix if self.matrix.has_sorted_indices else self.matrix.sorted_indices()
        row_lengths = np.diff(matrix.indptr)
        is_entry = np.arange(max(1, row_lengths.max(initial=0))) < row_lengths[:, None]
        padded_scores, padded_items = np.zeros(is_entry.shape, np.float32), np.full(is_entry.shape, NO_ITEM)
        padded_scores[is_entry], padded_items[is_entry] = matrix.data, matrix.indices
        items = torch.from_numpy(padded_items)
        items.masked_fill_(~item_filter.find_permitted(histories, items), NO_ITEM)
        return ItemFilter().select_among(items, torch.from_numpy(padded_scores), count)

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        assert item_filter.search
        return self.retrieve(histories, item_filter.search.candidate_count, item_filter).items
