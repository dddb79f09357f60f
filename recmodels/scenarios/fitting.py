"""Evaluation of a scenario against its baseline, and the fit of its reranker on validation."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import torch
from torch.nn.functional import pad

from recmodels.data.histories import Array
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.evaluation.evaluator import measure_quality
from recmodels.evaluation.results import Quality, Result
from recmodels.evaluation.selection import select_winner
from recmodels.numerics.parallel import map_in_threads
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.examples import Examples
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.model import Model
from recmodels.ranking.reranker import Prior, Reranker
from recmodels.ranking.retrieval import get_block_size, rank_items, split_rows
from recmodels.scenarios.model import FIRST_STAGE_KEY, ScenarioModel, build_features
from recmodels.scenarios.scenario import Scenario, ScenarioContext, list_item_ids

MODEL_NAME = "model"
"""The leaderboard's name for a scenario's own scorer."""
MAX_QUERIES = 3000
"""The maximum number of queries from each half of validation, and from test."""
MIN_SPLIT_KEYS = 20
"""With fewer keys, validation is split by row, because halves by key would not be comparable."""


@dataclass(frozen=True)
class KeyedHoldout:
    keys: pl.Series
    """The key of each row of `holdout`."""
    holdout: HoldoutSet
    future: Log
    """The events from which the targets come."""

    def sample(self, rows: Array, max_count: int = MAX_QUERIES) -> Self:
        """Return at most `max_count` of `rows`, selected with a fixed seed."""
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:max_count])
        return replace(self, keys=self.keys.gather(rows), holdout=self.holdout.take(rows))

    def split_by_key(self) -> list[Self]:
        """Return samples of two halves, which for distinct sorted keys are those of `HoldoutSet.split_in_half`."""
        groups = self.keys.fill_null("").rank("dense").to_numpy() - 1
        if groups.max() < MIN_SPLIT_KEYS:
            groups = np.arange(len(groups))
        is_first = np.random.default_rng(0).permutation(groups.max() + 1).argsort()[groups] % 2 == 1
        return [self.sample(np.flatnonzero(mask)) for mask in (is_first, ~is_first)]


class Holdouts(NamedTuple):
    """The queries on which a reranker is fitted, those on which it is judged, and those of the test part."""

    fitted: KeyedHoldout | None
    judged: KeyedHoldout | None
    test: KeyedHoldout | None

    @property
    def reported(self) -> KeyedHoldout | None:
        return self.test or self.judged


def build_holdouts(scenario: Scenario, validation: Log, test: Log) -> Holdouts:
    train, fitted, judged, tested = scenario.context.log, None, None, None
    if len(validation):
        queries = KeyedHoldout(*scenario.build_holdout(train, validation), validation)
        if len(queries.holdout) > 1:
            fitted, judged = queries.split_by_key()
    if len(test):
        past = train.concat(validation) if len(validation) else train
        queries = KeyedHoldout(*scenario.build_holdout(past, test), test)
        tested = queries.sample(np.arange(len(queries.holdout))) if queries.holdout else None
    return Holdouts(fitted, judged, tested)


@dataclass(frozen=True)
class ScenarioEvaluation:
    results: list[Result]
    """Those of the scenario's own scorer and of its baseline."""
    winner: ScenarioModel
    """The better of the two on validation, fitted on train."""
    reranker: Reranker | None
    """The reranker for a release, which like every refit learns from all events. No result depends on it."""
    reported: KeyedHoldout | None
    """The test queries or, without them, the validation queries on which the winner was selected."""


def evaluate_scenario(
    scenario_class: type[Scenario],
    train: Log,
    validation: Log,
    test: Log,
    catalogue: pl.DataFrame,
    model: Model[Any],
    k: int = 20,
    keep_seen: bool = False,
    seed: int = 0,
    trending: Model[Any] | None = None,
    is_test_external: bool = False,
    horizon_days: float = 1,
) -> ScenarioEvaluation:
    """Fit on `train`, fit the reranker on half of `validation`, and compare with the baseline on the other half.

    With `is_test_external`, `test` is no part of the log, so the release's reranker does not learn from it.
    """
    train, validation, test = scenario_class.select_parts(train, validation, test, catalogue)
    context = ScenarioContext(
        train, catalogue, list_item_ids(train, catalogue), model, keep_seen, seed, trending, horizon_days
    )
    scenario = scenario_class(context, scenario_class.fit(context))
    holdouts, reranker, release_reranker = build_holdouts(scenario, validation, test), None, None
    if holdouts.fitted and holdouts.judged and scenario.has_reranker:
        refit_parts = holdouts[:2] if is_test_external else holdouts
        examples = [_build_examples(scenario, queries.holdout) for queries in refit_parts if queries]
        reranker = _fit_reranker(scenario, examples[0])
        release_reranker = _fit_reranker(scenario, Examples.concat(examples))
    parts = {name: queries for name in ("judged", "test") if (queries := getattr(holdouts, name))}
    models = {
        MODEL_NAME: ScenarioModel(scenario, reranker),
        scenario.baseline_name: ScenarioModel(scenario, reranker, is_baseline=True),
    }
    results = [
        Result(name, k, **{part: _measure_model(scorer, keyed.holdout, k) for part, keyed in parts.items()})
        for name, scorer in models.items()
    ]
    winner = select_winner(results) if "judged" in parts else MODEL_NAME
    return ScenarioEvaluation(results, models[winner], release_reranker, holdouts.reported)


def _measure_model(model: Model[Any], holdout: HoldoutSet, k: int) -> Quality:
    lists, _ = rank_items(model, holdout.histories, k, ItemFilter(holdout.keep_seen))
    # A key can have several rows, so paired tests identify a query by its row index.
    row_ids = pl.int_range(len(holdout), eager=True).cast(pl.String)
    return measure_quality(lists, holdout, row_ids, k, [k], np.zeros(holdout.targets.item_count, bool))


def _fit_reranker(scenario: Scenario, examples: Examples) -> Reranker | None:
    """None if there is nothing to learn: no target among the candidates, or no feature besides the first stage."""
    if not len(examples.targets) or len(examples.features) == 1:
        return None
    seed = scenario.context.seed
    return Reranker.fit(
        examples.subsample(seed), Prior(scenario.l2, {FIRST_STAGE_KEY: 1}), scenario.hidden_units, seed
    )


def _build_examples(scenario: Scenario, holdout: HoldoutSet) -> Examples:
    """Return the top candidates of the queries in `holdout` that have a target among them."""
    item_filter, depth = ItemFilter(holdout.keep_seen), scenario.depth

    @torch.no_grad()
    def build_block(rows: Array) -> Examples:
        block = holdout.take(rows)
        first_stage = scenario.build_candidates(block.histories)
        items = first_stage.retrieve(block.histories, depth, item_filter).items
        items = pad(items, (0, depth - items.shape[1]), value=NO_ITEM)
        features = build_features(scenario, block.histories, first_stage, items.clamp(min=0))
        return Examples.from_holdout(block, items, features)

    blocks = split_rows(np.arange(len(holdout)), get_block_size(holdout.targets.item_count))
    return Examples.concat(map_in_threads(build_block, blocks))
