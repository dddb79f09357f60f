"""The list type `trending`: the items of each category, and of the whole shop, that will be bought next.

The first stage counts an item's buyers with the weight (1 + 64 * age) ** -1.5, where ages are in units of the
median age. Unlike a half-life, a power law suits both fast and slow items. The reranker adds counts at several
half-lives, and thereby adapts to the horizon of validation.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
import scipy.sparse as sp
import torch
from torch import Tensor

from recmodels.data.histories import Array, Arrays, Histories, argsort_rows
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log, find_indices
from recmodels.models.item_statistics import TREND_PRIOR, compute_decay
from recmodels.ranking.examples import Features
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.truncated_scores import TruncatedScores
from recmodels.scenarios.categories import WHOLE_SHOP, split_categories
from recmodels.scenarios.scenario import Scenario, ScenarioContext

DECAY_RATES = (0, 1, 4, 16, 64, 256, 2048)
"""The number of half-lives in the median age, for each feature."""
FEATURE_PREFIX = "trend."
MAX_HOLDOUT_USERS = 10_000


class TrendingByCategory(Scenario):
    """A query has no entries, and its `users` value is the index of its category in `list_keys`."""

    baseline_name = "popularity"
    hidden_units = 0

    @classmethod
    def fit(cls, context: ScenarioContext) -> Arrays:
        histories = context.histories
        time_unit = float(np.median(histories.ages)) or 1
        is_bought = np.True_ if histories.target_counts is None else histories.target_counts > 0
        ages = histories.ages / time_unit
        purchase_ages = ages
        if histories.target_times is not None:
            purchase_ages = replace(histories, times=histories.target_times).ages / time_unit

        def compute_log_counts(weights: Array, prior: float) -> Array:
            counts = np.bincount(histories.items, weights, histories.item_count)
            return np.log(counts + prior).astype(np.float32)

        state = {
            f"{FEATURE_PREFIX}{rate}": compute_log_counts(
                is_bought * compute_decay(purchase_ages * rate, 1), TREND_PRIOR
            )
            for rate in DECAY_RATES
        }
        weights = np.where(is_bought, (1 + 64 * purchase_ages) ** -1.5, 0)
        if histories.target_counts is not None:
            state[FEATURE_PREFIX + "events"] = compute_log_counts(compute_decay(ages * 4, 1), TREND_PRIOR)
        return state | {"scores": compute_log_counts(weights, 1e-6)}

    def list_keys(self) -> pl.Series:
        return self._memberships["key"].unique().sort()

    def resolve_keys(self, names: pl.Series) -> pl.Series:
        """Return the key that equals each of `names` apart from case and spacing, or null."""
        keys = self.list_keys()
        return _normalize_categories(names).replace_strict(
            _normalize_categories(keys), keys, default=None, return_dtype=pl.String
        )

    def build_queries(self, keys: pl.Series) -> Histories:
        return self._build_queries(find_indices(self.resolve_keys(keys).fill_null(""), self.list_keys()))

    def build_holdout(self, past: Log, future: Log) -> tuple[pl.Series, HoldoutSet]:
        """There is a row for each user of `future` and each category of their targets, as for a visit to its page."""
        purchases = future.select_targets().to_histories(self.context.log.ids)
        users = np.random.default_rng(0).permutation(np.flatnonzero(purchases.lengths))[:MAX_HOLDOUT_USERS]
        purchases, keys = purchases.take(users), self.list_keys()
        entries = self._members.T.tocsr()[purchases.items].tocoo()
        visits, rows = np.unique(
            purchases.rows[entries.row].astype(np.int64) * len(keys) + entries.col, return_inverse=True
        )
        shape = len(visits), purchases.item_count
        targets = Histories.from_matrix(
            sp.coo_array((entries.data, (rows, purchases.items[entries.row])), shape)
        )
        user_rows, categories = np.divmod(visits, len(keys))
        holdout = HoldoutSet(self._build_queries(categories), targets, targets.lengths, users[user_rows])
        return keys.gather(categories), holdout

    def build_baseline(self, queries: Histories) -> ScoreMatrix:
        return _CategoryScores(self._items_by_popularity, queries.users, self.state[f"{FEATURE_PREFIX}0"])

    def build_candidates(self, queries: Histories) -> ScoreMatrix:
        return _CategoryScores(self._items_by_score, queries.users, self.state["scores"])

    def build_features(self, queries: Histories, candidates: Tensor) -> Features:
        return {
            key: torch.from_numpy(values[candidates.numpy()])
            for key, values in self.state.items()
            if key.startswith(FEATURE_PREFIX)
        }

    def _build_queries(self, categories: Array) -> Histories:
        empty = Histories.from_matrix(sp.csr_array((len(categories), len(self.listed_ids))))
        return replace(empty, users=categories)

    @cached_property
    def _memberships(self) -> pl.DataFrame:
        """The distinct pairs of `key` and `item`, an index in `listed_ids`."""
        items = self.listed_ids.rename("item_id").to_frame().with_row_index("item")
        cells = items.join(self.context.catalogue.select("item_id", "category"), "item_id")
        members = cells.join(_list_cell_keys(cells["category"]), "category").select("key", "item")
        return pl.concat([items.select(key=pl.lit(WHOLE_SHOP), item="item"), members]).unique()

    @cached_property
    def _members(self) -> sp.csr_array:
        """A row of items for each key, then an empty row, which `UNKNOWN` selects."""
        keys, pairs = self.list_keys(), self._memberships
        cells = find_indices(pairs["key"], keys), pairs["item"].to_numpy().astype(np.int32)
        return sp.csr_array((np.ones(len(pairs), np.float32), cells), (len(keys) + 1, len(self.listed_ids)))

    @cached_property
    def _items_by_score(self) -> sp.csr_array:
        return _sort_rows(self._members, self.state["scores"])

    @cached_property
    def _items_by_popularity(self) -> sp.csr_array:
        return _sort_rows(self._members, self.state[f"{FEATURE_PREFIX}0"])


@dataclass(frozen=True)
class _CategoryScores(TruncatedScores):
    """`item_scores` for the items of each row's category, and -inf for the others."""

    members: sp.csr_array
    """The items of each category, by descending score."""
    categories: Array
    item_scores: Array

    def to_dense(self) -> Tensor:
        categories, rows = np.unique(self.categories, return_inverse=True)
        is_member = self.members[categories].toarray() > 0
        return torch.from_numpy(np.where(is_member, self.item_scores, np.float32(-np.inf))[rows])

    def gather(self, candidates: Tensor) -> Tensor:
        return torch.from_numpy(self.item_scores[candidates.numpy()])

    def select_top(self, limit: int) -> sp.csr_array:
        bounds = self.members.indptr
        lengths = np.diff(bounds)[self.categories].clip(max=limit)
        indptr = np.append(0, lengths.cumsum())
        entries = np.repeat(bounds[:-1][self.categories] - indptr[:-1], lengths) + np.arange(indptr[-1])
        items = self.members.indices[entries]
        return sp.csr_array((self.item_scores[items], items, indptr), (len(lengths), len(self.item_scores)))


