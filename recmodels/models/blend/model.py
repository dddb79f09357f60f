"""The blend: candidates from the mean of its members, ordered by a `Reranker` that is fitted on validation."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.models.blend.candidates import HistoryBonus, MeanScores, standardize_members
from recmodels.models.blend.features import (
    HISTORY_SCALE,
    IS_NEW_KEY,
    PROBABILITY_KEY,
    TIME_UNIT,
    CandidateBlock,
    FeatureBuilder,
    get_feature_label,
    get_feature_member,
)
from recmodels.models.blend.format_1 import migrate_blend
from recmodels.models.blend.item_features import build_item_features
from recmodels.models.blend.selection import select_members
from recmodels.models.blend.temporal_ease import fit_temporal_ease
from recmodels.models.registry import validate_model_name
from recmodels.models.repeats.model import RepeatModel
from recmodels.numerics.parallel import map_in_threads
from recmodels.ranking.examples import Examples
from recmodels.ranking.filters import Candidates, ItemFilter
from recmodels.ranking.model import FitContext, FitResult, Model
from recmodels.ranking.reranker import RESTART_COUNT, Prior, Reranker
from recmodels.ranking.reranking import RerankedScores
from recmodels.ranking.retrieval import get_block_size, split_rows
from recmodels.ranking.scores import ScoreMatrix, SummedScores
from recmodels.ranking.settings import ModelSettings, Range

FORECAST_KEY = "item.forecast"
TREND_KEYS = ("item.target_forecast", "item.trend_4d", FORECAST_KEY)
"""The trend of the first stage is the first of these that the state has. Only stored blends have the second."""
TRENDING_SHARE, TRENDING_BONUS = 0.2, 200
"""This share of the candidates are the top trending items, which heavy-tailed z-scores would otherwise displace."""
LOGIT_PRIOR, LOGIT_L2_FACTOR = 0.5, 10
"""The prior weight of a member with logits. It has learned from many periods, so validation changes less beside it."""
ITEM_DEVIATION = 0.5
"""The typical error of an item's forecast log share, for `Prior.item_deviation`."""
HISTORY_SHARE = 1 / 3
"""The share of the candidates that the repeat model selects."""
HALF_SCALE_USERS = 4000
"""The number of validation users at which `HISTORY_SCALE` is 0.5."""
MEMBER_PRIOR, NEW_ITEM_PRIOR = 0.5, -1.0
"""Beside a repeat model, the prior log-odds of a new item per unit of the members' mean, and at a mean of 0."""


class BlendSettings(ModelSettings):
    search_space: ClassVar = {"l2": Range(3, 300), "units": (0, 8, 16)}

    members: tuple[Annotated[str, AfterValidator(validate_model_name)], ...] = Field(
        ("biinfgcn", "graph-mlp", "lfm", "ease", "graph-filter", "transitions", "sasrec", "temporal-ranker"),
        min_length=1,
    )
    """The models whose scores are blended. A default run selects among them."""
    min_gains: dict[str, float] | None = None
    """If set, a member is kept only if it lowers the validation loss by more than its value, in nats per
    target. A default run sets it from each member's cost."""
    signals: bool = True
    """Whether the features include trend, popularity, ratings and the temporal variants of EASE."""
    horizon_days: float | None = Field(default=None, gt=0)
    """Replaces the run's `horizon` in the forecast of item shares, and in the repeat model."""
    linked_items: int = Field(default=3000, ge=1)
    """The maximum number of items in the temporal variants of EASE."""
    candidates: int = Field(default=300, ge=2)
    """The number of items per user that are reranked."""
    trend: float = Field(default=0.6, ge=0)
    """The weight of trend in candidate generation, which admits new items."""
    units: int = Field(default=8, ge=0)
    """The reranker's hidden units."""
    l2: float = Field(default=30, gt=0)
    """The penalty towards the members' mean, as an equivalent number of held-out events."""
    users: int = Field(default=3000, ge=1)
    """The maximum number of training users from each half of validation."""

    def get_member_names(self) -> tuple[str, ...]:
        return self.members


