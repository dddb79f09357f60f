"""The graph propagation tower that LightGCN and BiInfGCN share: its settings, network and scoring base class."""

from typing import ClassVar, Literal, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import normalize, pad, softplus

from recmodels.data.histories import Histories
from recmodels.embeddings.svd import compute_right_singular_vectors
from recmodels.models.towers.factors import FactorModel, fit_fold_in
from recmodels.numerics.dense import rescale_rows
from recmodels.numerics.graph import (
    build_adjacency,
    compute_degrees,
    join_bipartite,
    normalize_by_degree,
    propagate_embeddings,
)
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import Range
from recmodels.training.batch import Batch
from recmodels.training.block_sampler import BlockBatch
from recmodels.training.network import Network
from recmodels.training.settings import BPR_PRESET, TrainingSettings
from recmodels.training.subgraph import select_items, select_rows
from recmodels.training.trainer import train_with_selection

DOT_MARGIN = 1.0
"""The standard errors by which `dot` must exceed `cosine`, because its NDCG is sensitive to the epoch count."""
REFERENCE_ITEM_COUNTS = (4000, 40_000)
DEFAULTS_BY_ITEM_COUNT = {"temperature": (0.2, 0.1), "popularity": (0.2, 0.1), "own_weight": (0.5, 0.03)}
"""The defaults at `REFERENCE_ITEM_COUNTS`, interpolated in the logarithm of the item count."""


class PropagationSettings(TrainingSettings):
    search_space: ClassVar = {
        "dimensions": (64, 128, 256),
        "layers": (2, 3, 4),
        "rate": Range(0.005, 0.1),
        "l2": Range(0.003, 0.2),
        "temperature": Range(0.07, 0.4),
        "popularity": Range(0, 0.35),
        "own_weight": Range(0, 0.8),
    }
    paper_preset: ClassVar = BPR_PRESET | {
        "dimensions": 64,
        "rate": 1e-3,
        "l2": 1e-4,
        "similarity": "dot",
        "spread": 0.1,
    }

    dimensions: int = Field(default=128, ge=1)
    """The length of each vector."""
    rate: float = Field(default=0.03, gt=0)
    """Adam's learning rate."""
    layers: int = Field(default=3, ge=0)
    """The number of layers."""
    layer_weights: tuple[float, ...] | None = None
    """The weights of layers 0 to `layers`. The default is uniform with `dot`, and uses `own_weight` with `cosine`."""
    similarity: Literal["cosine", "dot"] | None = None
    """By default it is selected on validation if the log is small, and is `cosine` otherwise."""
    l2: float = Field(default=0.06, ge=0)
    """With `dot`: the L2 penalty on the batch's layer-0 vectors."""
    temperature: float | None = Field(default=None, gt=0)
    """With `cosine`: the divisor of the scores. The default depends on the item count."""
    popularity: float | None = Field(default=None, ge=0)
    """With `cosine`: an item vector's norm is proportional to degree^popularity.
    The default depends on the item count."""
    own_weight: float | None = Field(default=None, ge=0, lt=1)
    """With `cosine`: the weight of layer 0. The other layers have equal weights.
    The default depends on the item count."""
    spread: float = Field(default=0.03, gt=0)
    """The standard deviation of the initial vectors."""
    initialization: Literal["random", "svd"] = "random"
    """`svd` starts from the normalized graph's leading singular vectors, which converges in fewer epochs."""

    @model_validator(mode="after")
    def _validate_layer_weights(self) -> Self:
        if self.layer_weights is not None and len(self.layer_weights) != self.layers + 1:
            raise ValueError(
                f"layer_weights needs {self.layers + 1} values (layers + 1), got {len(self.layer_weights)}"
            )
        return self

    @property
    def is_cosine(self) -> bool:
        return self.similarity == "cosine"

    def resolve_setting(self, name: str, item_count: int) -> float:
        """The setting `name` or, if it is None, its default for `item_count` items."""
        if getattr(self, name) is not None:
            return getattr(self, name)
        return float(
            np.interp(np.log(item_count), np.log(REFERENCE_ITEM_COUNTS), DEFAULTS_BY_ITEM_COUNT[name])
        )

    def resolve_layer_weights(self, item_count: int) -> tuple[float, ...]:
        """`layer_weights` or, if it is None, the default weights of layers 0 to `layers`."""
        if self.layer_weights:
            return self.layer_weights
        if self.is_cosine and self.layers:
            first_weight = self.resolve_setting("own_weight", item_count)
            return (first_weight, *[(1 - first_weight) / self.layers] * self.layers)
        return (1 / (self.layers + 1),) * (self.layers + 1)


P = TypeVar("P", bound=PropagationSettings)


