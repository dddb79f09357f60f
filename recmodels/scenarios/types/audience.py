"""The list type `audience`: the users who will buy an item next.

The first stage is the log of the expected number of purchases, so it compares across users:

    rate(user) * (own(item, user) + similar(item, user) + share(item) * size(user))

`rate` is the user's recent baskets over all their baskets, and `size` their purchases. `own` counts their
purchases of the item, `similar` those of its neighbours, and `share` is the item's fraction of recent events.
All counts decay, with half-lives in units of the median event age, so they suit news and furniture alike.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import polars as pl
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log, find_indices
from recmodels.errors import InputError
from recmodels.models.item_statistics import compute_decay
from recmodels.models.repeats.model import RepeatModel
from recmodels.numerics.sparse import keep_top_entries
from recmodels.ranking.examples import Features
from recmodels.ranking.item_to_item import gather_sparse, pack_sparse, unpack_sparse
from recmodels.ranking.reranker import USER_PREFIX
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.truncated_scores import TruncatedScores
from recmodels.scenarios.buyer_statistics import (
    ACTIVITY_PREFIX,
    NEIGHBOUR_COUNT,
    BuyerStatistics,
    UserPrior,
    count_purchases,
    transpose_histories,
)
from recmodels.scenarios.item_neighbours import find_item_neighbours
from recmodels.scenarios.scenario import Scenario, ScenarioContext

NEIGHBOURS_PREFIX = "neighbours"
MIN_REPEATED_SHARE = 0.1
"""The share of pairs with several events from which a repeat model is worth its cost."""


class Audience(Scenario):
    """A query is an item, and its entries are the users with an event on it."""

    baseline_name = "recency and frequency"
    depth, hidden_units = 200, 0

    def __init__(self, context: ScenarioContext, state: Arrays) -> None:
        super().__init__(_remove_sessions(context), state)

    @classmethod
    def select_parts(cls, train: Log, validation: Log, test: Log, catalogue: pl.DataFrame) -> list[Log]:
        return [part.remove_sessions() for part in (train, validation, test)]

    @classmethod
    def fit(cls, context: ScenarioContext) -> Arrays:
        context = _remove_sessions(context)
        if not len(context.log):
            raise InputError(
                "the scenario type 'audience' lists users, but the log has only anonymous sessions"
            )
        histories = context.histories
        time_unit = float(np.median(histories.ages)) or 1
        weights = histories.to_matrix(compute_decay(histories.ages, time_unit))
        neighbours = find_item_neighbours(weights, NEIGHBOUR_COUNT).power(2)
        neighbours = sp.diags_array(1 / (neighbours.sum(1) + 1e-9)) @ neighbours
        neighbours.resize(histories.item_count + 1, histories.item_count + 1)
        state = {"time_unit": np.array([time_unit]), **pack_sparse(neighbours, NEIGHBOURS_PREFIX)}
        if np.mean(histories.counts > 1) >= MIN_REPEATED_SHARE:
            state |= RepeatModel.fit(histories, context.time_scales, context.seed).to_state()
        return state

    @property
    def listed_ids(self) -> pl.Series:
        return self.context.log.ids.users

    def list_keys(self) -> pl.Series:
        return self.context.log.ids.items

    def build_queries(self, keys: pl.Series) -> Histories:
        return self._queries.take(find_indices(keys, self.list_keys()))

    def build_holdout(self, past: Log, future: Log) -> tuple[pl.Series, HoldoutSet]:
        """Users and items that the context's log lacks are no targets."""
        ids, keep_seen = self.context.log.ids, self.context.keep_seen
        queries = self._queries if past is self.context.log else self._build_all_queries(past)
        targets = transpose_histories(future.select_targets().to_histories(ids), ids)
        excluded_rows, excluded_users = queries.find_excluded(keep_seen)
        is_excluded = sp.csr_array(
            (np.ones(len(excluded_rows), bool), (excluded_rows, excluded_users)),
            (len(queries), queries.item_count),
        )
        if len(targets.items):
            targets = targets.filter_entries(~is_excluded[targets.rows, targets.items])
        rows = np.flatnonzero(targets.lengths)
        holdout = HoldoutSet(queries, targets, targets.lengths, queries.users, keep_seen)
        return ids.items.gather(rows), holdout.take(rows)

    def build_baseline(self, queries: Histories) -> ScoreMatrix:
        """Decayed purchases of the item, plus decayed purchases of any item relative to the most active user."""
        statistics = _get_statistics(queries)
        purchases = queries.to_matrix(count_purchases(queries) * statistics.compute_decay(queries, 0.5))
        return _SparsePlusPrior(purchases, np.ones(len(queries), np.float32), statistics.activity)

    def build_candidates(self, queries: Histories) -> ScoreMatrix:
        statistics = _get_statistics(queries)
        rates = statistics.compute_own_rates(queries) + statistics.compute_similar_rates(queries)
        return _SparsePlusPrior(rates, statistics.item_shares[queries.users], statistics.purchase_rates)

    def build_features(self, queries: Histories, candidates: Tensor) -> Features:
        statistics, users = _get_statistics(queries), candidates.numpy()
        features = {
            key: torch.from_numpy(values[users])
            for key, values in statistics.users.items()
            if key.startswith(ACTIVITY_PREFIX)
        }
        ages, purchase_counts = queries.ages / statistics.time_unit, count_purchases(queries)
        pair_values = {
            "purchases": np.log1p(3 * purchase_counts),
            "other_events": np.log1p(3 * (queries.counts - purchase_counts) * np.exp2(-4 * ages)),
            "age": np.log(ages + 0.03),
            "recency": np.exp(-15 * ages),
        }
        # One lookup serves all features of a pair. Entry 0 stands for a user without an event on the item.
        entry_numbers = sp.csr_array(
            (np.arange(1, len(ages) + 1), queries.items, queries.indptr), (len(queries), queries.item_count)
        )
        entries = entry_numbers[np.indices(users.shape)[0].ravel(), users.ravel()].reshape(users.shape)
        for key, values in pair_values.items():
            features[key] = torch.from_numpy(np.append(0, values).astype(np.float32)[entries])
        if statistics.repeat_log_odds is not None:
            features["has_event"] = torch.from_numpy(entries > 0).float()
            log_odds = gather_sparse(statistics.repeat_log_odds[queries.users], candidates)
            features["repeat"] = logsigmoid(log_odds) * features["has_event"]
        similar = gather_sparse(statistics.compute_similar_rates(queries), candidates)
        features["similar"] = (similar / torch.from_numpy(statistics.users["rate"][users]) + 0.01).log()
        item_values = {
            "item_share": statistics.item_shares[queries.users],
            "item_repeats": (queries.to_matrix(queries.counts).sum(1) + 1) / (queries.lengths + 1),
        }
        for key, values in item_values.items():
            features[USER_PREFIX + key] = (
                torch.from_numpy(values).float().log()[:, None].expand_as(candidates)
            )
        return features

    @cached_property
    def _queries(self) -> Histories:
        return self._build_all_queries(self.context.log)

    def _build_all_queries(self, log: Log) -> Histories:
        """The query of each item, then an empty one, which `UNKNOWN` selects."""
        ids, state = self.context.log.ids, {key: torch.tensor(values) for key, values in self.state.items()}
        neighbours = unpack_sparse(state, NEIGHBOURS_PREFIX, len(ids.items) + 1)
        histories = self.context.histories if log is self.context.log else log.to_histories(ids)
        repeat_model = RepeatModel.from_state(self.state)
        statistics = BuyerStatistics(log, histories, ids, neighbours, state["time_unit"].item(), repeat_model)
        buyers = {field.name: getattr(statistics.buyers, field.name) for field in fields(Histories)}
        return _Queries(**buyers, statistics=statistics)


