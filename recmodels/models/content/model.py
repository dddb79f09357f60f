"""The content model, which scores the log's items from their text."""

from typing import ClassVar

import scipy.sparse as sp
from pydantic import Field

from recmodels.data.histories import Histories
from recmodels.models.content.neighbours import compute_kernel_weights, find_neighbours
from recmodels.options import Options
from recmodels.ranking.item_to_item import ItemToItemModel, pack_sparse
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import ModelSettings, Range


class ContentSettings(ModelSettings):
    search_space: ClassVar = {"neighbours": Range(10, 300), "power": Range(1, 6), "recency": Range(0, 2)}

    neighbours: int = Field(default=50, ge=1)
    """The number of nearest items that are kept per item."""
    power: float = Field(default=2.0, gt=0)
    """The exponent of the cosines. A higher one favours the nearest neighbours."""
    recency: float = Field(default=0.5, ge=0)
    """A history item's weight is proportional to (1 + the number of newer items)^-recency."""

    def get_feature_settings(self) -> dict[str, Options | None]:
        return {"text": None}


class Content(ItemToItemModel[ContentSettings]):
    """scores = X W, where column j of W holds the kernel weights of item j's nearest other items by TF-IDF cosine.

    X has shape (users, items) and the sparse W (items, items). W does not depend on events, so neither does an
    item's chance of a high score. An item without text scores 0.
    """

    Settings = ContentSettings

    @classmethod
    def fit(cls, settings: ContentSettings, context: FitContext) -> FitResult:
        item_count = context.train.item_count
        if "text" not in context.features:
            return FitResult(pack_sparse(sp.csr_array((item_count, item_count))), notes=["No item has text."])
        text = context.features["text"]
        vectors = sp.csr_array((text["data"], text["indices"], text["indptr"]), tuple(text["shape"]))
        cosines = find_neighbours(vectors, vectors, settings.neighbours + 1)
        cosines -= sp.diags_array(cosines.diagonal())
        return FitResult(pack_sparse(compute_kernel_weights(cosines, settings.power, shrinkage=1).T))

    def weight_histories(self, histories: Histories) -> sp.csr_array:
        return histories.to_matrix(histories.compute_recency_weights(self.settings.recency))
