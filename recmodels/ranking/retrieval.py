"""Top-k lists for any number of histories: by exact search in blocks or, at scale, by approximate search."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from recmodels.data.histories import Array, Histories
from recmodels.errors import TrainingError
from recmodels.numerics.parallel import map_in_threads
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.conditions import PairCondition, evaluate_all, group_rows
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.greedy import get_pool_size, retrieve_lists
from recmodels.ranking.model import Model
from recmodels.ranking.search import ApproximateSearch
from recmodels.ranking.search_policy import MIN_RECALL, RECALL_SAMPLE_SIZE, SearchReport, is_approximate

BLOCK_SCORES = {"cpu": 2**22, "cuda": 2**28}
"""Scores per block. On a CPU, a block that stays in the cache is the fastest."""
BLOCK_CANDIDATES = 2**16
"""In an approximate search, the proposed candidates and the history entries per block."""
CANDIDATES_PER_ITEM = (1.5, 2, 3, 4, 6, 8, 12, 16)
CELL_COUNTS = (2, 4, 6, 8, 16, 32, 64, 128)
"""The successive widths of an approximate search."""
MIN_INDEXED_SHARE = 1 / 20
"""A row whose conditions permit a smaller share of the items scores all of those, and uses no index."""
SHARE_SAMPLE_SIZE = 256

Lists = tuple[Array, Array]


def get_block_size(item_count: int, device: str = "cpu") -> int:
    """Histories per block. Each block reads all item vectors, so a large catalogue exceeds `BLOCK_SCORES`."""
    score_count = BLOCK_SCORES[torch.device(device).type]
    return max(score_count // item_count, min(8 * score_count // item_count, 100), 16)


def rank_items(
    model: Model[Any],
    histories: Histories,
    k: int,
    item_filter: ItemFilter | None = None,
    block_size: int | None = None,
    report_search: Callable[[SearchReport], None] = lambda report: None,
) -> Lists:
    """Each history's top `k` item indices, padded with `NO_ITEM`, and their scores; shape (histories, k).

    Where `is_approximate` holds, `report_search` receives the measured recall of the search.
    """
    k, item_filter = min(k, histories.item_count), item_filter or ItemFilter()
    if is_approximate(len(histories), histories.item_count, model.device):
        return rank_approximately(model, histories, k, item_filter, report_search)
    return rank_exactly(model, histories, k, item_filter, block_size)


def rank_exactly(
    model: Model[Any], histories: Histories, k: int, item_filter: ItemFilter, block_size: int | None = None
) -> Lists:
    block_size = block_size or get_block_size(histories.item_count, model.device)
    return _rank_blocks(model, histories, k, item_filter, split_rows(np.arange(len(histories)), block_size))


def split_rows(rows: Array, block_size: int) -> list[Array]:
    return np.split(rows, range(block_size, len(rows), block_size))


def rank_approximately(
    model: Model[Any],
    histories: Histories,
    k: int,
    item_filter: ItemFilter,
    report_search: Callable[[SearchReport], None],
) -> Lists:
    """`rank_items` without scoring all items: by indexes or, in rows with selective conditions, by enumeration."""
    permitted_items = torch.arange(histories.item_count)
    if item_filter.forbidden is not None:
        permitted_items = permitted_items[~item_filter.forbidden]
    search = ApproximateSearch(permitted_items, get_pool_size(k, item_filter), 1)
    if not item_filter.conditions or not len(permitted_items):
        return _rank_by_indexes(model, histories, k, item_filter, search, report_search)
    first_rows, groups = group_rows(item_filter.conditions, item_filter.get_rows(len(histories)))
    shares = _estimate_permitted_shares(item_filter.conditions, first_rows, permitted_items.numpy())[groups]
    order = np.lexsort((groups, shares))  # a block's cost grows with its groups and its largest share
    selective_rows, rows = np.split(order, [np.count_nonzero(shares < MIN_INDEXED_SHARE)])
    exhaustive_filter = replace(item_filter, search=search, is_exhaustive=True)
    items, scores = _rank_blocks(
        model,
        histories,
        k,
        exhaustive_filter,
        split_rows(selective_rows, get_block_size(histories.item_count)),
    )
    items[rows], scores[rows] = _rank_by_indexes(
        model, histories.take(rows), k, item_filter.take(rows), search, report_search
    )
    return items, scores


def _estimate_permitted_shares(conditions: tuple[PairCondition, ...], rows: Array, items: Array) -> Array:
    """For each of `rows`, the fraction of a sample of `items` for which `conditions` hold."""
    sample = np.random.default_rng(0).permutation(items)[:SHARE_SAMPLE_SIZE]
    blocks = split_rows(rows, get_block_size(len(sample)))
    return np.concatenate([evaluate_all(conditions, block, sample).mean(1) for block in blocks])


def _rank_by_indexes(
    model: Model[Any],
    histories: Histories,
    k: int,
    item_filter: ItemFilter,
    initial_search: ApproximateSearch,
    report_search: Callable[[SearchReport], None],
) -> Lists:
    """Rank with the narrowest search that reaches `MIN_RECALL` on a sample, or else with exact search."""
    search, recall = calibrate_search(model, histories, k, item_filter, initial_search)
    if search is None:
        report_search(SearchReport(recall=1, candidate_count=None))
        return rank_exactly(model, histories, k, item_filter)
    report_search(SearchReport(recall, search.candidate_count))
    items, scores = _rank_proposals(model, histories, k, replace(item_filter, search=search))
    rows = np.flatnonzero(items[:, -1] == NO_ITEM)
    items[rows], scores[rows] = rank_exactly(model, histories.take(rows), k, item_filter.take(rows))
    return items, scores


def calibrate_search(
    model: Model[Any], histories: Histories, k: int, item_filter: ItemFilter, search: ApproximateSearch
) -> tuple[ApproximateSearch | None, float]:
    """The first search that reaches `MIN_RECALL` on a sample of `histories`, if any, and its recall."""
    rows = np.random.default_rng(0).permutation(len(histories))[:RECALL_SAMPLE_SIZE]
    sample, item_filter = histories.take(rows), item_filter.take(rows)
    expected_items, expected_scores = rank_exactly(model, sample, k, item_filter)
    is_expected = expected_items != NO_ITEM
    if not is_expected.any():
        return None, 1
    # One block of the whole sample, so that the indexes are fitted to all its queries.
    model.retrieve(sample, k, replace(item_filter, search=search))
    list_length = get_pool_size(k, item_filter)
    for factor, cell_count in zip(CANDIDATES_PER_ITEM, CELL_COUNTS, strict=True):
        search = replace(search, candidate_count=int(factor * max(list_length, 20)), cell_count=cell_count)
        items, scores = _rank_proposals(model, sample, k, replace(item_filter, search=search))
        is_found = (expected_items[:, :, None] == items[:, None]).any(2)
        is_found |= expected_scores == scores  # tied items are interchangeable
        if (recall := float(is_found[is_expected].mean())) >= MIN_RECALL:
            return search, recall
    return None, 1


def _rank_proposals(model: Model[Any], histories: Histories, k: int, item_filter: ItemFilter) -> Lists:
    """Rank with `item_filter.search`, in blocks of similar history length, since the longest sets a block's cost."""
    assert item_filter.search
    order = np.argsort(histories.lengths, kind="stable")
    costs = item_filter.search.candidate_count + histories.lengths[order]
    if item_filter.category_cap:  # its later passes are exact
        costs = np.maximum(costs, BLOCK_CANDIDATES // get_block_size(histories.item_count))
    block_starts = np.flatnonzero(np.diff(costs.cumsum() // BLOCK_CANDIDATES)) + 1
    return _rank_blocks(model, histories, k, item_filter, np.split(order, block_starts))


def _rank_blocks(
    model: Model[Any], histories: Histories, k: int, item_filter: ItemFilter, blocks: list[Array]
) -> Lists:
    """The lists of `histories`, with an empty list for a row that is in none of `blocks`."""
    items = np.full((len(histories), k), NO_ITEM)
    scores = np.full((len(histories), k), -np.inf, np.float32)

    def rank_block(rows: Array) -> None:
        try:
            top = retrieve_lists(model, histories.take(rows), k, item_filter.take(rows))
        except torch.OutOfMemoryError:
            if len(rows) == 1:
                raise TrainingError(
                    "the GPU is out of memory for a block of 1 user: set device=cpu"
                ) from None
        else:
            width = top.items.shape[1]
            items[rows, :width], scores[rows, :width] = top.items.cpu().numpy(), top.scores.cpu().numpy()
            return
        for half in np.array_split(rows, 2):  # outside the handler, whose traceback holds the tensors
            rank_block(half)

    blocks = [rows for rows in blocks if len(rows)]
    if model.device == "cpu":
        map_in_threads(rank_block, blocks)
    else:
        for rows in blocks:
            rank_block(rows)
    if not (scores < np.inf).all():
        raise TrainingError(f"{type(model).__name__} returned scores that are not finite")
    return items, scores
