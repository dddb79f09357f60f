"""BiInfGCN: a LightGCN tower and a tower of pooled LINE vectors."""

from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import ClassVar, Literal

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize, softplus

from recmodels.data.histories import Array, Histories
from recmodels.embeddings.settings import LineSettings
from recmodels.models.item_statistics import compute_growth
from recmodels.models.towers.lightgcn import LightGCN, LightGCNSettings
from recmodels.models.towers.propagation import LeftTower, PropagationModel
from recmodels.numerics.dense import compute_squared_norms
from recmodels.numerics.sparse import SparseMatrix
from recmodels.options import Options
from recmodels.ranking.embedding import ItemEmbeddings
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import Range
from recmodels.training.batch import Batch
from recmodels.training.selection import select_fit, select_setting
from recmodels.training.subgraph import select_items

RIGHT_WEIGHTS = (0.5, 0.2, 1.0)
TREND_WEIGHTS = (0.5, 1.0)


class BiInfGCNSettings(LightGCNSettings):
    search_space: ClassVar = {
        **LightGCNSettings.search_space,
        "l2": Range(0.002, 0.1),
        "right_l2": Range(0.003, 0.3),
        "recent_emphasis": Range(0, 1),
    }
    paper_preset: ClassVar = {
        **LightGCNSettings.paper_preset,
        **{"dimensions": 128, "layers": 4, "rate": 3e-4, "line": {"dimensions": 128, "reverse": 1}},
        **{"right_optimiser": "sgd", "right_rate": 0.1, "right_l2": 1e-4},
        **{"pool": "sum", "leave_out": False, "joined": True, "mutual": True, "right_weight": 1},
        **{"recency": 0, "trend": 0, "validate_every": 10},  # convergence takes thousands of epochs
    }

    line: LineSettings = LineSettings()
    towers: Literal["both", "left", "right"] = "both"
    """The towers that are trained and scored."""
    l2: float = Field(default=0.03, ge=0)
    """With `dot`: the L2 penalty on the batch's layer-0 vectors."""
    right_l2: float = Field(default=0.12, ge=0)
    """The L2 penalty on the right tower's vectors."""
    left_optimiser: Literal["adam", "sgd"] = "adam"
    """The optimizer of the left tower, whose learning rate is `rate`."""
    right_optimiser: Literal["adam", "sgd"] = "adam"
    """The optimizer of the right tower."""
    right_rate: float = Field(default=0.006, ge=0)
    """The right tower's learning rate. 0 keeps the LINE vectors fixed."""
    right_length: float | None = Field(default=0.3, gt=0)
    """The initial norm of the centred LINE vectors. `"none"` keeps them unchanged, so they dominate the left tower."""
    right_weight: float | None = Field(default=None, ge=0)
    """The right tower's weight in the score. By default it is selected on validation, after training."""
    pool: Literal["sum", "mean", "sqrt"] = "sqrt"
    """How a user's items are pooled. `sqrt` divides the sum by the L2 norm of the weights."""
    leave_out: bool = True
    """Whether training excludes a positive from its user's pooled vector, as unseen items are at inference."""
    joined: bool = False
    """Whether the loss has Eq. 19's term for the joined score."""
    mutual: bool | Literal["symmetric"] = False
    """Whether the loss has Eq. 19's mutual-learning term, which raises a positive's left score above its right
    score. `symmetric` averages both directions, which makes the two scores approach each other."""
    reduction: Literal["mean", "sum"] = "mean"
    """How the losses of a batch are combined. Eq. 19 has a sum, which scales the steps of SGD but not of Adam."""
    recency: float | None = Field(default=None, ge=0)
    """An item's pooling weight is (1 + count of later items)^-recency. The default is 1, or 0 if the validation
    split is not chronological."""
    recent_emphasis: float = Field(default=0.5, ge=0)
    """A positive's weight in the loss has its recency factor raised to this power."""
    trend: float | None = Field(default=None, ge=0)
    """The weight of an item's trend in the score. By default it is selected on validation, with `trend_days`."""
    trend_days: float = Field(default=14, gt=0)
    """The half-life in days of the event weights in the trend."""

    def get_feature_settings(self) -> dict[str, Options | None]:
        return {"line": self.line}


def build_pooling_matrix(histories: Histories, settings: BiInfGCNSettings) -> sp.csr_array:
    """Eq. 14 as a matrix: each item's weight in its user's right tower vector; shape (histories, items)."""
    weights = histories.compute_recency_weights(settings.recency or 0)
    if settings.pool == "sum":
        return histories.to_matrix(weights)
    power = 2 if settings.pool == "sqrt" else 1
    norms = np.bincount(histories.rows, weights**power, len(histories)) ** (1 / power)
    return histories.to_matrix(weights / np.where(norms > 0, norms, 1)[histories.rows])