class Blend(Model[BlendSettings]):
    """Stacking (Wolpert, Neural Networks 1992) in two stages, with z_m the z-scores of member m over all items.

    first stage = mean_m(z_m) + trend * item trend     shape (users, items)
    score = reranker(features of the top candidates)   features: shape (keys, users, candidates)

    Where lists can hold history items, a `RepeatModel` adds the most probable of those to the candidates.
    """

    Settings = BlendSettings

    @classmethod
    def fit(cls, settings: BlendSettings, context: FitContext) -> FitResult:
        context = replace(context, horizon_days=settings.horizon_days or context.horizon_days)
        train, validation, scales = context.train, context.validation, context.time_scales
        state = build_item_features(context) if settings.signals else {}
        state[TIME_UNIT] = np.array([scales.unit_days], np.float32)
        notes = []
        if settings.signals and train.times is not None:
            state |= fit_temporal_ease(train, scales, settings.linked_items)
            if settings.linked_items < train.item_count:
                notes = [
                    f"The variants of EASE model {settings.linked_items:,} of {train.item_count:,} items."
                ]
        refit_state = context.refit_state if validation is None else _select_history_scale(train, validation)
        if HISTORY_SCALE in refit_state:
            state |= RepeatModel.fit(train, scales, context.seed).to_state()
        state |= refit_state
        if validation is None:
            return FitResult(state)

        blend = cls(settings, state, context.device, context.members)
        halves = [half.sample(settings.users) for half in (validation, context.comparison) if half]
        examples = [blend._build_examples(half) for half in halves]
        if not validation or not len(examples[0].targets):
            notes = ["No validation target is a candidate, so the members have equal weights."]
            return FitResult(state, notes=notes, refit_state=refit_state)
        examples_by_use = [
            Examples.concat(blocks).subsample(context.seed) for blocks in (examples[:1], examples)
        ]
        members, keys, selected_settings = list(settings.members), list(examples[0].features), {}
        if settings.min_gains is not None:
            keys_by_member = {
                name: [key for key in keys if get_feature_member(key) == name] for name in members
            }
            members = select_members(examples_by_use[0], keys_by_member, settings.min_gains)
            keys = [key for key in keys if get_feature_member(key) in (None, *members)]
            selected_settings = {"members": tuple(members)}
        priors = _build_priors(settings, {name: context.members[name] for name in members}, state, validation)
        reranker, refit_reranker = (
            _fit_reranker(used_examples.select_features(keys), priors, settings.units, context.seed)
            for used_examples in examples_by_use
        )
        weights = {
            get_feature_label(key, scales): weight for key, weight in reranker.get_linear_weights().items()
        }
        return FitResult(
            state | reranker.to_state(),
            selected_settings,
            notes=notes,
            refit_state=refit_state | refit_reranker.to_state(),
            feature_weights=weights,
        )

    @classmethod
    def migrate(cls, settings: Mapping[str, Any], state: Arrays) -> tuple[Mapping[str, Any], Arrays]:
        return migrate_blend(settings, state)

    @cached_property
    def reranker(self) -> Reranker | None:
        return Reranker.from_state(self.state)

    @cached_property
    def feature_builder(self) -> FeatureBuilder:
        return FeatureBuilder({name: self.members[name] for name in self.settings.members}, self.state)

    @cached_property
    def _trends(self) -> Tensor | None:
        return next((self.state[key] for key in TREND_KEYS if key in self.state), None)

    @cached_property
    def _boosted_trends(self) -> Tensor | None:
        """`_trends` with `TRENDING_BONUS` for the top items. A blend stored without `TIME_UNIT` has no bonus."""
        if (trends := self._trends) is None or TIME_UNIT not in self.state:
            return trends
        top = trends.topk(min(len(trends), int(TRENDING_SHARE * self.settings.candidates))).indices
        return trends.index_put((top,), trends[top] + TRENDING_BONUS)

    @torch.no_grad()
    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter | None = None) -> Candidates:
        item_filter = item_filter or ItemFilter()
        return self.build_scores(histories, item_filter.search is None).retrieve(
            histories, count, item_filter
        )

    def build_scores(self, histories: Histories, is_exact: bool = True) -> ScoreMatrix:
        first_stage, build_block = self._build_first_stage(histories, is_exact, self.reranker is not None)
        if (reranker := self.reranker) is None:
            return first_stage

        def rerank(items: Tensor) -> Tensor:
            return reranker.score(self.feature_builder.build_features(build_block(items), reranker.keys))

        return RerankedScores(histories, first_stage, rerank, self.settings.candidates)

    def _build_first_stage(
        self, histories: Histories, is_exact: bool, is_reranked: bool = True
    ) -> tuple[ScoreMatrix, Callable[[Tensor], CandidateBlock]]:
        """The first stage's scores, and a function that pairs candidates with the predictions behind them."""
        member_scores = standardize_members(self.feature_builder.members, histories, is_exact)
        trends, log_odds = self._boosted_trends if is_reranked else self._trends, None
        scores: ScoreMatrix = MeanScores([*member_scores.values()], trends, self.settings.trend)
        if repeat_model := self.feature_builder.repeat_model:
            log_odds = repeat_model.predict_log_odds(histories)
            count = math.ceil(HISTORY_SHARE * self.settings.candidates)
            scores = SummedScores(scores, HistoryBonus.from_log_odds(histories, log_odds, count, self.device))
        return scores, lambda items: CandidateBlock(histories, items, member_scores, log_odds)

    def _build_examples(self, holdout: HoldoutSet) -> Examples:
        """The candidates of the users in `holdout` who have a target among them, on the CPU."""
        keys, item_filter = self.feature_builder.list_keys(), ItemFilter(holdout.keep_seen)

        @torch.no_grad()
        def build_block(user_rows: Array) -> Examples:
            users = holdout.take(user_rows)
            first_stage, build_candidate_block = self._build_first_stage(users.histories, is_exact=True)
            items = first_stage.retrieve(users.histories, self.settings.candidates, item_filter).items
            block = build_candidate_block(items.clamp(min=0))
            return Examples.from_holdout(users, items, self.feature_builder.build_features(block, keys))

        blocks = split_rows(np.arange(len(holdout)), get_block_size(holdout.targets.item_count))
        return Examples.concat(map_in_threads(build_block, blocks))


