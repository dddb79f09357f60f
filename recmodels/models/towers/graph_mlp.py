"""Graph + MLP: a multilayer perceptron on SVD and graph kernel features."""

from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from recmodels.data.histories import UNKNOWN, Array, Histories
from recmodels.embeddings.settings import SubstructureSettings, SvdSettings
from recmodels.embeddings.svd import build_user_rows
from recmodels.models.item_statistics import compute_rating_scale
from recmodels.models.towers.graph_features import NodeEncoder, NodeFeatures, build_interaction_bitmap
from recmodels.numerics.sparse import SparseMatrix
from recmodels.options import Options
from recmodels.ranking.embedding import EmbeddingScores, ItemEmbeddings
from recmodels.ranking.model import FitContext, FitResult, Model
from recmodels.ranking.reranking import RerankedScores, ResidualScores
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.settings import Range
from recmodels.training.batch import Batch
from recmodels.training.block_sampler import BlockBatch
from recmodels.training.network import Network
from recmodels.training.settings import TrainingSettings
from recmodels.training.subgraph import select_items
from recmodels.training.trainer import train_with_selection

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid}
RATING, PREFERENCE = 0, 1
RATING_WEIGHT = 0.3
MLP_PAIRS = 2**14
"""The (user, item) pairs per MLP forward pass, limited so that the activations stay in the cache."""
Weights = dict[str, Tensor]


class GraphMLPSettings(TrainingSettings):
    search_space: ClassVar = {"rate": Range(0.002, 0.03), "masking": Range(0.1, 0.7), "l2": Range(0.01, 0.2)}
    paper_preset: ClassVar = {
        "svd": {"rank": 15, "values": "ratings", "scaling": 0},
        "substructures": {"kinds": ["graphlets"], "node_vector": "own"},
        **{"objective": "ratings", "votes": False, "candidates": 5000},
        **{"epochs": 1000, "patience": 6, "pair_budget": 1e10},
    }

    svd: SvdSettings = SvdSettings()
    substructures: SubstructureSettings = SubstructureSettings()
    edge_share: int | None = Field(default=None, ge=0)
    """The index in `substructures.edge_shares` that sets the threshold S. By default it is selected on validation."""
    votes: bool = True
    """Whether the MLP's input includes the kernel-weighted fraction of the user's neighbours who have the item."""
    objective: Literal["ranking", "ratings"] = "ranking"
    """With `ratings`, only the rating output is trained, and items are ranked by predicted rating."""
    unrated: Literal["ignored", "zero"] = "ignored"
    """With `ratings`: `zero` also trains on uniformly sampled unseen items, whose target rating is 0."""
    width: int = Field(default=32, ge=1)
    """The width of the first hidden layer. Each later layer has half the previous width."""
    layers: int = Field(default=3, ge=1)
    """The number of layers."""
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
    """The activation function of the MLP's hidden layers."""
    match_dimensions: int = Field(default=64, ge=1)
    """The length of the vectors that select the candidates."""
    l2: float = Field(default=0.08, ge=0)
    """The L2 penalty on the retrieval vectors."""
    masking: float = Field(default=0.3, gt=0, lt=1)
    """The fraction of each history that a step masks in the user's features and uses as targets."""
    samples: int = Field(default=8, ge=1)
    """The number of positives, and of negatives, that the MLP scores per user in a step."""
    candidates: int = Field(default=100, ge=1)
    """The number of retrieved items that the MLP reranks."""
    rate: float = Field(default=0.01, gt=0)
    """Adam's learning rate."""
    loss: Literal["softmax"] = "softmax"
    """The training loss."""
    steps: int = Field(default=4, ge=1)
    """The minimum number of steps per epoch."""
    most_steps: int = Field(default=1024, ge=1)
    """The maximum number of steps per epoch."""
    block_users: int = Field(default=1024, ge=1)
    """The number of users per step, subject to `steps` and `most_steps`."""
    patience: int = Field(default=2, ge=1)
    """Training stops after this many validations without an improvement in NDCG."""
    pair_budget: float = Field(default=5e7, gt=0)
    """Training stops after the epoch in which the count of processed positives reaches this value. The training
    runs that select a setting share it."""

    def get_feature_settings(self) -> dict[str, Options | None]:
        return {"svd": self.svd, "substructures": self.substructures}

    def build_encoder(self, arrays: Weights, side: str) -> NodeEncoder:
        return NodeEncoder(self.substructures, self.edge_share or 0, arrays, side)