class TwinTowers(LeftTower[BiInfGCNSettings]):
    def initialize_parameters(self) -> None:
        super().initialize_parameters()
        settings = self.settings
        if "line" in self.context.features:
            line_vectors = self.to_device(self.context.features["line"]["item_vectors"])
        else:  # a continued fit, whose trained vectors share no axes with a new LINE run
            line_vectors = self.create_parameter(self.context.train.item_count, settings.line.dimensions)
        if settings.right_length:
            initial_vectors = normalize(line_vectors - line_vectors.mean(0)) * settings.right_length
        else:
            initial_vectors = line_vectors.clone()  # training updates the parameter in place
        self.parameters["right"] = self.apply_warm_start("item_right", initial_vectors)
        if settings.left_optimiser == "sgd":
            self.sgd_rates["left"] = settings.rate
        rates = self.sgd_rates if settings.right_optimiser == "sgd" else self.adam_rates
        rates["right"] = settings.right_rate
        pooling = build_pooling_matrix(self.context.train, settings)
        self.pooling = SparseMatrix.from_scipy(pooling, self.context.device, self.dtype)
        self.pooling_weights = self.to_device(pooling.data)

    def compute_loss_weights(self) -> Array:
        exponent = (self.settings.recency or 0) * self.settings.recent_emphasis
        return self.context.train.compute_recency_weights(exponent)

    def compute_loss(self, batch: Batch) -> Tensor:
        loss = self._compute_mean_loss(batch)
        return loss * len(batch.items) if self.settings.reduction == "sum" else loss

    def _compute_mean_loss(self, batch: Batch) -> Tensor:
        """Eq. 19: the mean of the enabled loss terms, plus the L2 penalty."""
        settings = self.settings
        if settings.towers == "left":
            return super().compute_loss(batch)
        right_items = select_items(self.parameters["right"], batch.subgraph)
        if not settings.right_rate and settings.towers == "both":
            right_items = right_items.detach()  # skips the backward pass of a fixed tower
        right_users = batch.pool_items(self.pooling, right_items)
        right_positive, right_negative = batch.compute_scores(right_users, right_items)
        if settings.leave_out:
            self_scores = compute_squared_norms(right_items).index_select(0, batch.items)
            right_positive = (
                right_positive - self.pooling_weights.index_select(0, batch.entries) * self_scores
            )
        terms = [softplus(right_negative - right_positive)]
        penalty = settings.right_l2 * batch.compute_l2_penalty(None, right_items)
        if settings.towers == "both":
            left_users, left_items, left_penalty = self.compute_left_tower(batch)
            left_positive, left_negative = batch.compute_scores(left_users, left_items)
            terms.append(softplus(left_negative - left_positive))
            if settings.joined:
                if settings.loss == "bpr":  # one negative's score is linear, unlike a log-sum-exp
                    joint_negative = left_negative + right_negative
                else:
                    joint_users = torch.cat([left_users, right_users], 1)
                    joint_items = torch.cat([left_items, right_items], 1)
                    _, joint_negative = batch.compute_scores(joint_users, joint_items)
                terms.append(softplus(joint_negative - left_positive - right_positive))
            if settings.mutual:
                gaps = right_positive - left_positive
                is_symmetric = settings.mutual == "symmetric"
                terms.append((softplus(gaps) + softplus(-gaps)) / 2 if is_symmetric else softplus(gaps))
            penalty = penalty + left_penalty
        return batch.average_losses(torch.stack(terms).mean(0)) + penalty

    def build_state(self) -> dict[str, Tensor]:
        state, right_items = super().build_state(), self.parameters["right"]
        return state | {
            "item_right": right_items,
            "item_vectors": torch.cat([state["item_vectors"], right_items], 1),
        }


class BiInfGCN(PropagationModel[BiInfGCNSettings]):
    """score(u, i) = LightGCN(u, i) + right_weight * (P R)_u . R_i + trend * growth_i.

    P is the pooling matrix, of shape (users, items). R has shape (items, line.dimensions) and is initialized
    from LINE. The two towers follow Guo et al., Mathematics 10(17):3042, 2022; the trend term is an addition.
    """

    Settings = BiInfGCNSettings

    @classmethod
    def fit(cls, settings: BiInfGCNSettings, context: FitContext) -> FitResult:
        if settings.recency is None:
            is_chronological = not context.validation or context.validation.is_chronological
            settings = settings.model_copy(update={"recency": float(is_chronological)})
        trained = cls.fit_network(TwinTowers, settings, context)
        trained.selected_settings["recency"] = settings.recency
        result = select_setting(cls, settings, context, "right_weight", RIGHT_WEIGHTS, lambda _: trained)

        def add_trend(trend: float, days: float) -> FitResult:
            trend_state = {"item_rising": trend * compute_growth(context.train, days)} if trend else {}
            selected_settings = result.selected_settings | {"trend": trend, "trend_days": days}
            return replace(result, state=result.state | trend_state, selected_settings=selected_settings)

        if settings.trend is not None or not context.validation or context.train.times is None:
            return add_trend(settings.trend or 0.0, settings.trend_days)
        trends = [(0.0, settings.trend_days), *product(TREND_WEIGHTS, context.time_scales.half_lives[1:5])]
        fits = (add_trend(trend, days) for trend, days in trends)
        return select_fit(cls, settings, context.validation, fits, context.device)

    def embed_users(self, histories: Histories) -> Tensor:
        settings = self.settings
        pooling = SparseMatrix.from_scipy(build_pooling_matrix(histories, settings), self.device)
        right_users = pooling.multiply(self.state["item_right"])
        weight = RIGHT_WEIGHTS[0] if settings.right_weight is None else settings.right_weight
        left_weight, right_weight = {"both": (1, weight), "left": (1, 0), "right": (0, 1)}[settings.towers]
        return torch.cat([left_weight * super().embed_users(histories), right_weight * right_users], 1)

    def get_components(self) -> dict[str, LightGCN]:
        if self.settings.towers != "both":
            return {}
        left = self.state["item_vectors"][:, : self.settings.dimensions].contiguous()
        return {"left_tower": LightGCN(self.settings, self.state | {"item_vectors": left}, self.device)}

    @cached_property
    def item_embeddings(self) -> ItemEmbeddings:
        return ItemEmbeddings(self.state["item_vectors"], self.state.get("item_rising"))
