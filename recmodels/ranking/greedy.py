"""Greedy selection of a list from a pool of candidates, under caps, boosts and diversity."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from recmodels.data.histories import Array, Histories
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.conditions import evaluate_all
from recmodels.ranking.filters import Candidates, CategoryCap, ItemFilter
from recmodels.ranking.model import Model

CANDIDATES_PER_RANK = 5
"""A pool holds this multiple of k."""
MIN_REORDERED_CANDIDATES = 100
"""The minimum pool of boosts and diversity. Relevance falls from 1 at rank 1 to 0 at this rank."""
CHUNK_CANDIDATES = 2**14
"""The number of candidates per step of the selection, which bounds the memory of their similarities."""


def get_pool_size(k: int, item_filter: ItemFilter) -> int:
    """The number of candidates from which a pass selects `k`."""
    if item_filter.is_reordering:
        return max(CANDIDATES_PER_RANK * k, MIN_REORDERED_CANDIDATES)
    if item_filter.category_cap:
        return CANDIDATES_PER_RANK * k
    return k if item_filter.placed is None else k + item_filter.placed.shape[1]


def retrieve_lists(model: Model[Any], histories: Histories, k: int, item_filter: ItemFilter) -> Candidates:
    """`model.retrieve`, under the rules of `item_filter` that depend on the other items of a list."""
    cap, placed = item_filter.category_cap, item_filter.placed
    if cap is None and placed is None and not item_filter.is_reordering:
        return model.retrieve(histories, k, item_filter)
    rows = np.arange(len(histories))
    placed = np.empty((len(rows), 0), np.int64) if placed is None else placed
    items, scores = np.full((len(rows), k), NO_ITEM), np.full((len(rows), k), -np.inf, np.float32)
    listed, pass_filter = placed, item_filter
    while True:
        pool = model.retrieve(histories.take(rows), get_pool_size(k, item_filter), pass_filter)
        pool_items, pool_scores = pool.items.cpu().numpy(), pool.scores.float().cpu().numpy()
        columns = select_greedily(listed, pool_items, k, pass_filter)
        ranks = (items[rows] != NO_ITEM).sum(1, keepdims=True) + np.arange(k)
        indices, steps = ((columns != NO_ITEM) & (ranks < k)).nonzero()
        targets, sources = (rows[indices], ranks[indices, steps]), (indices, columns[indices, steps])
        items[targets], scores[targets] = pool_items[sources], pool_scores[sources]
        # Incomplete rows retrieve again, so that a reranker also orders their remaining categories.
        rows = rows[(items[rows, -1] == NO_ITEM) & (pool_items[:, -1] != NO_ITEM)]
        if cap is None or not len(rows):
            break
        listed, pass_filter = np.hstack([placed[rows], items[rows]]), item_filter.take(rows)
        forbidden = to_tensor(_find_capped_items(listed, cap)[:, : histories.item_count], model.device)
        if pass_filter.forbidden is not None:
            forbidden |= pass_filter.forbidden
        pass_filter = replace(pass_filter, forbidden=forbidden, search=None)
    if not item_filter.is_reordering:
        order = np.argsort(-scores, stable=True)
        items, scores = np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)
    return Candidates(torch.from_numpy(items), torch.from_numpy(scores))


def select_greedily(listed: Array, pool: Array, count: int, item_filter: ItemFilter) -> Array:
    """The columns of `pool` to append to the items `listed`, padded with `NO_ITEM`; shape (rows, count).

    Each step selects, among the items that the cap admits, the one with the highest maximal marginal relevance
    (Carbonell and Goldstein, 1998): (1 - weight) * relevance - weight * max(cosine with a listed item).
    """
    rows, step = np.arange(len(pool)), max(1, CHUNK_CANDIDATES // pool.shape[1])
    chunks = np.split(rows, rows[step::step])
    return np.vstack(
        [_select_chunk(listed[chunk], pool[chunk], count, item_filter.take(chunk)) for chunk in chunks]
    )


def _select_chunk(listed: Array, pool: Array, count: int, item_filter: ItemFilter) -> Array:
    items, offset = np.hstack([listed, pool]), listed.shape[1]
    is_eligible = (items != NO_ITEM) & (items[:, :, None] != listed[:, None]).all(2)
    cap, diversity = item_filter.category_cap, item_filter.diversity
    capacities = _Capacities(items, cap) if cap else None
    similarities = _Similarities(items, diversity.vectors) if diversity else None
    relevance = np.pad(_compute_relevance(pool, item_filter), ((0, 0), (offset, 0)))
    selected = np.full((len(pool), count), NO_ITEM)
    for step in range(-offset, count):
        if step < 0:  # a listed item
            columns = np.full(len(pool), offset + step)
            rows = np.flatnonzero(listed[:, step] != NO_ITEM)
        else:
            gains = relevance
            if diversity and similarities:
                gains = (1 - diversity.weight) * relevance - diversity.weight * similarities.maxima
            if capacities:
                is_eligible &= capacities.find_admitted()
            columns, rows = (
                np.where(is_eligible, gains, -np.inf).argmax(1),
                np.flatnonzero(is_eligible.any(1)),
            )
            if not len(rows):
                break
            selected[rows, step] = columns[rows] - offset
        is_eligible[rows, columns[rows]] = False
        if capacities:
            capacities.record_items(rows, columns[rows])
        if similarities:
            similarities.record_items(rows, columns[rows])
    return selected


def _compute_relevance(pool: Array, item_filter: ItemFilter) -> Array:
    """1 - log(rank / boost factor) / log(100). Unlike scores, ranks have the same scale in every model."""
    log_ranks = np.tile(np.log(np.arange(1, pool.shape[1] + 1)), (len(pool), 1))
    for conditions, factor in item_filter.boosts:
        is_boosted = evaluate_all(conditions, item_filter.get_rows(len(pool)), pool.clip(min=0))
        log_ranks -= is_boosted * np.log(factor) * (1 + 1e-9)  # the higher factor wins a tie
    return 1 - log_ranks / np.log(MIN_REORDERED_CANDIDATES)


class _Capacities:
    """The remaining capacity of the (row, category) pairs that occur in `items`."""

    def __init__(self, items: Array, cap: CategoryCap) -> None:
        categories = cap.category_array[items]
        pairs = np.arange(len(items))[:, None, None] * len(cap.limits) + categories
        distinct_pairs, self.pair_indices = np.unique(pairs, return_inverse=True)
        self.remaining = cap.limits[distinct_pairs % len(cap.limits)]

    def record_items(self, rows: Array, columns: Array) -> None:
        self.remaining[self.pair_indices[rows, columns]] -= 1

    def find_admitted(self) -> Array:
        return np.asarray((self.remaining > 0)[self.pair_indices].all(2))


class _Similarities:
    """For each of `items`, the maximum cosine with a recorded item of its row."""

    def __init__(self, items: Array, vectors: sp.csr_array) -> None:
        self.maxima: Array = np.zeros(items.shape)
        # An inverted index by (term, row), so that a product touches only items of the same row.
        by_term = vectors[items.ravel()].tocsc()
        is_start = np.diff(by_term.indices // items.shape[1], prepend=-1, append=-1) != 0
        is_start[by_term.indptr] = True
        starts = np.flatnonzero(is_start)
        self.postings = sp.csr_array((by_term.data, by_term.indices, starts), (len(starts) - 1, items.size))
        self.terms = self.postings.T.tocsr()

    def record_items(self, rows: Array, columns: Array) -> None:
        cosines = self.terms[rows * self.maxima.shape[1] + columns] @ self.postings
        maxima = self.maxima.reshape(-1)
        maxima[cosines.indices] = np.maximum(maxima[cosines.indices], cosines.data)


def _find_capped_items(listed: Array, cap: CategoryCap) -> Array:
    """Whether each item is in `listed` or has a category at its limit; shape (rows, items)."""
    rows, columns = (listed != NO_ITEM).nonzero()
    items = listed[rows, columns]
    pairs, counts = np.unique(rows[:, None] * len(cap.limits) + cap.category_array[items], return_counts=True)
    is_full = np.zeros((len(listed), len(cap.limits)), bool)
    is_full.flat[pairs] = counts >= cap.limits[pairs % len(cap.limits)]
    is_capped = np.asarray(is_full[:, cap.category_array].any(2))
    is_capped[rows, items] = True
    return is_capped
