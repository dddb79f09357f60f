"""UltraGCN: a constraint loss that approximates infinitely many graph convolutions."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from recmodels.data.histories import Histories
from recmodels.models.towers.factorization import FactorizationNetwork, FactorizationSettings
from recmodels.models.towers.factors import FactorModel
from recmodels.numerics.graph import compute_degrees
from recmodels.numerics.neighbours import iterate_gram_blocks
from recmodels.numerics.top_k import select_top_k
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import Range
from recmodels.training.batch import Batch
from recmodels.training.block_sampler import BlockBatch
from recmodels.training.trainer import train_with_selection


class UltraGCNSettings(FactorizationSettings):
    search_space: ClassVar = {
        **FactorizationSettings.search_space,
        "constant": Range(0.01, 10),
        "negative_weight": Range(1, 500),
        "neighbour_weight": Range(0.01, 30),
    }
    paper_preset: ClassVar = {}

    loss: Literal["softmax"] = "softmax"
    """The UltraGCN loss requires the user blocks of the `softmax` sampler."""
    rate: float = Field(default=0.035, gt=0)
    """Adam's learning rate."""
    constant: float = Field(default=1.0, ge=0)
    """The constant term of a pair's weight in the loss."""
    negative_weight: float = Field(default=60, gt=0)
    """The weight of the negatives' mean loss, relative to a positive's loss."""
    neighbours: int = Field(default=10, ge=1)
    """The number of nearest items that are kept per item."""
    neighbour_weight: float = Field(default=0.6, ge=0)
    """The weight of the item neighbours' term in the loss."""


def find_item_neighbours(histories: Histories, k: int) -> tuple[Tensor, Tensor]:
    """Each item's `k` other items with the highest omega, and their omegas; both have shape (items, k)."""
    matrix = histories.to_matrix()
    row_sums = torch.from_numpy(np.maximum(matrix.T @ matrix.sum(1), 1e-9))
    results = []
    for start, block in iterate_gram_blocks(matrix.T):
        block_sums = row_sums[start : start + len(block)]
        scale = block_sums.sqrt() / (block_sums - block.diagonal(start)).clamp(min=1e-9)
        block.diagonal(start).zero_()
        results.append(select_top_k(block * scale[:, None] / row_sums.sqrt(), min(k, histories.item_count)))
    items, omegas = zip(*results, strict=True)
    return torch.cat(items).int(), torch.cat(omegas)


class UltraGCNNetwork(FactorizationNetwork[UltraGCNSettings]):
    def initialize_parameters(self) -> None:
        super().initialize_parameters()
        user_degrees, item_degrees = compute_degrees(self.context.train)
        self.user_beta = self.to_device((user_degrees + 1) ** 0.5 / user_degrees)
        self.item_beta = self.to_device((item_degrees + 1) ** -0.5)
        neighbours, omegas = find_item_neighbours(self.context.train, self.settings.neighbours)
        self.neighbours, self.omegas = neighbours.to(self.context.device), omegas.to(self.context.device)

    def compute_loss(self, batch: Batch) -> Tensor:
        assert isinstance(batch, BlockBatch)
        settings = self.settings
        all_users, items = self.compute_embeddings()
        users = all_users[batch.users]
        weights = settings.constant + self.user_beta[batch.users][batch.rows] * self.item_beta[batch.items]
        positive_losses = weights * softplus(-batch.positives.sample_products(users, items))
        negative_losses = self._compute_negative_losses(batch, users, items)
        neighbour_losses = self._compute_neighbour_losses(batch, users, items)
        losses = positive_losses + settings.negative_weight * negative_losses[batch.rows]
        losses = losses + settings.neighbour_weight * neighbour_losses
        mean_loss = batch.average_losses(losses) / batch.average_losses(weights)
        return mean_loss + (settings.l2 or 0) * batch.compute_l2_penalty(all_users, items)

    def _compute_negative_losses(self, batch: BlockBatch, users: Tensor, items: Tensor) -> Tensor:
        """Each row's mean logistic loss over its negatives, weighted by constant + beta; shape (rows,)."""
        grouped_users, grouped_items = batch.group_vectors(users, items)
        item_beta = self.item_beta[batch.negatives]
        item_weights = torch.stack([torch.ones_like(item_beta), item_beta], 2)
        sums = (softplus(grouped_users @ grouped_items.mT) @ item_weights).flatten(0, 1)[: len(users)]
        return (
            self.settings.constant * sums[:, 0] + self.user_beta[batch.users] * sums[:, 1]
        ) / item_beta.shape[1]

    def _compute_neighbour_losses(self, batch: BlockBatch, users: Tensor, items: Tensor) -> Tensor:
        """Each positive's loss summed over its item's neighbours, estimated from one sample; shape (positives,)."""
        neighbour_count = self.neighbours.shape[1]
        ranks = torch.randint(
            neighbour_count, batch.items.shape, generator=self.generator, device=items.device
        )
        pattern = replace(batch.positives.pattern, columns=self.neighbours[batch.items, ranks])
        scores = replace(batch.positives, pattern=pattern).sample_products(users, items)
        return neighbour_count * self.omegas[batch.items, ranks] * softplus(-scores)


class UltraGCN(FactorModel[UltraGCNSettings]):
    """scores = U V', for U of shape (users, dimensions) and V (items, dimensions) (Mao et al., CIKM 2021).

    A pair's logistic loss has weight constant + beta, with beta = sqrt(d_u + 1) / d_u / sqrt(d_i + 1) for
    degrees d. Each neighbour j of a user's item i adds a positive of weight
    omega = G_ij / (g_i - G_ii) * sqrt(g_i / g_j), where G = R'R and g has the row sums of G.
    """

    Settings = UltraGCNSettings

    @classmethod
    def fit(cls, settings: UltraGCNSettings, context: FitContext) -> FitResult:
        return train_with_selection(cls, UltraGCNNetwork, settings, context, "l2", (0.1, 0.21))
