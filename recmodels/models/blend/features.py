"""The features of the blend's candidates. Releases store the keys; only the report uses the labels."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from torch import Tensor
from torch.nn.functional import logsigmoid

from recmodels.data.durations import format_duration
from recmodels.data.histories import Array, Histories
from recmodels.data.time_scales import RECENCY_UNITS, TimeScales
from recmodels.models.item_statistics import standardize_ratings
from recmodels.models.repeats.model import RepeatModel
from recmodels.numerics.devices import to_tensor
from recmodels.ranking.embedding import EmbeddingScores, ItemEmbeddings
from recmodels.ranking.item_to_item import DenseItemWeights, gather_sparse
from recmodels.ranking.model import Model
from recmodels.ranking.reranker import USER_PREFIX
from recmodels.ranking.scores import ScoreMatrix

LABELS = {
    "weighted_ease.recency": "ease, history weighted by recency",
    "weighted_ease.rating": "ease, history weighted by rating",
    "temporal_ease.recent_targets": "ease, recent targets",
    "temporal_ease.sessions": "ease, sessions",
    "item.forecast": "forecast",
    "item.target_forecast": "forecast of target events",
    "item.conversion": "conversion rate",
    "item.age": "item age",
    "item.mean_rating": "mean rating",
    "item.popularity": "popularity",
    "pair.time_bucket_popularity": "popularity while the user was active",
    "pair.event_count": "earlier events of the pair",
    "pair.recency": "recency of the pair",
    "pair.is_new": "not in the history",
    "pair.log_probability": "repeat probability, or a new item's forecast",
    "user.history_length": "history length",
    "user.idle_days": "idle days",
}
"""The features besides `member.NAME`, `component.NAME.KEY` and the trends, whose keys end in a half-life's index."""
LEGACY_KEYS = ("pair.event_count", "pair.recency")
"""Only stored blends use them."""
IS_NEW_KEY, PROBABILITY_KEY = "pair.is_new", "pair.log_probability"
HISTORY_SCALE = "history_feature_scale"
"""The name of the array in [0, 1] that multiplies the features of history items, beside a repeat model."""
SHARE_KEYS = ("item.target_forecast", "item.forecast", "item.popularity")
"""Estimates of an item's log share of new targets, over a uniform share, in order of preference."""
LOGIT_MEMBERS = ("biinfgcn", "graph-mlp", "lightgcn", "ngcf", "ultragcn", "lfm", "cmf", "sasrec")
"""The scores of other members are heavy-tailed, and pass through asinh."""
TIME_UNIT = "time_unit"
"""The name of the array with the unit of ages in days. It is 1 in a stored blend without it."""
TREND_LABELS = {"item.trend": "trend", "item.first_time_trend": "first-time trend"}

FeatureFunction = Callable[["CandidateBlock"], Tensor]


def get_feature_label(key: str, scales: TimeScales) -> str:
    kind, _, index = key.rpartition(".")
    if kind in TREND_LABELS:
        return f"{TREND_LABELS[kind]}, half-life {format_duration(scales.half_lives[int(index)])}"
    if ":" in key:  # a plug-in's `package.module:Class`
        return key.partition(".")[2]
    return LABELS.get(key) or key.partition(".")[2].replace(".", ", ").replace("_", " ")


def get_feature_member(key: str) -> str | None:
    """The name of the member that the feature `key` needs, if any."""
    kind, _, name = key.partition(".")  # the name of a plug-in can contain dots
    return {"member": name, "component": name.rpartition(".")[0], "weighted_ease": "ease"}.get(kind)


@dataclass(frozen=True)
class CandidateBlock:
    histories: Histories
    items: Tensor
    """Shape (histories, candidates)."""
    member_scores: Mapping[str, ScoreMatrix]
    """Each member's z-scores for `histories`."""
    log_odds: Array | None = None
    """The repeat model's prediction for each entry of `histories`."""

    @cached_property
    def is_new(self) -> Tensor:
        """1 for each of `items` that is not in its history, and otherwise 0."""
        return 1 - _gather_pair_values(lambda histories: np.ones(len(histories.items)), self)


