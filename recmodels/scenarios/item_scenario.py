"""The queries and holdout sets of the list types whose key is an item id."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import polars as pl
import scipy.sparse as sp
import torch
from torch import Tensor

from recmodels.data.histories import UNKNOWN, Array, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import find_indices
from recmodels.scenarios.scenario import Scenario

MAX_HOLDOUT_QUERIES = 3000
"""The size of a holdout set, to which the cost of the reranker's fit is proportional."""


class ItemScenario(Scenario):
    """A list type whose query is an unknown user with one item, or with all items of a basket."""

    depth = 50

    def list_keys(self) -> pl.Series:
        return self._sorted_ids[0]

    def build_queries(self, keys: pl.Series) -> Histories:
        items = self._find_items(keys)
        is_known = items != UNKNOWN
        return self._build_histories(np.append(0, is_known.cumsum()), items[is_known])

    def build_basket_query(self, item_ids: Iterable[str]) -> Histories:
        """Return one query with all of `item_ids`. Unknown and repeated ids are ignored."""
        items = np.unique(self._find_items(pl.Series(list(item_ids), dtype=pl.String)))
        items = items[items != UNKNOWN]
        return self._build_histories(np.array([0, len(items)]), items)

    def build_item_holdout(
        self, queries: sp.csr_array, targets: sp.csr_array, target_counts: Array
    ) -> HoldoutSet:
        """`queries` and `targets` have one row per query, whose entries are indices of `listed_ids`."""
        histories = [
            self._build_histories(matrix.indptr, matrix.sorted_indices().indices)
            for matrix in (queries, targets)
        ]
        return HoldoutSet(histories[0], histories[1], target_counts, np.arange(len(target_counts)))

    @cached_property
    def _sorted_ids(self) -> tuple[pl.Series, Array]:
        """The sorted `listed_ids`, and the index of each, followed by `UNKNOWN`."""
        order = self.listed_ids.arg_sort()
        return self.listed_ids.gather(order), np.append(order.to_numpy().astype(np.int32), UNKNOWN)

    def _find_items(self, item_ids: pl.Series) -> Array:
        sorted_ids, indices = self._sorted_ids
        return indices[find_indices(item_ids, sorted_ids)]

    def _build_histories(self, indptr: Array, items: Array) -> Histories:
        """Return histories whose events are at the reference time."""
        time, ones = self.context.log.reference_time, np.ones(len(items), np.float32)
        return Histories(
            users=np.full(len(indptr) - 1, UNKNOWN),
            indptr=indptr,
            items=items.astype(np.int32),
            item_count=len(self.listed_ids),
            weights=ones,
            counts=ones.astype(np.int32),
            times=None if time is None else np.full(len(items), time),
            reference_time=time,
        )


def average_items(queries: Histories) -> sp.csr_array:
    """Return the matrix whose product with values by item is their mean in each query."""
    return queries.to_matrix(1 / queries.lengths[queries.rows])


def broadcast_rows(values: Array, candidates: Tensor) -> Tensor:
    """Return one of `values` per query as a feature with the shape of `candidates`."""
    return torch.from_numpy(values).float()[:, None].expand(candidates.shape)
