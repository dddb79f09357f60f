"""Item-based nearest neighbours."""

from typing import ClassVar

import scipy.sparse as sp
from pydantic import Field

from recmodels.numerics.graph import compute_degrees
from recmodels.numerics.neighbours import find_cosine_neighbours
from recmodels.ranking.item_to_item import ItemToItemModel, pack_sparse
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import ModelSettings, Range


class ItemKNNSettings(ModelSettings):
    search_space: ClassVar = {"neighbours": Range(10, 1000), "damping": Range(0, 1)}

    neighbours: int = Field(default=100, ge=1)
    """The number of nearest items that are kept per item."""
    damping: float = Field(default=0.0, ge=0)
    """A user's weight in the cosines is proportional to (history length)^-damping."""


class ItemKNN(ItemToItemModel[ItemKNNSettings]):
    """scores = X W, where row i of W holds item i's top cosines (Deshpande and Karypis, TOIS 2004).

    X has shape (users, items) and the sparse W (items, items).
    """

    Settings = ItemKNNSettings

    @classmethod
    def fit(cls, settings: ItemKNNSettings, context: FitContext) -> FitResult:
        matrix = context.train.to_matrix()
        if settings.damping:
            matrix = sp.diags_array(compute_degrees(context.train)[0] ** (-settings.damping / 2)) @ matrix
        return FitResult(pack_sparse(find_cosine_neighbours(matrix.T, settings.neighbours)))
