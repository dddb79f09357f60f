"""Approximate search for single queries, with indexes that a long-lived process builds once."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from recmodels.data.histories import UNKNOWN, Histories
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.conditions import Comparison
from recmodels.ranking.filters import Candidates, ItemFilter
from recmodels.ranking.model import FitContext, FitResult, Model
from recmodels.ranking.retrieval import calibrate_search
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.search import ApproximateSearch
from recmodels.ranking.search_policy import RECALL_SAMPLE_SIZE
from recmodels.ranking.settings import ModelSettings
from recmodels.scenarios.filters import CatalogueFilter
from recmodels.scenarios.lister import Lister

MIN_INDEXED_ITEMS = 50_000
"""On a smaller catalogue, exact search takes a small part of a query's time."""
MAX_ENUMERATED_ITEMS = 2000
"""A filter that permits at most this many items has them all scored, and no others."""
MAX_SKIPPED_ITEMS = 1000
"""A filter that forbids more of the indexed items is answered by exact search."""


class IndexedModel(Model[ModelSettings]):
    """`model`, whose `retrieve` uses `search` where that is as accurate as in its calibration for `k` items."""

    def __init__(self, model: Model[Any], search: ApproximateSearch, k: int) -> None:
        super().__init__(ModelSettings(), {})
        self._model, self._search, self._k = model, search, k
        self._tie_breakers: torch.Tensor | None = None

    @classmethod
    def fit(cls, settings: ModelSettings, context: FitContext) -> FitResult:
        raise TypeError("an IndexedModel wraps a fitted model: use index_lister")

    def build_scores(self, histories: Histories) -> ScoreMatrix:
        return self._model.build_scores(histories)

    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter | None = None) -> Candidates:
        item_filter = item_filter or ItemFilter()
        # Each query brings a new view of the same values, for which the search would build and keep an index.
        if self._tie_breakers is None:
            self._tie_breakers = item_filter.tie_breakers
        item_filter = replace(item_filter, tie_breakers=self._tie_breakers)
        if fast_filter := self._add_search(histories, count, item_filter):
            top = self._model.retrieve(histories, count, fast_filter)
            if fast_filter.is_exhaustive or (top.items.shape[1] == count and NO_ITEM not in top.items):
                return top
        return self._model.retrieve(histories, count, item_filter)

    def _add_search(self, histories: Histories, count: int, item_filter: ItemFilter) -> ItemFilter | None:
        """Return `item_filter` with a search that avoids scoring all items, or None if there is no such search."""
        search, forbidden = self._search, item_filter.forbidden
        if item_filter.search or item_filter.conditions or (forbidden is not None and forbidden.ndim == 2):
            return None
        is_permitted = np.ones(histories.item_count, bool) if forbidden is None else ~forbidden.numpy()
        permitted_count = int(np.count_nonzero(is_permitted))
        if 0 < permitted_count <= MAX_ENUMERATED_ITEMS:
            return replace(
                item_filter,
                search=ApproximateSearch(torch.from_numpy(np.flatnonzero(is_permitted)), permitted_count, 1),
                conditions=(Comparison(is_permitted, np.logical_and, np.ones(len(histories), bool)),),
                rows=np.arange(len(histories)),
                is_exhaustive=True,
            )
        skipped_count = len(search.permitted_items) - permitted_count
        if skipped_count > MAX_SKIPPED_ITEMS or skipped_count < 0:
            return None
        factor = -(-count // self._k)
        candidate_count = factor * search.candidate_count + skipped_count
        return replace(
            item_filter,
            search=replace(search, candidate_count=candidate_count, cell_count=factor * search.cell_count),
        )


def index_lister(lister: Lister) -> Lister:
    """Return the main scenario's `lister` with an `IndexedModel`, if the catalogue is large and recall suffices."""
    context, k = lister.scenario.context, lister.spec.k
    users, items = context.log.ids.users, context.log.ids.items
    if len(items) < MIN_INDEXED_ITEMS:
        return lister
    # A query's filters can only narrow these, so every item that it permits is in the index.
    item_filter = CatalogueFilter(context.catalogue, lister.spec.lists).build_item_filter(items, "cpu")
    item_filter = replace(item_filter, category_cap=None)
    permitted_items = torch.arange(len(items))
    if item_filter.forbidden is not None:
        permitted_items = permitted_items[~item_filter.forbidden]
    sample = lister.scenario.build_queries(users.sample(min(RECALL_SAMPLE_SIZE, len(users)), seed=0).sort())
    sample = replace(sample, users=np.full_like(sample.users, UNKNOWN))  # as in a fold-in
    search, _ = calibrate_search(
        lister.model, sample, k, item_filter, ApproximateSearch(permitted_items, k, 1)
    )
    return replace(lister, model=IndexedModel(lister.model, search, max(k, 20))) if search else lister
