"""Restrictions on the items that retrieval may return."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.data.histories import Array, Histories
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.top_k import NO_ITEM, select_top_k
from recmodels.ranking.conditions import PairCondition, evaluate_all, group_rows
from recmodels.ranking.search import ApproximateSearch

OVERFETCH_FACTORS = (1, 3, 9, 27)
"""Under `conditions`, the successive multiples of its candidates that an approximate search fetches."""


class Candidates(NamedTuple):
    """Each row's items by descending score, padded with `NO_ITEM` and -inf; shape (rows, count)."""

    items: Tensor
    scores: Tensor


@dataclass(frozen=True)
class CategoryCap:
    """A limit on the items of one category in a list. An item counts towards each of its categories."""

    max_count: int | Array
    """The limit of all categories, or that of each category index."""
    categories: Tensor
    """Each item's category indices from 1, padded with 0; shape (items, max categories per item)."""

    @cached_property
    def category_array(self) -> Array:
        return self.categories.cpu().numpy()

    @cached_property
    def limits(self) -> Array:
        """The limit of each category index. The padding index 0 has none."""
        limits = np.full(self.category_array.max(initial=0) + 1, self.max_count, np.int64)
        limits[0] = np.iinfo(np.int64).max
        return limits


class RankBoost(NamedTuple):
    """Divides by `factor` the rank of an item for which all `conditions` hold."""

    conditions: tuple[PairCondition, ...]
    factor: float


class Diversity(NamedTuple):
    weight: float
    vectors: sp.csr_array
    """A row of unit length, or a zero row, for each item."""


