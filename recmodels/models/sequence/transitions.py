"""A first-order Markov chain on the item graph."""

from typing import ClassVar

import numpy as np
import scipy.sparse as sp
from pydantic import Field

from recmodels.data.histories import Histories
from recmodels.embeddings.line import build_item_graph
from recmodels.numerics.sparse import keep_top_entries
from recmodels.options import Options
from recmodels.ranking.item_to_item import ItemToItemModel, pack_sparse
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.search_policy import MIN_APPROXIMATE_ITEMS
from recmodels.ranking.settings import ModelSettings, Range
from recmodels.training.selection import select_setting


class TransitionsSettings(ModelSettings):
    search_space: ClassVar = {"reverse": Range(0, 1), "shrinkage": Range(1, 100)}

    reverse: float = Field(default=0.5, ge=0, le=1)
    """The weight of an edge against the direction of time."""
    recency: float | None = Field(default=None, ge=0)
    """A history item has weight (1 + number of later items)^-recency. By default it is selected on validation."""
    shrinkage: float = Field(default=10, gt=0)
    """A pseudo-count added to each item's degree, which lowers the weights of rare items."""
    neighbours: int = Field(default=100, ge=1)
    """In a catalogue that is large enough for approximate search, the entries kept in each row of W."""

    def get_feature_settings(self) -> dict[str, Options | None]:
        return {"edges": None}


class Transitions(ItemToItemModel[TransitionsSettings]):
    """scores = H W, with W_ij = G_ij / (sum_k G_ik + `shrinkage`) (Shani et al., JMLR 2005).

    G is the item graph, of shape (items, items), and H the recency-weighted histories, (users, items).
    """

    Settings = TransitionsSettings

    @classmethod
    def fit(cls, settings: TransitionsSettings, context: FitContext) -> FitResult:
        graph = build_item_graph(context.features["edges"], context.train.item_count, settings.reverse)
        row_scales = (1 / (graph.sum(1) + settings.shrinkage)).astype(np.float32)
        weights = sp.csr_array(sp.diags_array(row_scales) @ graph)
        if context.train.item_count >= MIN_APPROXIMATE_ITEMS:
            weights = keep_top_entries(weights, settings.neighbours)
        result = FitResult(pack_sparse(weights))
        exponents = (0.0,) if context.train.times is None else (1.0, 0.0, 2.0)
        return select_setting(cls, settings, context, "recency", exponents, lambda _: result)

    def weight_histories(self, histories: Histories) -> sp.csr_array:
        return histories.to_matrix(histories.compute_recency_weights(self.settings.recency or 0))
