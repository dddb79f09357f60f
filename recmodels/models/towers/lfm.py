"""The latent factor model, trained with a ranking loss."""

import numpy as np
from torch import Tensor

from recmodels.models.towers.factorization import L2_CANDIDATES, FactorizationNetwork, FactorizationSettings
from recmodels.models.towers.factors import FactorModel
from recmodels.ranking.model import FitContext, FitResult
from recmodels.training.batch import Batch
from recmodels.training.subgraph import select_items, select_users
from recmodels.training.trainer import MAX_SELECTION_PAIRS, train_with_selection


class LFMSettings(FactorizationSettings):
    pass


class LFMNetwork(FactorizationNetwork[LFMSettings]):
    supports_subgraphs = True

    def initialize_parameters(self) -> None:
        super().initialize_parameters()
        self.parameters["items"] = self.apply_warm_start("item_vectors", self.parameters["items"])
        if warm_state := self.context.warm_state:
            # A stored user vector is a residual plus the fold-in of the history, which also initializes new users.
            known_state = {name: np.nan_to_num(warm_state[name]) for name in ("user_own", "item_context")}
            users = LFM(self.settings, known_state, self.context.device).embed_users(self.context.train)
            if users.shape == self.parameters["users"].shape:
                self.parameters["users"] = users

    def compute_loss(self, batch: Batch) -> Tensor:
        users = select_users(self.parameters["users"], batch.subgraph)
        items = select_items(self.parameters["items"], batch.subgraph)
        return self.compute_regularized_loss(batch, users, items, users, items)


class LFM(FactorModel[LFMSettings]):
    """scores = U V' (Koren et al. 2009), for U of shape (users, dimensions) and V (items, dimensions)."""

    Settings = LFMSettings
    supports_warm_start = True

    @classmethod
    def fit(cls, settings: LFMSettings, context: FitContext) -> FitResult:
        # A small log usually selects a strong penalty, and a budget may allow only the first values.
        is_small = len(context.train.items) <= MAX_SELECTION_PAIRS
        return train_with_selection(
            cls, LFMNetwork, settings, context, "l2", sorted(L2_CANDIDATES, reverse=is_small)
        )
