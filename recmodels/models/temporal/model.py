"""A reranker that is trained on many past cut-off times, so that it learns what holds from period to period."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field

from recmodels.data.histories import UNKNOWN, Arrays, Histories
from recmodels.models.temporal.examples import EventTimeline, build_examples, rewind_events
from recmodels.models.temporal.features import SnapshotFeatures
from recmodels.models.temporal.snapshot import build_snapshot
from recmodels.numerics.parallel import map_in_threads
from recmodels.ranking.examples import Examples
from recmodels.ranking.model import FitContext, FitResult, Model
from recmodels.ranking.reranker import Prior, Reranker
from recmodels.ranking.reranking import RerankedScores
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.settings import ModelSettings

MIN_ROWS = 100
"""With fewer training rows, the first stage ranks alone."""
PRIOR = Prior(30, weights={"item.trend.1": 0.5, "item.trend.3": 0.5, "pair.own_vectors.history": 2.0})
STEP_COUNT, BATCH_SIZE = 250, 256


class TemporalRankerSettings(ModelSettings):
    search_space: ClassVar = {"cutoffs": (8, 16, 32), "units": (16, 32, 64)}

    cutoffs: int = Field(default=16, ge=1, le=1000)
    """The number of past cut-off times."""
    users: int = Field(default=8000, ge=1)
    """The maximum number of training users, over all cut-offs."""
    units: int = Field(default=32, ge=0)
    """The reranker's hidden units."""
    new_users: bool | None = None
    """Whether to train on users who start after a cut-off, such as sessions. The default follows validation."""
    candidates: int = Field(default=300, ge=2)
    """The number of items per user that are reranked."""


class TemporalRanker(Model[TemporalRankerSettings]):
    """first stage = trend + cosine of the history's and the item's singular vectors; score = reranker(features).

    At each cut-off, all features are recomputed from the earlier events, and the targets are the first events of
    the following `TimeScales.target_days`.
    """

    Settings = TemporalRankerSettings
    has_logits = True

    @classmethod
    def fit(cls, settings: TemporalRankerSettings, context: FitContext) -> FitResult:
        has_new_users, validation = settings.new_users, context.validation
        if has_new_users is None:
            has_new_users = bool(validation and np.mean(validation.histories.users == UNKNOWN) > 0.5)
        state = build_snapshot(context.train, context.time_scales, context.seed)
        if context.train.ages.any():
            state |= _fit_reranker(settings, context, has_new_users)
        return FitResult(state, {"new_users": has_new_users})

    @cached_property
    def features(self) -> SnapshotFeatures:
        return SnapshotFeatures(self.state)

    @cached_property
    def reranker(self) -> Reranker | None:
        return Reranker.from_state(self.state)

    def build_scores(self, histories: Histories) -> ScoreMatrix:
        first_stage = self.features.build_first_stage(histories)
        if (reranker := self.reranker) is None:
            return first_stage
        return RerankedScores(
            histories,
            first_stage,
            lambda items: reranker.score(self.features.build_features(histories, items)),
            self.settings.candidates,
        )


def _fit_reranker(settings: TemporalRankerSettings, context: FitContext, has_new_users: bool) -> Arrays:
    """The reranker's arrays, or none if the cut-offs give too few examples."""
    scales, timeline = context.time_scales, EventTimeline(context.events)
    cutoff_ages = timeline.list_cutoff_ages(scales, settings.cutoffs)

    def build_cutoff_examples(age: float) -> Examples | None:
        holdout = timeline.build_holdout(
            age, scales.target_days, -(-settings.users // len(cutoff_ages)), has_new_users
        )
        past = rewind_events(timeline.recent_events, age)
        return build_examples(past, holdout, scales, context.seed) if holdout and len(past.items) else None

    blocks = [block for block in map_in_threads(build_cutoff_examples, cutoff_ages) if block]
    if sum(len(block.targets) for block in blocks) < MIN_ROWS:
        return {}
    examples = Examples.concat(blocks)
    return Reranker.fit(examples, PRIOR, settings.units, context.seed, STEP_COUNT, BATCH_SIZE).to_state()
