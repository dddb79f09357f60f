"""The ranks of pins and new-item slots, and their merge with a model's lists."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import torch

from recmodels.data.histories import Array
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.greedy import select_greedily
from recmodels.scenarios.rules.axis import Axis
from recmodels.scenarios.rules.compiler import CompiledRules
from recmodels.scenarios.rules.items import resolve_item_ids
from recmodels.scenarios.settings import Pin


class FreeRanks:
    """The ranks that no rule has reserved, in lists of `k` items that can hold at most `width`."""

    def __init__(self, k: int, width: int) -> None:
        self.k, self.width, self._reserved_ranks = k, width, set[int]()

    def reserve_rank(self, rank: int) -> int | None:
        """Reserve the first free rank from `rank` on, or else the last before it. A rank above `k` gets none."""
        if rank > self.k or len(self._reserved_ranks) == self.width:
            return None
        ranks = *range(rank, self.width + 1), *range(self.width, 0, -1)
        free_rank = next(candidate for candidate in ranks if candidate not in self._reserved_ranks)
        self._reserved_ranks.add(free_rank)
        return free_rank

    def reserve_slots(self, slots: int | Iterable[int]) -> list[int]:
        """Reserve the ranks `slots` or, for a number, that many evenly spaced ranks that end at `k`."""
        if isinstance(slots, int):
            count = min(slots, self.k)
            slots = [self.k * (index + 1) // count for index in range(count)]
        return sorted(filter(None, map(self.reserve_rank, sorted(set(slots)))))


def place_pins(
    pins: Sequence[Pin], items: Axis, rules: CompiledRules, free_ranks: FreeRanks
) -> tuple[list[int], Array]:
    """Return the ranks of `pins`, and each row's item at each of them, or `NO_ITEM` if a rule forbids it."""
    ranks: dict[int, int] = {}
    pins = sorted(pins, key=lambda pin: pin.rank is None)
    for pin, item_id in zip(pins, resolve_item_ids([pin.item for pin in pins], items), strict=True):
        index = items.members["id"].index_of(item_id)
        if index is not None and index not in ranks and (rank := free_ranks.reserve_rank(pin.rank or 1)):
            ranks[index] = rank
    indices = sorted(ranks, key=ranks.__getitem__)
    pinned = torch.tensor(indices, dtype=torch.int64).expand(len(rules.histories), -1)
    pool = pinned.where(rules.item_filter.find_permitted(rules.histories, pinned), NO_ITEM).numpy()
    if (cap := rules.item_filter.category_cap) and pool.size:
        columns = select_greedily(pool[:, :0], pool, len(indices), ItemFilter(category_cap=cap))
        is_selected = (columns[:, :, None] == np.arange(len(indices))).any(1)
        pool = np.where(is_selected, pool, NO_ITEM)
    return sorted(ranks.values()), pool


class Source(IntEnum):
    MODEL, TRENDING, PIN, NEW_ITEM = range(4)


class Lists(NamedTuple):
    """Arrays of shape (rows, k). `items` is padded with `NO_ITEM`, and `sources` holds values of `Source`."""

    items: Array
    scores: Array
    sources: Array

    @classmethod
    def create_empty(cls, row_count: int, k: int) -> Self:
        shape = row_count, k
        return cls(
            np.full(shape, NO_ITEM),
            np.full(shape, -np.inf, np.float32),
            np.full(shape, Source.MODEL, np.int8),
        )

    def insert_items(self, ranks: Array, items: Array, sources: Array) -> Self:
        """Return the lists with the columns of `items` at `ranks`, and the other entries moved down.

        The inserted entries score -inf, and `sources` has one value for each of `ranks`.
        """
        inserted = np.full(self.items.shape, NO_ITEM)
        inserted[:, ranks - 1] = items
        inserted_sources = np.zeros(self.items.shape[1], self.sources.dtype)
        inserted_sources[ranks - 1] = sources
        is_free = inserted == NO_ITEM
        columns = is_free.cumsum(1) - 1
        insertions: list[Array] = [inserted, np.array(-np.inf, np.float32), inserted_sources]
        return type(self)(
            *(
                np.where(is_free, np.take_along_axis(values, columns, 1), inserted_values)
                for values, inserted_values in zip(self, insertions, strict=True)
            )
        )

    def make_scores_monotonic(self) -> Self:
        """Raise each score to the highest below it. A trailing -inf becomes the row's lowest score, or 0."""
        scores = np.maximum.accumulate(self.scores[:, ::-1], 1)[:, ::-1]
        is_finite = np.isfinite(scores)
        lowest = np.nan_to_num(scores.min(1, keepdims=True, where=is_finite, initial=np.inf), posinf=0)
        return self._replace(scores=np.where(is_finite, scores, lowest))
