"""The list type `personalized`: the main model's items for each user."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl
import torch
from torch import Tensor

from recmodels.data.histories import Arrays, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.ranking.examples import Features
from recmodels.ranking.filters import Candidates, ItemFilter
from recmodels.ranking.model import Model
from recmodels.ranking.scores import ScoreMatrix
from recmodels.scenarios.scenario import Scenario, ScenarioContext
from recmodels.scenarios.types.buy_again import BuyAgain


class Personalized(Scenario):
    """With `keep_seen`, a reranker merges the candidates of the main model with those of `buy-again`."""

    baseline_name = "trending"

    @classmethod
    def fit(cls, context: ScenarioContext) -> Arrays:
        return BuyAgain.fit(context) if context.keep_seen else {}

    @property
    def has_reranker(self) -> bool:
        return bool(self.state)

    def build_holdout(self, past: Log, future: Log) -> tuple[pl.Series, HoldoutSet]:
        holdout = HoldoutSet.from_logs(past, future, self.context.log.ids, self.context.keep_seen)
        return future.ids.users.gather(holdout.user_indices), holdout

    def build_baseline(self, queries: Histories) -> ScoreMatrix:
        assert self.context.trending
        return self.context.trending.build_scores(queries)

    def build_candidates(self, queries: Histories) -> ScoreMatrix:
        if not self.state:
            return _ModelScores(self.context.model, queries)
        return _MergedScores(self.context.model, queries, self._buy_again.build_candidates(queries))

    def build_features(self, queries: Histories, candidates: Tensor) -> Features:
        probabilities = self._buy_again.build_candidates(queries).gather(candidates)
        is_repeat = probabilities > 0
        return {"pair.is_repeat": is_repeat.float(), "pair.log_odds": probabilities.logit(1e-6) * is_repeat}

    @cached_property
    def _buy_again(self) -> BuyAgain:
        return BuyAgain(self.context, self.state)


@dataclass(frozen=True)
class _ModelScores(ScoreMatrix):
    """The scores of `model`, whose own `retrieve` can avoid the dense matrix."""

    model: Model[Any]
    histories: Histories

    @torch.no_grad()
    def to_dense(self) -> Tensor:
        return self.model.build_scores(self.histories).to_dense()

    def gather(self, candidates: Tensor) -> Tensor:
        return self.model.score(self.histories, candidates)

    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter) -> Candidates:
        return self.model.retrieve(histories, count, item_filter)


@dataclass(frozen=True)
class _MergedScores(_ModelScores):
    """`retrieve` alternates between the top `repeats` and the model's top unseen items."""

    repeats: ScoreMatrix

    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter) -> Candidates:
        repeats = self.repeats.retrieve(histories, count, item_filter).items
        unseen = self.model.retrieve(histories, count, replace(item_filter, keep_seen=False)).items
        ranks = torch.cat([torch.arange(repeats.shape[1]), torch.arange(unseen.shape[1]) + 0.5])
        items = torch.cat([repeats, unseen], 1)
        return ItemFilter().select_among(items, (1 / (1 + ranks)).expand_as(items), count)
