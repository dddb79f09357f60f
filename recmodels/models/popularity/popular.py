"""Non-personalized popularity."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.ranking.embedding import EmbeddingModel, ItemEmbeddings
from recmodels.ranking.model import FitContext, FitResult, S


class Popular(EmbeddingModel[S]):
    """score = `item_scores`, the sum of each item's user weights; shape (items,).

    This is TopPop (Cremonesi et al., RecSys 2010), as a one-dimensional embedding with user vector 1.
    """

    @classmethod
    def fit(cls, settings: S, context: FitContext) -> FitResult:
        weight_sums = np.bincount(context.train.items, context.train.weights, context.train.item_count)
        return FitResult({"item_scores": weight_sums.astype(np.float32)})

    @cached_property
    def item_embeddings(self) -> ItemEmbeddings:
        return ItemEmbeddings(self.state["item_scores"][:, None])

    def embed_users(self, histories: Histories) -> Tensor:
        return torch.ones(len(histories), 1, device=self.device)
