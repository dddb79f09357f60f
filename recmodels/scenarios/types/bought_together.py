"""The list type `bought-together`: the complements of an item or of a basket.

C counts shared baskets, of which small and recent ones weigh more, and n is its diagonal. The affinity of a
query item q and an item j is C[q, j] / (n[q]^0.75 n[j]^0.25). The first stage takes its root mean square over the
query's items, so that one strong complement outweighs many weak ones. Popular items would add up over a basket,
but not for one item, so the discount n[j]^0.25 is removed gradually: one item gets the probability C[q, j] / n[q].
"""

import numpy as np
import polars as pl
import scipy.sparse as sp
import torch
from torch import Tensor

from recmodels.data.histories import UNKNOWN, Array, Arrays, Histories, argsort_rows
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log, find_indices
from recmodels.embeddings.svd import compute_right_singular_vectors
from recmodels.ranking.examples import Features
from recmodels.ranking.item_to_item import gather_sparse
from recmodels.ranking.scores import ScoreMatrix
from recmodels.ranking.sparse_candidates import SparseCandidates
from recmodels.scenarios.co_occurrence import CoOccurrence, pack_pattern, split_groups, unpack_pattern
from recmodels.scenarios.item_scenario import MAX_HOLDOUT_QUERIES, ItemScenario, average_items, broadcast_rows
from recmodels.scenarios.scenario import ScenarioContext

MIN_NEIGHBOURS, MAX_NEIGHBOURS, MAX_PAIRS = 100, 300, 2**23
"""Each item stores as many candidates as `MAX_PAIRS` allows, within these bounds. Filters apply to them."""
HALF_WEIGHT_AGE = 0.1
"""The age at which a basket has half its weight. An age is the fraction of all purchases that are newer."""
RECENT_AGE, POPULARITY_AGES = 0.07, (0.003, 0.02, 0.1)
"""The time constants of the reranker's recent counts, and of its popularity features."""
POPULARITY_POWER = 0.25
PRIOR_WEIGHT, PRIOR_BASKET_COUNT = 0.3, 3
"""Added to an item's total weight and to its basket count, so that one shared basket is weak evidence."""
PROBABILITY_UNIT = 0.004
"""Scores and features are linear below this probability, and logarithmic above it."""
VECTOR_SIZE, MAX_FACTORIZED_ENTRIES = 64, 2_000_000
MAX_QUERY_SIZE = 20
"""The maximum number of items in a held-out basket query."""


