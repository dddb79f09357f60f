"""User-based nearest neighbours."""

from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np
import scipy.sparse as sp
from pydantic import Field

from recmodels.data.histories import Histories
from recmodels.models.neighbours.user_search import (
    TARGET_RECALL,
    ExhaustiveSearch,
    InvertedIndexSearch,
    UserSearch,
    build_postings,
    select_posting_limit,
)
from recmodels.ranking.item_to_item import SparseProductScores, pack_sparse, unpack_sparse
from recmodels.ranking.model import FitContext, FitResult, Model
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.settings import ModelSettings, Range, SearchSpace
from recmodels.training.selection import select_setting

STATE_PREFIX = "voters"
"""The name under which releases store the training matrix."""
MAX_EXHAUSTIVE_USERS = 50_000
"""Above this number of training users, neighbours come from an inverted index."""


class UserKNNSettings(ModelSettings):
    search_space: ClassVar[SearchSpace] = {"neighbours": Range(10, 1000)}

    neighbours: int | None = Field(default=None, ge=1)
    """By default it is selected on validation."""


U = TypeVar("U", bound=UserKNNSettings)


class UserKNN(Model[U]):
    """scores = S X, where each row of S holds a history's top cosines (Resnick et al., CSCW 1994).

    The sparse S has shape (histories, training users) and X (training users, items).
    """

    Settings: ClassVar[type[ModelSettings]] = UserKNNSettings

    @classmethod
    def fit(cls, settings: U, context: FitContext) -> FitResult:
        matrix = context.train.to_matrix()
        state = pack_sparse(matrix, STATE_PREFIX) | {"n_items": np.array([context.train.item_count])}

        def fit_search(k: int) -> FitResult:
            if len(context.train) <= MAX_EXHAUSTIVE_USERS:
                return FitResult(state)
            posting_limit, recall = select_posting_limit(matrix, k, context.seed)
            note = (
                f"Neighbour search is approximate: with at most {posting_limit:,} users per item, it finds "
                f"{recall:.1%} of the exact {k:,} neighbours of sampled users (target: {TARGET_RECALL:.0%})."
            )
            return FitResult(state | {"posting_limit": np.array([posting_limit])}, notes=[note])

        return select_setting(UserKNN, settings, context, "neighbours", (100, 30, 300), fit_search)

    @cached_property
    def train_matrix(self) -> sp.csr_array:
        return unpack_sparse(self.state, STATE_PREFIX, int(self.state["n_items"]))

    @cached_property
    def _search(self) -> UserSearch:
        if "posting_limit" in self.state:
            return InvertedIndexSearch(build_postings(self.train_matrix), int(self.state["posting_limit"]))
        return ExhaustiveSearch(self.train_matrix, self.device)

    def find_neighbours(self, histories: Histories) -> sp.csr_array:
        """S: each history's cosines with its nearest training users, excluding its own user."""
        return self._search.find_neighbours(
            histories.to_matrix(), histories.users, self.settings.neighbours or 1
        )

    def build_scores(self, histories: Histories) -> ScoreMatrix:
        return SparseProductScores(self.find_neighbours(histories), self.train_matrix, self.device)
