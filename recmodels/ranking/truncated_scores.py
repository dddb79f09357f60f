"""Scores whose top entries are cheap to list, so that retrieval does not read all columns."""

from abc import abstractmethod

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.filters import Candidates, ItemFilter
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.search_policy import MIN_APPROXIMATE_ITEMS
from recmodels.ranking.sparse_candidates import SparseCandidates

GROWTH_FACTOR = 8


class TruncatedScores(ScoreMatrix):
    """Retrieval filters the top entries of each row, and reads more of them until every list is full. It is exact."""

    @abstractmethod
    def select_top(self, limit: int) -> sp.csr_array:
        """The `limit` highest finite scores of each row; shape (rows, items)."""

    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter) -> Candidates:
        if histories.item_count < MIN_APPROXIMATE_ITEMS:
            return item_filter.select_candidates(self.to_dense(), histories, count)
        excluded_rows, _ = histories.find_excluded(item_filter.keep_seen)
        limit = count + int(np.bincount(excluded_rows).max(initial=0))
        while True:
            entries = self.select_top(limit)
            top = SparseCandidates(entries).retrieve(histories, count, item_filter)
            is_short = (top.items != NO_ITEM).sum(1).numpy() < count
            if not (is_short & (np.diff(entries.indptr) == limit)).any():
                return top
            limit *= GROWTH_FACTOR

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        assert item_filter.search
        return self.retrieve(histories, item_filter.search.candidate_count, item_filter).items