@dataclass(frozen=True)
class FeatureBuilder:
    """Computes the features that a blend's `members` and `state` support."""

    members: Mapping[str, Model[Any]]
    state: Mapping[str, Tensor]

    @cached_property
    def repeat_model(self) -> RepeatModel | None:
        return RepeatModel.from_state(self.state)

    def list_keys(self) -> list[str]:
        return [key for key in self._functions if key not in LEGACY_KEYS]

    def build_features(self, block: CandidateBlock, keys: Collection[str]) -> dict[str, Tensor]:
        """The supported features among `keys`, each with the shape of `block.items`.

        The repeat model has learned from many periods, and a small validation set would only add noise to it. So
        the other features of history items are scaled down.
        """
        features = {key: compute(block) for key, compute in self._functions.items() if key in keys}
        if self.repeat_model is None:
            return features
        scales = block.is_new + (1 - block.is_new) * self.state[HISTORY_SCALE]
        return {
            key: values if key.startswith((USER_PREFIX, PROBABILITY_KEY, IS_NEW_KEY)) else values * scales
            for key, values in features.items()
        }

    @cached_property
    def _functions(self) -> dict[str, FeatureFunction]:
        functions: dict[str, FeatureFunction] = {}
        for name, member in self.members.items():
            functions[f"member.{name}"] = (
                partial(_score_logits, member) if member.has_logits else partial(_score_member, name)
            )
        for name, member in self.members.items():
            for key, component in member.get_components().items():
                functions[f"component.{name}.{key}"] = partial(_score_component, component)
        keys = [*LABELS, *sorted(key for key in self.state if key.startswith("item."))]
        return functions | {key: function for key in keys if (function := self._find_function(key))}

    def _find_function(self, key: str) -> FeatureFunction | None:
        """The function of `key`, or None if the blend lacks its member or its arrays."""
        state, ease = self.state, self.members.get("ease")
        time_unit = float(state[TIME_UNIT][0]) if TIME_UNIT in state else 1
        compute_recency = partial(_compute_recency, RECENCY_UNITS * time_unit)
        match key.split("."):
            case ["weighted_ease", "recency"] if ease and "time_bucket_bounds" in state:
                return partial(_score_weighted_history, ease, compute_recency)
            case ["weighted_ease", "rating"] if ease and "rating_scale" in state:
                scale = state["rating_scale"].cpu().numpy()
                return partial(
                    _score_weighted_history, ease, lambda rows: np.exp(standardize_ratings(rows, scale))
                )
            case ["temporal_ease", _] if key in state:
                return partial(
                    _score_temporal_ease, DenseItemWeights(state[key], state["temporal_ease_items"])
                )
            case ["item", *_] if key in state:
                return lambda block: state[key].take(block.items)
            case ["pair", "time_bucket_popularity"] if "time_bucket_bounds" in state:
                bounds = state["time_bucket_bounds"].cpu().numpy()
                return partial(_score_time_buckets, bounds, state["time_bucket_popularity"])
            case ["pair", "event_count"]:
                return partial(_gather_pair_values, lambda histories: np.log1p(histories.counts))
            case ["pair", "recency"]:
                return partial(_gather_pair_values, compute_recency)
            case ["pair", "is_new"] if self.repeat_model:
                return lambda block: block.is_new
            case ["pair", "log_probability"] if self.repeat_model:
                shares = next((state[key] for key in SHARE_KEYS if key in state), None)
                return partial(_estimate_log_probability, self.repeat_model.new_item_log_odds, shares)
            case ["user", "history_length"]:
                return partial(_expand_user_values, lambda histories: histories.lengths)
            case ["user", "idle_days"]:
                return partial(_expand_user_values, lambda histories: histories.idle_days / time_unit)
        return None


def _score_member(name: str, block: CandidateBlock) -> Tensor:
    scores = block.member_scores[name].gather(block.items)
    return scores if name in LOGIT_MEMBERS else scores.asinh()


def _score_logits(member: Model[Any], block: CandidateBlock) -> Tensor:
    return member.score(block.histories, block.items)


def _score_component(component: Model[Any], block: CandidateBlock) -> Tensor:
    return component.build_scores(block.histories).standardize().gather(block.items)


def _score_weighted_history(
    ease: Model[Any], compute_factors: Callable[[Histories], Array], block: CandidateBlock
) -> Tensor:
    """EASE is linear in the history, so it scores reweighted histories without another fit."""
    weights = (block.histories.weights * compute_factors(block.histories)).astype(np.float32)
    return (
        ease.build_scores(replace(block.histories, weights=weights)).standardize().gather(block.items).asinh()
    )


def _score_temporal_ease(item_weights: DenseItemWeights, block: CandidateBlock) -> Tensor:
    return item_weights.multiply(block.histories.to_matrix()).standardize().gather(block.items).asinh()


def _score_time_buckets(bounds: Array, popularity: Tensor, block: CandidateBlock) -> Tensor:
    """Each candidate's `popularity`, averaged over the time buckets of the history's recent events."""
    histories = block.histories
    buckets = np.full(len(histories.items), len(bounds))
    if histories.times is not None:
        buckets = np.searchsorted(bounds, histories.times)
    shape = len(histories), len(bounds) + 1
    weights = sp.coo_array((histories.compute_recency_weights(1), (histories.rows, buckets)), shape).toarray()
    shares = (weights / weights.sum(1, keepdims=True).clip(min=1e-12)).astype(np.float32)
    return EmbeddingScores(to_tensor(shares, popularity.device), ItemEmbeddings(popularity)).gather(
        block.items
    )


def _estimate_log_probability(
    new_item_log_odds: float, shares: Tensor | None, block: CandidateBlock
) -> Tensor:
    """The log probability of a target event: the repeat model's for a history item, or else by the item's share."""
    new_log_odds = new_item_log_odds + (0 if shares is None else shares.take(block.items))
    log_odds = gather_sparse(block.histories.to_matrix(block.log_odds), block.items)
    return logsigmoid(log_odds + block.is_new * new_log_odds)


def _gather_pair_values(compute_values: Callable[[Histories], Array], block: CandidateBlock) -> Tensor:
    return gather_sparse(block.histories.to_matrix(compute_values(block.histories)), block.items)


def _expand_user_values(compute_values: Callable[[Histories], Array], block: CandidateBlock) -> Tensor:
    values = to_tensor(compute_values(block.histories), block.items.device).float().log1p()
    return values[:, None].expand_as(block.items)


def _compute_recency(scale_days: float, histories: Histories) -> Array:
    """1 / (1 + age / `scale_days`) for each entry; shape (nnz,)."""
    return 1 / (1 + histories.ages / scale_days)