def _sort_rows(members: sp.csr_array, item_scores: Array) -> sp.csr_array:
    """A copy of `members` in which each row's column indices are in descending order of `item_scores`."""
    item_ranks = np.argsort(np.argsort(-item_scores, kind="stable"))
    order = argsort_rows(item_ranks[members.indices], members.indptr)
    return sp.csr_array((members.data, members.indices[order], members.indptr), members.shape)


def _list_cell_keys(cells: pl.Series) -> pl.DataFrame:
    """Return each distinct `category` cell with each `key`: its paths and their ancestors, in one spelling."""
    levels = (
        cells.rename("category")
        .drop_nulls()
        .value_counts(name="count")
        .with_columns(levels=pl.col("category").str.split("|"))
        .explode("levels")
        .with_columns(pl.col("levels").str.split(">"))
    )
    prefixes = (
        levels.with_columns(depth=pl.int_ranges(1, pl.col("levels").list.len() + 1))
        .explode("depth")
        .with_columns(key=pl.col("levels").list.head("depth").list.join(">").str.strip_chars())
        .filter(pl.col("key") != "")
        .sort("count", "key", descending=[True, False])
    )
    return prefixes.select("category", pl.first("key").over(_normalize_categories(prefixes["key"])))


def _normalize_categories(names: pl.Series) -> pl.Series:
    return split_categories(names).list.join("|")