@dataclass(frozen=True, kw_only=True)
class _Queries(Histories):
    statistics: BuyerStatistics
    """Those of the log of the queries. For the test part, it is newer than the fit."""


def _remove_sessions(context: ScenarioContext) -> ScenarioContext:
    """A campaign cannot reach an anonymous session, so none is a candidate or a target."""
    log = context.log.remove_sessions()
    return context if log is context.log else replace(context, log=log)


def _get_statistics(queries: Histories) -> BuyerStatistics:
    assert isinstance(queries, _Queries)
    return queries.statistics


@dataclass(frozen=True)
class _SparsePlusPrior(TruncatedScores):
    """log(sparse[row, user] + scales[row] * prior[user]), where no term is negative."""

    sparse: sp.csr_array
    scales: Array
    prior: UserPrior

    def to_dense(self) -> Tensor:
        scores = torch.from_numpy(self.sparse.toarray())
        return scores.addr_(torch.tensor(self.scales), torch.tensor(self.prior.values)).log_()

    def gather(self, candidates: Tensor) -> Tensor:
        priors = self.scales[:, None] * self.prior.values[candidates.numpy()]
        return (gather_sparse(self.sparse, candidates) + torch.from_numpy(priors)).log()

    def select_top(self, limit: int) -> sp.csr_array:
        """Only an entry of `sparse` can outscore the users with the top `limit` priors."""
        top_users, row_count = np.sort(self.prior.order[:limit]), len(self.scales)
        indptr = np.arange(row_count + 1, dtype=np.int32) * len(top_users)
        placeholders = np.full(indptr[-1], np.finfo(np.float32).tiny, np.float32)
        scores = self.sparse + sp.csr_array(
            (placeholders, np.tile(top_users, row_count), indptr), self.sparse.shape
        )
        scores.data += np.repeat(self.scales, np.diff(scores.indptr)) * self.prior.values[scores.indices]
        scores = keep_top_entries(scores, limit)
        scores.data = np.log(scores.data)
        return scores
