"""A closed-form graph filter: a sparse item-to-item term plus a low-rank embedding term."""

from functools import cached_property
from typing import ClassVar

from pydantic import Field

from recmodels.data.histories import Histories
from recmodels.embeddings.svd import compute_right_singular_vectors
from recmodels.numerics.graph import compute_degrees, normalize_by_degree
from recmodels.numerics.neighbours import find_nearest_rows
from recmodels.numerics.sparse import SparseMatrix
from recmodels.ranking.embedding import EmbeddingScores, ItemEmbeddings
from recmodels.ranking.item_to_item import ItemToItemModel, SparseProductScores, pack_sparse
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.scores import ScoreMatrix, StandardizedScores, SummedScores
from recmodels.ranking.settings import ModelSettings, Range
from recmodels.training.selection import select_setting


class GraphFilterSettings(ModelSettings):
    search_space: ClassVar = {
        "neighbours": Range(20, 1000),
        "rank": (32, 64, 128, 256, 512),
        "low_pass": Range(0.02, 5),
        "user_power": Range(0.2, 0.8),
        "item_power": Range(0.2, 0.6),
        "sharpness": Range(0, 4),
    }

    neighbours: int = Field(default=300, ge=1)
    """The number of entries kept in each row of R'R."""
    rank: int = Field(default=128, ge=1)
    """The number of singular vectors in the low-pass filter."""
    low_pass: float | None = Field(default=None, ge=0)
    """The weight of the low-pass term. By default it is selected on validation."""
    sharpness: float = Field(default=1.0, ge=0)
    """g(s) = (s / max s)^sharpness. 0 gives GF-CF's ideal low-pass filter."""
    user_power: float = Field(default=0.5, ge=0, le=1)
    """The exponent of a user's degree in the normalization."""
    item_power: float = Field(default=0.5, ge=0, le=1)
    """R divides each entry by (user degree)^user_power * (item degree)^item_power."""


class GraphFilter(ItemToItemModel[GraphFilterSettings]):
    """scores = X (R'R + low_pass * D^-1/2 V g(s) V' D^1/2).

    X and its degree-normalized form R have shape (users, items); V, (items, rank), and s are R's leading singular
    vectors and values. After GF-CF (Shen et al., CIKM 2021) and Turbo-CF (Park et al., SIGIR 2024).
    """

    Settings = GraphFilterSettings

    @classmethod
    def fit(cls, settings: GraphFilterSettings, context: FitContext) -> FitResult:
        matrix = normalize_by_degree(context.train, settings.user_power, settings.item_power)
        basis, singular_values = compute_right_singular_vectors(matrix, settings.rank, context.seed, passes=4)
        item_scales = compute_degrees(context.train)[1][:, None] ** settings.item_power
        gains = (singular_values / singular_values[0]) ** settings.sharpness
        state = pack_sparse(find_nearest_rows(matrix.T / singular_values[0], settings.neighbours))
        state |= {"item_context": basis / item_scales * gains, "item_vectors": basis * item_scales}
        weights = (0.3, 0.0, 0.1, 1.0, 3.0)
        return select_setting(cls, settings, context, "low_pass", weights, lambda _: FitResult(state))

    @cached_property
    def item_embeddings(self) -> ItemEmbeddings:
        return ItemEmbeddings(self.state["item_vectors"])

    def build_scores(self, histories: Histories) -> ScoreMatrix:
        matrix = SparseMatrix.from_scipy(histories.to_matrix(), self.device)
        user_vectors = matrix.multiply(self.state["item_context"]) * (self.settings.low_pass or 0)
        return _FilterScores(
            EmbeddingScores(user_vectors, self.item_embeddings), super().build_scores(histories)
        )


class _FilterScores(SummedScores):
    def standardize(self) -> ScoreMatrix:
        """var(a + b) = var(a) + var(b) + 2 cov(a, b), where only the nonzero entries of b enter the product a b."""
        if not (isinstance(self.first, EmbeddingScores) and isinstance(self.second, SparseProductScores)):
            return super().standardize()
        low_pass, sparse = self.first.standardize(), self.second.standardize()
        item_vectors = self.first.items.vectors
        item_sums = SparseMatrix.from_scipy(self.second.product, self.second.device).multiply(item_vectors)
        mean_products = (item_sums * self.first.user_vectors).sum(1, keepdim=True) / len(item_vectors)
        covariances = mean_products - low_pass.means * sparse.means
        variances = low_pass.variances + sparse.variances + 2 * covariances
        return StandardizedScores(self, low_pass.means + sparse.means, variances)