def compute_retrieval_vectors(
    settings: GraphMLPSettings, weights: Weights, side: str, nodes: NodeFeatures
) -> Tensor:
    """A linear map of the base features plus a one-hidden-layer network; shape (nodes, match_dimensions)."""
    hidden = ACTIVATIONS[settings.activation](nodes.base_features @ weights[f"hidden.{side}"])
    return nodes.base_features @ weights[f"match.{side}"] + hidden @ weights[f"bend.{side}"]


def apply_mlp(
    settings: GraphMLPSettings, weights: Weights, users: NodeFeatures, item_projections: Tensor, items: Tensor
) -> Tensor:
    """The `RATING` and `PREFERENCE` outputs for each user's `items`; shape (users, items per user, 2).

    The first layer is the sum of a user projection and a row of `item_projections`, each computed once.
    """
    user_projections = users.all_features @ weights["first.user"]
    activation = ACTIVATIONS[settings.activation]
    block_size = max(1, MLP_PAIRS // items.shape[1])
    outputs = []
    for start in range(0, len(items), block_size):
        rows = slice(start, start + block_size)
        layer = item_projections.index_select(0, items[rows].ravel()).view(*items[rows].shape, -1)
        layer = layer + user_projections[rows, None]
        if settings.votes and users.neighbourhoods:
            votes = users.compute_votes(weights["pool_chosen"], rows, items[rows])
            layer = layer + votes[:, :, None].sqrt() * weights["first.votes"]
        for index in range(settings.layers):
            layer = activation(layer) @ weights[f"layer.{index}"] + weights[f"bias.{index}"]
        outputs.append(layer)
    return torch.cat(outputs)


class GraphMLPNetwork(Network[GraphMLPSettings]):
    supports_subgraphs = True

    def initialize_parameters(self) -> None:
        settings, train, features = self.settings, self.context.train, self.context.features
        ratings = train.weights if train.ratings is None or np.isnan(train.ratings).all() else train.ratings
        rating_scale = np.asarray(compute_rating_scale(ratings), np.float32)
        arrays = {**features["svd"], **features["substructures"], "scale": rating_scale}
        self.arrays = {name: self.to_device(array) for name, array in arrays.items()}
        if self.context.warm_state:
            self._align_svd(self.to_device(self.context.warm_state["item_context"]))
        self.user_encoder = settings.build_encoder(self.arrays, "user")
        self.arrays["pool_chosen"] = self.to_device(
            build_interaction_bitmap(train, self.user_encoder.pool.stride)
        )
        self.ratings = self.to_device((ratings - rating_scale[0]) / rating_scale[1]).float()
        self.entry_values = self.to_device(build_user_rows(train, settings.svd).data)
        self.history_lengths = self.to_device(train.lengths)
        item_vectors = self.arrays["item_vectors"]
        indices = torch.arange(len(item_vectors), device=item_vectors.device)
        item_encoder = settings.build_encoder(self.arrays, "item")
        self.items = item_encoder.encode_nodes(item_vectors, indices, self.to_device(train.item_degrees))
        example_user = self.user_encoder.encode_nodes(item_vectors[:1], indices[:1], indices[:1])
        self._create_weights({"user": example_user, "item": self.items})
        for name, initial_values in self.parameters.items():
            self.parameters[name] = self.apply_warm_start(name, initial_values)
        if self.context.warm_state and settings.substructures.kinds:
            # Each Skip-gram run has arbitrary axes, so the weights of the substructure vectors do not carry over.
            for side in settings.substructures.sides:
                self.parameters[f"first.{side}"][-settings.substructures.dimensions :] = 0

    def _align_svd(self, previous_context: Tensor) -> None:
        """Rotate the SVD vectors to the axes that the warm weights expect (orthogonal Procrustes)."""
        if previous_context.shape == self.arrays["item_context"].shape:
            left, _, right = torch.linalg.svd(self.arrays["item_context"].T @ previous_context.nan_to_num())
            for name in ("user_vectors", "item_vectors", "item_context"):
                self.arrays[name] = self.arrays[name] @ (left @ right)

    def _create_weights(self, examples: dict[str, NodeFeatures]) -> None:
        """Create all parameters, with the input widths of each side's entry in `examples`."""
        settings, weights, dimensions = self.settings, self.parameters, self.settings.match_dimensions
        for side, nodes in examples.items():
            base_width, full_width = nodes.base_features.shape[1], nodes.all_features.shape[1]
            weights[f"match.{side}"] = self.create_parameter(base_width, dimensions, scale=0.01)
            weights[f"match.{side}"][:-2].diagonal().add_(1)  # initially the identity on the SVD vector
            weights[f"hidden.{side}"] = self.create_parameter(base_width, 2 * dimensions, scale=0.5)
            weights[f"bend.{side}"] = self.create_parameter(2 * dimensions, dimensions, scale=0.01)
            weights[f"first.{side}"] = self.create_parameter(full_width, settings.width, scale=0.2)
        weights["first.votes"] = self.create_parameter(settings.width, scale=2)
        widths = [*(max(settings.width >> layer, 2) for layer in range(settings.layers)), 2]
        for layer in range(settings.layers):
            scale = (2 / widths[layer]) ** 0.5 if layer + 1 < settings.layers else 0.01
            weights[f"layer.{layer}"] = self.create_parameter(*widths[layer : layer + 2], scale=scale)
            weights[f"bias.{layer}"] = self.create_parameter(widths[layer + 1], scale=0)

    def compute_loss(self, batch: Batch) -> Tensor:
        assert isinstance(batch, BlockBatch)
        settings, weights = self.settings, self.parameters | self.arrays
        subgraph = batch.subgraph
        user_indices = subgraph.users if subgraph else batch.users
        items = self.items.take_rows(subgraph.items) if subgraph else self.items
        if subgraph:
            weights["pool_chosen"] = weights["pool_chosen"][subgraph.items]
        dropout_mask = self.sample_dropout_mask(batch.entries.shape, settings.masking)
        is_target = dropout_mask == 0
        masked_histories = batch.positives.replace_values(self.entry_values[batch.entries] * dropout_mask)
        svd_vectors = masked_histories.multiply(select_items(weights["item_context"], subgraph)).float()
        # Neighbours are recomputed, because those of the unmasked history would leak the targets.
        users = self.user_encoder.encode_nodes(svd_vectors, user_indices, self.history_lengths[user_indices])
        autocast = torch.autocast("cpu", enabled=self.dtype == torch.bfloat16)
        with autocast:
            item_projections = items.all_features @ weights["first.item"]

        positives, row_weights = batch.sample_positives(is_target, settings.samples, self.generator)
        positive_outputs = apply_mlp(
            settings, weights, users, item_projections, batch.items[positives].long()
        )
        ratings = self.ratings[batch.entries[positives]]
        squared_errors = (positive_outputs[:, :, RATING] - ratings.nan_to_num()).square() * ~ratings.isnan()
        rating_loss = squared_errors.mean(1) @ row_weights
        if settings.objective == "ratings":
            if settings.unrated == "ignored":
                return rating_loss
            # The softmax of constant scores is uniform.
            user_zeros, item_zeros = svd_vectors[:, :1] * 0, item_projections[:, :1] * 0
            unrated_items = batch.sample_hard_negatives(
                user_zeros, item_zeros, settings.samples, self.generator
            )
            outputs = apply_mlp(settings, weights, users, item_projections, unrated_items)
            mean, deviation = weights["scale"]
            return rating_loss + (outputs[:, :, RATING] + mean / deviation).square().mean(1) @ row_weights

        with autocast:
            item_vectors = compute_retrieval_vectors(settings, weights, "item", items)
        user_vectors = compute_retrieval_vectors(settings, weights, "user", users)
        item_vectors = item_vectors.float()
        positive_scores, negative_scores = batch.compute_scores(user_vectors, item_vectors)
        retrieval_losses = softplus(negative_scores - positive_scores) * is_target
        retrieval_loss = batch.average_losses(retrieval_losses) / settings.masking
        penalty = batch.compute_l2_penalty(None, item_vectors) + user_vectors.square().sum(1).mean() / 2

        # With negatives sampled from the retrieval softmax, the MLP learns the residual of the retrieval score.
        negatives = batch.sample_hard_negatives(user_vectors, item_vectors, settings.samples, self.generator)
        negative_outputs = apply_mlp(settings, weights, users, item_projections, negatives)
        differences = negative_outputs[:, None, :, PREFERENCE] - positive_outputs[:, :, None, PREFERENCE]
        reranking_loss = softplus(differences).mean((1, 2)) @ row_weights
        return retrieval_loss + settings.l2 * penalty + reranking_loss + RATING_WEIGHT * rating_loss

    def build_state(self) -> dict[str, Tensor]:
        state = self.parameters | self.arrays
        state["item_part"] = self.items.all_features @ self.parameters["first.item"]
        if self.settings.objective == "ranking":
            state["item_vectors"] = compute_retrieval_vectors(self.settings, state, "item", self.items)
        return state


class GraphMLP(Model[GraphMLPSettings]):
    """score(u, i) = f(x_u) . g(x_i) + MLP(x_u, x_i), where the inner product retrieves and the MLP reranks.

    x is a node's `NodeFeatures`, and f and g have shape (match_dimensions,). With `objective = "ratings"`, the SVD
    retrieves and the score is the MLP's predicted rating, which is the output in Lu et al., Mathematical
    Problems in Engineering 2018.
    """

    Settings = GraphMLPSettings
    supports_warm_start = True

    @classmethod
    def fit(cls, settings: GraphMLPSettings, context: FitContext) -> FitResult:
        graph = settings.substructures
        threshold_indices = range(len(graph.edge_shares) if graph.sides else 1)
        result = train_with_selection(
            cls, GraphMLPNetwork, settings, context, "edge_share", threshold_indices
        )
        if "user" in graph.sides and len(context.train) > graph.pool:
            result.notes.append(f"The graph holds at most {graph.pool:,} of {len(context.train):,} users.")
        return result

    @cached_property
    def _user_encoder(self) -> NodeEncoder:
        return self.settings.build_encoder(self.state, "user")

    def _encode_users(self, histories: Histories) -> tuple[Tensor, NodeFeatures]:
        """The folded-in SVD vectors of `histories`, and their features."""
        user_rows = SparseMatrix.from_scipy(build_user_rows(histories, self.settings.svd), self.device)
        svd_vectors = user_rows.multiply(self.state["item_context"])
        users, degrees = self.to_device(histories.users), self.to_device(histories.lengths)
        if "user_nodes" in self.state:  # an erasure has shifted the users' indices
            users = self.state["user_nodes"][users.long()].where(users != UNKNOWN, UNKNOWN)
        return svd_vectors, self._user_encoder.encode_nodes(svd_vectors, users, degrees)

    def _predict_outputs(self, users: NodeFeatures, items: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted ratings, on their original scale, and the preference scores; both shaped as `items`."""
        ratings, preferences = apply_mlp(
            self.settings, self.state, users, self.state["item_part"], items
        ).unbind(2)
        return self.state["scale"][0] + self.state["scale"][1] * ratings, preferences

    @cached_property
    def item_embeddings(self) -> ItemEmbeddings:
        return ItemEmbeddings(self.state["item_vectors"])

    def build_scores(self, histories: Histories) -> ScoreMatrix:
        svd_vectors, users = self._encode_users(histories)
        depth = self.settings.candidates
        if self.settings.objective == "ratings":
            first_stage = EmbeddingScores(svd_vectors, self.item_embeddings)
            return RerankedScores(
                histories, first_stage, lambda items: self._predict_outputs(users, items)[0], depth
            )
        user_vectors = compute_retrieval_vectors(self.settings, self.state, "user", users)
        first_stage = EmbeddingScores(user_vectors, self.item_embeddings)

        def rerank_items(items: Tensor) -> Tensor:
            return first_stage.gather(items) + self._predict_outputs(users, items)[1]

        return ResidualScores(histories, first_stage, rerank_items, depth)

    def predict_ratings(self, histories: Histories, rows: Array, items: Array) -> Array | None:
        users = self._encode_users(histories)[1].take_rows(self.to_device(rows).long())
        ratings, _ = self._predict_outputs(users, self.to_device(items).long()[:, None])
        return ratings[:, 0].cpu().numpy()