class BoughtTogether(ItemScenario):
    baseline_name = "shared baskets"
    hidden_units = 0

    @classmethod
    def fit(cls, context: ScenarioContext) -> Arrays:
        """Store each item's top neighbours, with their affinities and their plain and recent basket counts."""
        baskets, item_count = _build_baskets(context.log), len(context.log.ids.items)
        baskets = split_groups(baskets, np.random.default_rng(context.seed).permutation(item_count))
        size_weights = np.diff(baskets.indptr).astype(np.float32) ** -0.5
        ages = (baskets.indptr[:-1] / max(1, baskets.nnz)).astype(np.float32)
        weights = size_weights / (1 + ages / HALF_WEIGHT_AGE)
        totals = weights @ baskets + PRIOR_WEIGHT
        counts = CoOccurrence.from_groups(baskets, weights)
        affinities = counts.scale(totals ** (POPULARITY_POWER - 1), totals**-POPULARITY_POWER)
        neighbour_count = min(max(MAX_PAIRS // max(1, item_count), MIN_NEIGHBOURS), MAX_NEIGHBOURS)
        all_items = sp.eye_array(item_count, format="csr", dtype=np.float32)
        neighbours = affinities.find_neighbours(all_items, neighbour_count).sorted_indices()
        state = pack_pattern(neighbours) | {"affinities": neighbours.data}

        recent_weights = size_weights * np.exp(-ages / RECENT_AGE)
        for name, values, prior in (
            ("plain", np.ones_like(weights), PRIOR_BASKET_COUNT),
            ("recent", recent_weights, PRIOR_WEIGHT),
        ):
            state[f"{name}.counts"] = CoOccurrence.from_groups(baskets, values).gather(neighbours)
            state[f"{name}.totals"] = values @ baskets + prior
        decayed_totals = [
            (size_weights * np.exp(-ages / age)) @ baskets + PRIOR_WEIGHT for age in POPULARITY_AGES
        ]
        state["popularities"] = np.log([totals, *decayed_totals])
        return state | {"vectors": _embed_items(baskets, weights, context.seed)}

    def build_holdout(self, past: Log, future: Log) -> tuple[pl.Series, HoldoutSet]:
        """A query is a random item of a basket in `future` or, in a third of the rows, a random part of it."""
        generator = np.random.default_rng(self.context.seed)
        baskets = _build_baskets(future)
        # Each basket gives up to three queries, so that a short window still fits a reranker.
        rows = generator.permutation(3 * baskets.shape[0])[:MAX_HOLDOUT_QUERIES]
        baskets, is_basket_query = baskets[rows // 3], rows % 3 == 0
        sizes = np.diff(baskets.indptr)
        shuffled_items = baskets.indices[argsort_rows(generator.permutation(baskets.nnz), baskets.indptr)]
        items = find_indices(future.ids.items, self.listed_ids)[shuffled_items]
        query_sizes = np.where(is_basket_query, generator.integers(1, sizes.clip(max=MAX_QUERY_SIZE + 1)), 1)
        entry_rows = np.repeat(np.arange(len(sizes)), sizes)
        is_query = np.arange(len(items)) < (baskets.indptr[:-1] + query_sizes)[entry_rows]
        first_items = items[baskets.indptr[:-1]]
        kept_rows = np.flatnonzero(first_items != UNKNOWN)

        def select_entries(mask: Array) -> sp.csr_array:
            mask = mask & (items != UNKNOWN)
            shape = len(sizes), len(self.listed_ids)
            return sp.csr_array((mask[mask], (entry_rows[mask], items[mask])), shape)[kept_rows]

        target_counts = (sizes - query_sizes)[kept_rows]
        holdout = self.build_item_holdout(select_entries(is_query), select_entries(~is_query), target_counts)
        return self.listed_ids.gather(first_items[kept_rows]), holdout

    def build_baseline(self, queries: Histories) -> ScoreMatrix:
        return SparseCandidates(queries.to_matrix() @ self._get_pairs("plain.counts"))

    def build_candidates(self, queries: Histories) -> ScoreMatrix:
        items = np.unique(queries.items)
        means, log_totals = average_items(queries), self.state["popularities"][0]
        scores = (means[:, items] @ self._get_pairs("affinities")[items].power(2)).sqrt()
        rows = np.repeat(np.arange(len(queries)), np.diff(scores.indptr))
        log_ratios = log_totals[scores.indices] - (means @ log_totals)[rows]
        scores.data *= np.exp(POPULARITY_POWER * log_ratios / queries.lengths[rows])
        return SparseCandidates((scores / PROBABILITY_UNIT).log1p())

    def build_features(self, queries: Histories, candidates: Tensor) -> Features:
        means, items = average_items(queries), candidates.numpy()
        vectors, popularities = self.state["vectors"], self.state["popularities"]
        cosines = (vectors[items] @ (means @ vectors)[:, :, None])[:, :, 0]
        features = {
            "vector_similarity": torch.from_numpy(cosines),
            "user.inverse_size": broadcast_rows(1 / queries.lengths.clip(min=1), candidates),
            "user.popularity": broadcast_rows(means @ popularities[0], candidates),
        }
        for index, values in enumerate(popularities):
            features[f"popularity.{index}"] = torch.from_numpy(values[items])
        for name in ("plain", "recent"):
            shares = queries.to_matrix(means.data / self.state[f"{name}.totals"][queries.items])
            probabilities = gather_sparse(shares @ self._get_pairs(f"{name}.counts"), candidates)
            features[f"probability.{name}"] = (probabilities / PROBABILITY_UNIT).log1p()
        return features

    def _get_pairs(self, key: str) -> sp.csr_array:
        return unpack_pattern(self.state, self.state[key], len(self.listed_ids))


def _build_baskets(log: Log) -> sp.csr_array:
    """Return the baskets of at least two distinct target items, newest first; shape (baskets, items)."""
    log = log.select_targets()
    indices, items = log.basket_indices, log.events["item"].to_numpy()
    shape = indices.max(initial=-1) + 1, len(log.ids.items)
    baskets = sp.csr_array((np.ones(len(log), bool), (indices, items)), shape).astype(np.float32)
    times = np.zeros(shape[0], np.int64)
    if log.has_time:
        times[indices] = log.events["time"].to_physical().to_numpy()
    # Baskets with equal times are shuffled, because their indices follow the user ids.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(baskets.indptr) > 1))
    return baskets[rows[np.argsort(-times[rows], kind="stable")]]


def _embed_items(baskets: sp.csr_array, weights: Array, seed: int) -> Array:
    """Return unit vectors from an SVD of the newest `baskets`, whose cosines smooth the counts of rare pairs."""
    if not baskets.nnz:
        return np.zeros((baskets.shape[1], 1), np.float32)
    basket_count = np.searchsorted(baskets.indptr[:-1], MAX_FACTORIZED_ENTRIES)
    baskets, weights = baskets[:basket_count], weights[:basket_count]
    matrix = (
        sp.diags_array(weights**0.5) @ baskets @ sp.diags_array((weights @ baskets + PRIOR_WEIGHT) ** -0.5)
    )
    basis, singular_values = compute_right_singular_vectors(matrix, VECTOR_SIZE, seed, passes=2)
    vectors = basis * singular_values
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
