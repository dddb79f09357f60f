"""PureSVD: a projection of each history onto the leading right singular vectors."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.embeddings.svd import compute_right_singular_vectors
from recmodels.numerics.sparse import SparseMatrix
from recmodels.ranking.embedding import EmbeddingModel
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import ModelSettings, Range
from recmodels.training.selection import select_setting

RANKS = (32, 4, 8, 12, 16, 24, 48, 64, 128)


class SVDSettings(ModelSettings):
    search_space: ClassVar = {"rank": Range(4, 256)}

    rank: int | None = Field(default=None, ge=1)
    """By default it is selected on validation."""


class SVD(EmbeddingModel[SVDSettings]):
    """scores = X V V', for X of shape (users, items) and V (items, rank) (Cremonesi et al., RecSys 2010)."""

    Settings = SVDSettings

    @classmethod
    def fit(cls, settings: SVDSettings, context: FitContext) -> FitResult:
        max_rank = settings.rank or max(RANKS)
        basis, _ = compute_right_singular_vectors(context.train.to_matrix(), max_rank, context.seed)

        def truncate_basis(rank: int) -> FitResult:
            return FitResult({"item_vectors": basis[:, :rank].copy()})

        return select_setting(cls, settings, context, "rank", RANKS, truncate_basis)

    def embed_users(self, histories: Histories) -> Tensor:
        return SparseMatrix.from_scipy(histories.to_matrix(), self.device).multiply(
            self.state["item_vectors"]
        )
