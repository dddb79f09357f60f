"""The list type `buy-again`: the items that a user has bought, by the probability of another purchase."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy.special import expit

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.models.repeats.model import RepeatModel
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.sparse_candidates import SparseCandidates
from recmodels.scenarios.buyer_statistics import count_purchases
from recmodels.scenarios.scenario import Scenario, ScenarioContext


class BuyAgain(Scenario):
    """The repeat model learns from many past cut-off times, so one validation window adds nothing to rerank by."""

    baseline_name = "own most frequent"

    @classmethod
    def fit(cls, context: ScenarioContext) -> Arrays:
        return RepeatModel.fit(context.histories, context.time_scales, context.seed).to_state()

    @cached_property
    def repeat_model(self) -> RepeatModel:
        model = RepeatModel.from_state(self.state)
        assert model
        return model

    def build_holdout(self, past: Log, future: Log) -> tuple[pl.Series, HoldoutSet]:
        holdout = HoldoutSet.from_logs(past, future, self.context.log.ids, keep_seen=True)
        purchases = holdout.histories.filter_entries(count_purchases(holdout.histories) > 0)
        repeats = holdout.targets.filter_entries(
            np.isin(_encode_pairs(holdout.targets), _encode_pairs(purchases))
        )
        holdout = replace(holdout, targets=repeats, target_counts=repeats.lengths)
        holdout = holdout.take(np.flatnonzero(repeats.lengths))
        return future.ids.users.gather(holdout.user_indices), holdout

    def build_baseline(self, queries: Histories) -> ScoreMatrix:
        """The number of purchases, with ties broken by recency."""
        return _select_purchases(queries, count_purchases(queries) + 1 / (2 + queries.ages))

    def build_candidates(self, queries: Histories) -> ScoreMatrix:
        return _select_purchases(queries, expit(self.repeat_model.predict_log_odds(queries)))


def _select_purchases(queries: Histories, scores: Array) -> SparseCandidates:
    """The `scores` of the entries of `queries` that have a target event."""
    if queries.target_counts is None:
        return SparseCandidates(queries.to_matrix(scores))
    is_purchased = queries.target_counts > 0
    return SparseCandidates(queries.filter_entries(is_purchased).to_matrix(scores[is_purchased]))


def _encode_pairs(histories: Histories) -> Array:
    return histories.rows.astype(np.int64) * histories.item_count + histories.items
