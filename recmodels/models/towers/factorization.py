"""The settings and the network that LFM, CMF, NGCF and UltraGCN share: one trained vector per user and item."""

from typing import ClassVar, TypeVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from recmodels.models.towers.factors import fit_fold_in
from recmodels.ranking.settings import Range
from recmodels.training.batch import Batch
from recmodels.training.network import Network
from recmodels.training.settings import BPR_PRESET, TrainingSettings

L2_CANDIDATES = (0.1, 0.2, 0.3)


class FactorizationSettings(TrainingSettings):
    search_space: ClassVar = {
        "dimensions": (32, 64, 128, 256),
        "rate": Range(0.005, 0.1),
        "l2": Range(0.003, 0.5),
    }
    paper_preset: ClassVar = BPR_PRESET | {"rate": 1e-3, "l2": 1e-4}

    dimensions: int = Field(default=128, ge=1)
    """The length of each vector."""
    l2: float | None = Field(default=None, ge=0)
    """The L2 penalty. By default it is selected on validation if the log is small."""


F = TypeVar("F", bound=FactorizationSettings)


class FactorizationNetwork(Network[F]):
    def initialize_parameters(self) -> None:
        for name, count in (("users", len(self.context.train)), ("items", self.context.train.item_count)):
            self.parameters[name] = self.create_parameter(count, self.settings.dimensions, scale=0.02)

    def compute_embeddings(self) -> tuple[Tensor, Tensor]:
        """The scoring vectors of all users and of all items."""
        return self.parameters["users"], self.parameters["items"]

    def compute_loss(self, batch: Batch) -> Tensor:
        users, items = self.compute_embeddings()
        return self.compute_regularized_loss(
            batch, users, items, self.parameters["users"], self.parameters["items"]
        )

    def compute_regularized_loss(
        self, batch: Batch, users: Tensor, items: Tensor, penalized_users: Tensor, penalized_items: Tensor
    ) -> Tensor:
        positive_scores, negative_scores = batch.compute_scores(users.index_select(0, batch.users), items)
        penalty = batch.compute_l2_penalty(penalized_users, penalized_items)
        ranking_loss = batch.average_losses(softplus(negative_scores - positive_scores))
        return ranking_loss + (self.settings.l2 or 0) * penalty

    def build_state(self) -> dict[str, Tensor]:
        users, items = self.compute_embeddings()
        return {"user_own": users, "item_context": torch.zeros_like(items), "item_vectors": items}

    def build_final_state(self) -> dict[str, Tensor]:
        return fit_fold_in(self.build_state(), self.context.train)