class LeftTower(Network[P]):
    """The LightGCN network, which is the left tower of BiInfGCN."""

    supports_subgraphs = True

    def initialize_parameters(self) -> None:
        settings, train = self.settings, self.context.train
        self.node_counts = [len(train), train.item_count]
        self.layer_weights = settings.resolve_layer_weights(train.item_count)
        self.graph = build_adjacency(train, self.context.device, self.dtype)
        self.stale_layers: list[Tensor] = []
        item_degrees = compute_degrees(train)[1][:, None]
        norms = item_degrees ** settings.resolve_setting("popularity", train.item_count)
        temperature = settings.resolve_setting("temperature", train.item_count)
        self.item_norms = self.to_device(norms / norms[train.items].mean() / temperature)
        self.item_scale = self.to_device(item_degrees**-0.5)
        users = self.create_parameter(len(train), settings.dimensions, scale=settings.spread)
        items = self.create_parameter(train.item_count, settings.dimensions, scale=settings.spread)
        if settings.initialization == "svd" and not self.context.warm_state:
            users, items = self._add_singular_vectors(users, items)
        users = self.apply_warm_start("user_left", users)
        items = self.apply_warm_start("item_left", items)
        self.parameters["left"] = torch.cat([users, items])

    def _add_singular_vectors(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Add each node's singular vector coordinates, at unit norm, to its random vector."""
        context, dimensions = self.context, self.settings.dimensions
        matrix = normalize_by_degree(context.train)
        right, values = compute_right_singular_vectors(matrix, dimensions, context.seed, passes=3)
        left = matrix @ right / values.clip(min=1e-3)
        padding = 0, dimensions - len(values)  # a small graph has fewer singular vectors
        return (
            users + pad(normalize(self.to_device(left)), padding),
            items + pad(normalize(self.to_device(right)), padding),
        )

    def start_epoch(self) -> None:
        if self.uses_subgraphs:
            self.stale_layers.clear()
            first_layer = self.parameters["left"].detach().clone()
            self.stale_layers += [
                first_layer,
                propagate_embeddings(self.graph, first_layer, self.layer_weights),
            ]

    def compute_left_tower(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | float]:
        """The propagated vectors of the users of `batch` and of all its items, and the L2 penalty."""
        if batch.subgraph:
            node_counts = [len(batch.subgraph.users), len(batch.subgraph.items)]
            first_layer, embeddings = self._propagate_in_subgraph(batch)
        else:
            node_counts, first_layer = self.node_counts, self.parameters["left"]
            embeddings = propagate_embeddings(self.graph, first_layer, self.layer_weights)
        users, items = embeddings.split(node_counts)
        users = users.index_select(0, batch.users)
        if self.settings.is_cosine:
            item_norms = select_items(self.item_norms, batch.subgraph)
            return rescale_rows(users, 1.0), rescale_rows(items, item_norms), 0.0
        return users, items, self.settings.l2 * batch.compute_l2_penalty(*first_layer.split(node_counts))

    def _propagate_in_subgraph(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The layer-0 and the propagated vectors of the nodes of `batch.subgraph`, users first.

        Propagation is linear, so the result is the full propagation at the start of the epoch plus that of the
        changes since. Only the second term is limited to the batch's edges (after Chen et al., ICML 2018).
        """
        assert isinstance(batch, BlockBatch) and batch.subgraph
        nodes = torch.cat([batch.subgraph.users, batch.subgraph.items + self.node_counts[0]])
        first_layer = select_rows(self.parameters["left"], nodes)
        stale_first_layer, stale_embeddings = (table.index_select(0, nodes) for table in self.stale_layers)
        # The adjacency matrix starts with the users' rows, whose entries are those of the histories.
        graph = join_bipartite(
            batch.positives.replace_values(self.graph.values.index_select(0, batch.entries))
        )
        changes = propagate_embeddings(graph, first_layer - stale_first_layer, self.layer_weights)
        return first_layer, stale_embeddings.add_(changes)

    def compute_loss(self, batch: Batch) -> Tensor:
        users, items, penalty = self.compute_left_tower(batch)
        positive_scores, negative_scores = batch.compute_scores(users, items)
        return batch.average_losses(softplus(negative_scores - positive_scores)) + penalty

    def build_state(self) -> dict[str, Tensor]:
        """A user's layer l + 1 pools layer l of their items, so `item_context` folds in all layers but layer 0."""
        first_layer, user_count, weights = self.parameters["left"], self.node_counts[0], self.layer_weights
        self.stale_layers.clear()  # the next epoch recomputes them
        context = propagate_embeddings(self.graph, first_layer, weights[1:] or (0.0,))
        items = weights[0] * first_layer[user_count:] + self.graph.multiply(context)[user_count:]
        item_context = context[user_count:]
        return {
            "user_left": first_layer[:user_count],
            "item_left": first_layer[user_count:],
            "user_own": weights[0] * first_layer[:user_count],
            "item_context": item_context * self.item_scale,
            "item_vectors": rescale_rows(items, self.item_norms) if self.settings.is_cosine else items,
        }

    def build_final_state(self) -> dict[str, Tensor]:
        """The state with the regression of layer 0 on the histories added to `item_context`, for unknown users."""
        state = self.build_state()
        fold_in_state = fit_fold_in(state, self.context.train)
        return fold_in_state | {"item_context": fold_in_state["item_context"] + state["item_context"]}


class PropagationModel(FactorModel[P]):
    """The base class of models trained with a `LeftTower`."""

    supports_warm_start = True

    @classmethod
    def fit_network(cls, network: type[LeftTower[P]], settings: P, context: FitContext) -> FitResult:
        """Train `network`, and select `similarity` if it is None."""
        similarities = ["cosine", "dot"]
        return train_with_selection(cls, network, settings, context, "similarity", similarities, DOT_MARGIN)

    def embed_users(self, histories: Histories) -> Tensor:
        users = super().embed_users(histories)
        return normalize(users) if self.settings.is_cosine else users