def _fit_reranker(examples: Examples, priors: Sequence[Prior], hidden_units: int, seed: int) -> Reranker:
    """The mean of the fits under each of `priors`, which share the restarts."""
    restart_count = math.ceil(RESTART_COUNT / len(priors))
    return Reranker.average(
        [
            Reranker.fit(examples, prior, hidden_units, seed + index, restart_count=restart_count)
            for index, prior in enumerate(priors)
        ]
    )


def _build_priors(
    settings: BlendSettings, members: Mapping[str, Model[Any]], state: Arrays, validation: HoldoutSet
) -> list[Prior]:
    """The scores that the reranker gives without evidence from validation."""
    keys = {name: f"member.{name}" for name in members}
    if HISTORY_SCALE in state:
        new_item_prior = NEW_ITEM_PRIOR * (1 - float(state[HISTORY_SCALE][0]))
        weights = dict.fromkeys(keys.values(), MEMBER_PRIOR / len(members))
        return [Prior(settings.l2, weights=weights | {PROBABILITY_KEY: 1, IS_NEW_KEY: new_item_prior})]
    logit_keys = [keys.pop(name) for name, member in members.items() if member.has_logits]
    share = 1 - LOGIT_PRIOR if logit_keys else 1
    weights = {key: LOGIT_PRIOR / len(logit_keys) for key in logit_keys}
    if FORECAST_KEY in state and validation.is_chronological:
        weights[FORECAST_KEY] = share
    prior = Prior(settings.l2, {key: share / len(keys) for key in keys.values()}, weights)
    if not logit_keys:
        return [prior]
    # Two regularizers against overfitting one period. A high penalty also shrinks the pair features, and item effects
    # also absorb real patterns among a few top items, so their mean has a lower variance than either.
    return [replace(prior, l2=LOGIT_L2_FACTOR * prior.l2), replace(prior, item_deviation=ITEM_DEVIATION)]


def _select_history_scale(train: Histories, validation: HoldoutSet) -> Arrays:
    """`HISTORY_SCALE`, which grows with `validation`, or no array if lists cannot hold history items."""
    if not validation.keep_seen and train.target_counts is None:
        return {}
    return {HISTORY_SCALE: np.array([len(validation) / (len(validation) + HALF_SCALE_USERS)], np.float32)}
