"""NGCF: neural graph collaborative filtering."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import leaky_relu, normalize

from recmodels.models.towers.factorization import FactorizationNetwork, FactorizationSettings
from recmodels.models.towers.factors import FactorModel
from recmodels.numerics.graph import build_adjacency
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import Range
from recmodels.training.trainer import train_network


class NGCFSettings(FactorizationSettings):
    search_space: ClassVar = {
        **FactorizationSettings.search_space,
        "layers": (1, 2, 3),
        "dropout": Range(0, 0.5),
    }

    rate: float = Field(default=0.01, gt=0)
    """Adam's learning rate."""
    dimensions: int = Field(default=64, ge=1)
    """The length of each vector."""
    l2: float = Field(default=0.1, ge=0)
    """The L2 penalty on the vectors of each batch."""
    layers: int = Field(default=3, ge=1)
    """The number of layers."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """The dropout probability of each layer's output."""


class NGCFNetwork(FactorizationNetwork[NGCFSettings]):
    def initialize_parameters(self) -> None:
        super().initialize_parameters()
        self.graph = build_adjacency(self.context.train, self.context.device, self.dtype)
        dimensions = self.settings.dimensions
        self.parameters["weights"] = self.create_parameter(
            self.settings.layers, 2, dimensions, dimensions, scale=dimensions**-0.5
        )

    def compute_embeddings(self) -> tuple[Tensor, Tensor]:
        layer = torch.cat(super().compute_embeddings())
        layers = [layer]
        for sum_weights, product_weights in self.parameters["weights"]:
            messages = self.graph @ layer
            layer = leaky_relu((messages + layer) @ sum_weights + (messages * layer) @ product_weights, 0.2)
            if torch.is_grad_enabled():
                layer = layer * self.sample_dropout_mask(layer.shape, self.settings.dropout)
            layers.append(normalize(layer))
        embeddings, user_count = torch.cat(layers, 1), len(self.context.train)
        return embeddings[:user_count], embeddings[user_count:]


class NGCF(FactorModel[NGCFSettings]):
    """E_(l+1) = LeakyReLU((A E_l + E_l) W1_l + (A E_l * E_l) W2_l) (Wang et al., SIGIR 2019).

    A is the normalized adjacency matrix, E_l has shape (users + items, dimensions), and each W is square.
    A score is the inner product of the concatenated layers, of which all but E_0 are L2-normalized.
    """

    Settings = NGCFSettings

    @classmethod
    def fit(cls, settings: NGCFSettings, context: FitContext) -> FitResult:
        return train_network(cls, NGCFNetwork(settings, context))
