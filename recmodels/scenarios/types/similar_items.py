"""The list type `similar-items`: the substitutes of an item.

The first stage adds the cosine of two items' user sets, in which long histories weigh less, and the cosine of
their texts. It discounts a candidate whose events are concentrated in a few periods, since items that peak at
the same time share users without being alike. No feature measures a candidate's popularity or recency.
"""

from functools import cached_property

import numpy as np
import polars as pl
import scipy.sparse as sp
import torch
from torch import Tensor

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.embeddings.text import vectorize_items
from recmodels.ranking.examples import Features
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.sparse_candidates import SparseCandidates
from recmodels.scenarios.co_occurrence import (
    CoOccurrence,
    get_term_budget,
    pack_pattern,
    split_groups,
    unpack_pattern,
)
from recmodels.scenarios.item_scenario import MAX_HOLDOUT_QUERIES, ItemScenario, average_items, broadcast_rows
from recmodels.scenarios.scenario import ScenarioContext

CANDIDATE_COUNT = 300
"""The number of candidates per query, to which filters apply."""
LENGTH_POWER = 0.7
"""A user with n items has the weight n ** -LENGTH_POWER."""
PRIOR_USER_COUNT = 3
"""The number of average users that are added to each item, so that one shared user is weak evidence."""
TEXT_WEIGHT = 0.6
"""The weight of the text cosine, after it is scaled to the magnitude of the user cosine."""
SCALE_SAMPLE_SIZE, SCALE_RANK = 300, 10
PERIOD_COUNT, PRIOR_EVENT_COUNT = 12, 3
"""The log is cut into periods of equal event counts. Each item gets extra events that are spread over all."""
SEASONALITY_POWER = 0.35
"""A candidate whose events are in a fraction f of the periods has the discount f ** SEASONALITY_POWER."""
QUERY_FRACTION, MAX_QUERIES_PER_TARGET = 0.03, 100
"""The items of which a held-out item is a target. With fewer, noise decides the comparison with the baseline."""
MIN_TARGET_USERS = 2


class SimilarItems(ItemScenario):
    baseline_name = "cosine"
    hidden_units = 0

    def __init__(self, context: ScenarioContext, state: Arrays) -> None:
        super().__init__(context, state)
        self.users = unpack_pattern(state, np.ones(len(state["indices"]), np.float32), len(self.listed_ids))
        self.user_counts = np.bincount(self.users.indices, minlength=len(self.listed_ids))
        # Texts are not state, so that the items of a newer catalogue get lists without a new fit.
        self.texts = vectorize_items(context.catalogue, self.listed_ids)
        user_cosines = _build_user_cosines(self.users, LENGTH_POWER, PRIOR_USER_COUNT)
        text_cosines = _build_text_cosines(self.texts)
        text_scales = np.full(len(self.listed_ids), _compute_text_scale(user_cosines, text_cosines))
        cosines = CoOccurrence.sum([user_cosines, text_cosines.scale(text_scales, np.ones_like(text_scales))])
        self.discounts = np.ones(len(self.listed_ids), np.float32)
        self.discounts[: len(state["discounts"])] = state["discounts"]
        self.similarities = cosines.scale(np.ones_like(self.discounts), self.discounts)

    @classmethod
    def fit(cls, context: ScenarioContext) -> Arrays:
        users = context.histories.to_matrix()
        users = split_groups(users, np.random.default_rng(context.seed).permutation(users.shape[1]))
        users = users[np.argsort(np.diff(users.indptr), kind="stable")]
        return pack_pattern(users) | {"discounts": _compute_discounts(context.log)}

    @property
    def listed_ids(self) -> pl.Series:
        return self.context.item_ids

    def build_holdout(self, past: Log, future: Log) -> tuple[pl.Series, HoldoutSet]:
        """Each item of `future` is a target of the items that are most distinctive of its new users' histories.

        Every item is a target equally often, so popularity earns nothing. Queries and targets come from
        different periods, so a shared season earns nothing either.
        """
        choices = HoldoutSet.from_logs(past, future, self.context.log.ids)
        histories, targets = choices.histories, choices.targets
        weights = (histories.lengths * targets.lengths).clip(min=1) ** -0.5
        past_users = histories.to_matrix(np.ones(len(histories.items)))
        shared_users = CoOccurrence(targets.to_matrix(weights[targets.rows]).T.tocsr(), past_users)
        totals = weights @ past_users + np.median(np.append(weights, 1))
        cosines = shared_users.scale(np.ones_like(totals), totals**-0.5)
        is_target = sp.diags_array(targets.item_degrees >= MIN_TARGET_USERS, format="csr", dtype=np.float32)
        query_count = min(1 + int(QUERY_FRACTION * targets.item_count), MAX_QUERIES_PER_TARGET)
        pairs = cosines.find_neighbours(is_target, query_count).T.tocsr()
        items = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(pairs.indptr)))[
            :MAX_HOLDOUT_QUERIES
        ]
        pairs, queries = pairs[items], sp.eye_array(pairs.shape[0], format="csr")[items]
        return self.listed_ids.gather(items), self.build_item_holdout(queries, pairs, np.diff(pairs.indptr))

    def build_baseline(self, queries: Histories) -> ScoreMatrix:
        return SparseCandidates(self._plain_cosines.find_neighbours(average_items(queries), CANDIDATE_COUNT))

    def build_candidates(self, queries: Histories) -> ScoreMatrix:
        return SparseCandidates(self.similarities.find_neighbours(average_items(queries), CANDIDATE_COUNT))

    def build_features(self, queries: Histories, candidates: Tensor) -> Features:
        means = average_items(queries)
        rows, items = np.repeat(np.arange(len(queries)), candidates.shape[1]), candidates.numpy().ravel()
        text_cosines = ((means @ self.texts)[rows] * self.texts[items]).sum(1) * self.discounts[items]
        return {
            "text": torch.from_numpy(text_cosines).view(candidates.shape),
            "user.popularity": broadcast_rows(means @ np.log1p(self.user_counts), candidates),
        }

    @cached_property
    def _plain_cosines(self) -> CoOccurrence:
        return _build_user_cosines(self.users, length_power=0, prior_user_count=1e-6)