@dataclass(frozen=True)
class ItemFilter:
    """The items that a query may list. The default admits every item that a history does not exclude."""

    keep_seen: bool = False
    forbidden: Tensor | None = None
    """A boolean mask of shape (items,), or (rows, items) where it differs by row."""
    category_cap: CategoryCap | None = None
    """Applied by `rank_items`, because it depends on the final order. So are `placed`, `boosts` and `diversity`."""
    tie_breakers: Tensor | None = None
    """Tiny positive values that replace scores of exactly 0; shape (items,)."""
    search: ApproximateSearch | None = None
    """If set, retrieval scores only the candidates that it proposes. `rank_items` sets it."""
    conditions: tuple[PairCondition, ...] = ()
    """Restrictions that differ by row. Unlike `forbidden`, they need no memory per (row, item) pair."""
    placed: Array | None = None
    """Each row's items that are already listed, padded. They count towards the cap and are not returned."""
    boosts: tuple[RankBoost, ...] = ()
    diversity: Diversity | None = None
    rows: Array | None = None
    """Each row's index in `conditions` and `boosts`; by default 0, 1, 2, ..."""
    is_exhaustive: bool = False
    """Whether `search` proposes every permitted item, for rows whose `conditions` permit few."""

    @property
    def is_reordering(self) -> bool:
        """Whether a list can differ from the order of its scores."""
        return bool(self.boosts or self.diversity)

    def get_rows(self, row_count: int) -> Array:
        return np.arange(row_count) if self.rows is None else self.rows

    def take(self, rows: Array) -> Self:
        """The filter for `histories.take(rows)`."""
        forbidden = self.forbidden
        return replace(
            self,
            forbidden=forbidden if forbidden is None or forbidden.ndim == 1 else forbidden[rows],
            placed=None if self.placed is None else self.placed[rows],
            rows=rows if self.rows is None else self.rows[rows],
        )

    def select_candidates(self, scores: Tensor, histories: Histories, count: int) -> Candidates:
        """The top `count` permitted columns of `scores`, in which the others become -inf."""
        rows, items = histories.find_excluded(self.keep_seen)
        scores[to_tensor(rows, scores.device), to_tensor(items, scores.device)] = -torch.inf
        if self.forbidden is not None:
            scores.masked_fill_(self.forbidden, -torch.inf)
        if self.conditions:
            is_permitted = evaluate_all(self.conditions, self.get_rows(len(scores)), slice(scores.shape[1]))
            scores.masked_fill_(to_tensor(~is_permitted, scores.device), -torch.inf)
        top = Candidates(*select_top_k(scores, count))
        if self.tie_breakers is not None and len(tied_rows := (top.scores == 0).any(1).nonzero()[:, 0]):
            tied_scores = scores[tied_rows]
            untied_scores = tied_scores.where(tied_scores != 0, self.tie_breakers)
            top.items[tied_rows], top.scores[tied_rows] = select_top_k(untied_scores, count)
        return top

    def select_among(self, items: Tensor, scores: Tensor, count: int) -> Candidates:
        """The top `count` of each row of the permitted `items` by `scores`. `items` may be padded."""
        if self.tie_breakers is not None:
            scores = scores.where(scores != 0, self.tie_breakers[items])
        columns, scores = select_top_k(scores.masked_fill(items == NO_ITEM, -torch.inf), count)
        return Candidates(items.gather(1, columns.clamp(min=0)).where(columns != NO_ITEM, NO_ITEM), scores)

    def find_permitted(self, histories: Histories, items: Tensor) -> Tensor:
        """Whether each of `items`, of shape (rows, candidates) and on the CPU, may be listed in its row."""
        rows, excluded_items = histories.find_excluded(self.keep_seen)
        excluded_cells = torch.from_numpy(rows).long() * histories.item_count + torch.tensor(excluded_items)
        excluded_cells = pad(excluded_cells.sort().values, (0, 1), value=2**62)
        cells = torch.arange(len(items))[:, None] * histories.item_count + items
        is_excluded = excluded_cells[torch.searchsorted(excluded_cells, cells)] == cells
        if self.forbidden is not None:
            is_excluded |= self.forbidden.expand(len(items), -1).gather(1, items.clamp(min=0))
        if self.conditions:
            is_match = evaluate_all(self.conditions, self.get_rows(len(items)), items.clamp(min=0).numpy())
            is_excluded |= torch.from_numpy(~is_match)
        return (items != NO_ITEM) & ~is_excluded

    def propose_permitted(self, histories: Histories, find_top: Callable[[int], Tensor]) -> Tensor:
        """The first `search.candidate_count` permitted items of each row of `find_top(count)`, padded."""
        assert self.search
        if self.is_exhaustive:
            items = self._matching_items
            return items.where(replace(self, conditions=()).find_permitted(histories, items), NO_ITEM)
        rows, _ = histories.find_excluded(self.keep_seen)
        count, excluded_count = self.search.candidate_count, int(np.bincount(rows).max(initial=0))
        for factor in OVERFETCH_FACTORS if self.conditions else (1,):
            items = find_top(factor * count + excluded_count).expand(len(histories), -1)
            is_permitted = self.find_permitted(histories, items)
            if ((is_permitted.sum(1) >= count) | (items[:, -1] == NO_ITEM)).all():
                break
        # Column 0 receives the items that are not permitted, and the last column those beyond `count`.
        columns = (is_permitted.cumsum(1) * is_permitted).clamp_(max=count + 1)
        return items.new_full((len(items), count + 2), NO_ITEM).scatter_(1, columns, items)[:, 1:-1]

    def propose_by_item_scores(self, histories: Histories, item_scores: Tensor) -> Tensor:
        """`propose_permitted` for the order of `item_scores`, which all rows share."""
        assert self.search
        return self.propose_permitted(histories, partial(self.search.search_scores, item_scores))

    @cached_property
    def _matching_items(self) -> Tensor:
        """Each row's indexed items for which the `conditions` hold, padded. All terms of a score share them."""
        assert self.search and self.rows is not None
        items = self.search.permitted_items.numpy()
        rows, groups = group_rows(self.conditions, self.rows)
        cells = np.flatnonzero(evaluate_all(self.conditions, rows, items))
        lengths = np.bincount(cells // len(items), minlength=len(rows))
        padded = np.full((len(rows), lengths.max(initial=1)), NO_ITEM)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = items[cells % len(items)]
        return torch.from_numpy(padded[groups])
