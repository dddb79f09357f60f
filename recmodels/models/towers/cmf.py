"""Collective matrix factorization: two matrices that share the item factors."""

from typing import ClassVar

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor

from recmodels.embeddings.line import build_item_graph, compute_line_loss
from recmodels.models.towers.factorization import L2_CANDIDATES, FactorizationNetwork, FactorizationSettings
from recmodels.models.towers.factors import FactorModel
from recmodels.numerics.sparse import SparseMatrix
from recmodels.options import Options
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import Range
from recmodels.training.batch import Batch
from recmodels.training.trainer import train_with_selection

NEGATIVE_COLUMN_COUNT = 64


class CMFSettings(FactorizationSettings):
    search_space: ClassVar = {**FactorizationSettings.search_space, "side_weight": Range(0.03, 3)}

    side_weight: float = Field(default=0.3, ge=0)
    """The weight of the side matrix's logistic loss."""

    def get_feature_settings(self) -> dict[str, Options | None]:
        return {"edges": None, "categories": None}


def build_side_matrix(context: FitContext) -> sp.csr_array:
    """The (items, categories) indicator matrix if there is a catalogue, otherwise the item graph."""
    if "categories" not in context.features:
        return build_item_graph(context.features["edges"], context.train.item_count)
    category = context.features["categories"]["item_category"]
    items = np.flatnonzero(category >= 0)
    shape = context.train.item_count, max(category.max() + 1, 1)
    return sp.csr_array((np.ones(len(items), np.float32), (items, category[items])), shape)


class CMFNetwork(FactorizationNetwork[CMFSettings]):
    def initialize_parameters(self) -> None:
        super().initialize_parameters()
        side = build_side_matrix(self.context)
        self.side_matrix = SparseMatrix.from_scipy(side, self.context.device)
        self.degrees = self.to_device(side.sum(1))
        self.parameters["columns"] = self.create_parameter(
            side.shape[1], self.settings.dimensions, scale=0.02
        )

    def compute_loss(self, batch: Batch) -> Tensor:
        if not len(self.side_matrix.values):
            return super().compute_loss(batch)
        items, columns = self.parameters["items"], self.parameters["columns"]
        negatives = torch.randint(
            len(columns), (NEGATIVE_COLUMN_COUNT,), generator=self.generator, device=items.device
        )
        side_loss = compute_line_loss(
            self.side_matrix, self.degrees, items, columns, negatives, negative_weight=1
        )
        return super().compute_loss(batch) + self.settings.side_weight * side_loss


class CMF(FactorModel[CMFSettings]):
    """scores = U V', where V is also trained so that sigmoid(V C') fits a side matrix (Singh and Gordon, KDD 2008).

    U has shape (users, dimensions), V (items, dimensions) and C (side matrix columns, dimensions).
    """

    Settings = CMFSettings

    @classmethod
    def fit(cls, settings: CMFSettings, context: FitContext) -> FitResult:
        return train_with_selection(cls, CMFNetwork, settings, context, "l2", L2_CANDIDATES)