def _build_user_cosines(users: sp.csr_array, length_power: float, prior_user_count: float) -> CoOccurrence:
    lengths = np.diff(users.indptr)
    weights = lengths.clip(min=1) ** -float(length_power)
    mean_weight = weights @ lengths / users.nnz if users.nnz else 1
    scales = (weights @ users + prior_user_count * mean_weight) ** -0.5
    return CoOccurrence.from_groups(users, weights).scale(scales, scales)


def _build_text_cosines(texts: sp.csr_array) -> CoOccurrence:
    """Return the cosines, in which a frequent term links only items with close texts."""
    item_count = texts.shape[0]
    terms_per_item = texts.nnz // max(1, item_count) + 1
    max_size = max(get_term_budget(item_count) // (4 * terms_per_item), 10)
    # The order of a random projection keeps items with equal texts adjacent.
    projections = texts @ np.random.default_rng(0).standard_normal(texts.shape[1])
    terms = split_groups(texts.T.tocsr(), np.argsort(np.argsort(projections)), max_size)
    return CoOccurrence(terms.T.tocsr(), terms)


def _compute_text_scale(user_cosines: CoOccurrence, text_cosines: CoOccurrence) -> float:
    """Return the factor of `text_cosines`, from the median cosine of each kind at rank `SCALE_RANK` in a sample.

    User cosines are lower in a larger catalogue, where a fixed factor would let text decide alone.
    """
    item_count = user_cosines.right.shape[1]
    sample = sp.eye_array(item_count, format="csr", dtype=np.float32)[:: 1 + item_count // SCALE_SAMPLE_SIZE]
    medians = []
    for cosines in (user_cosines, text_cosines):
        neighbours = cosines.find_neighbours(sample, SCALE_RANK)
        minima = np.minimum.reduceat(neighbours.data, np.unique(neighbours.indptr)[:-1])
        medians.append(np.median(minima) if len(minima) else 1)
    return TEXT_WEIGHT * float(medians[0] / medians[1])


def _compute_discounts(log: Log) -> Array:
    """Return a factor in (0, 1] for each item, which is 1 if its share of the events is constant over time."""
    item_count = len(log.ids.items)
    if not log.has_time or not len(log):
        return np.ones(item_count, np.float32)
    times = log.events["time"].to_physical().to_numpy()
    periods = np.searchsorted(np.quantile(times, np.arange(1, PERIOD_COUNT) / PERIOD_COUNT), times)
    cells = log.events["item"].to_numpy().astype(np.int64) * PERIOD_COUNT + periods
    counts = np.bincount(cells, minlength=item_count * PERIOD_COUNT).reshape(item_count, PERIOD_COUNT)
    # Equal times can leave a period empty.
    counts = counts[:, counts.any(0)]
    period_shares = counts.sum(0) / len(log)
    counts = counts + PRIOR_EVENT_COUNT * period_shares
    concentrations = (np.square(counts / counts.sum(1, keepdims=True)) / period_shares).sum(1)
    return (concentrations**-SEASONALITY_POWER).astype(np.float32)
