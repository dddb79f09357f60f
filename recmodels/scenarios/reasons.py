"""The history item that is most responsible for a listed item.

It is the listed item itself if the history holds it. Otherwise it has the highest product of weight and
similarity, among the listed item's nearest neighbours: by shared users or, for an item without events, by text.
This estimates the leave-one-out attribution of `Recommender.explain` without scoring a model.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import scipy.sparse as sp

from recmodels.data.histories import UNKNOWN, Array, Histories
from recmodels.data.log import Log, find_indices
from recmodels.embeddings.text import vectorize_items
from recmodels.numerics.neighbours import split_rows_by_cost
from recmodels.scenarios.co_occurrence import CoOccurrence
from recmodels.scenarios.item_neighbours import find_item_neighbours
from recmodels.scenarios.scenario import list_item_ids

NEIGHBOUR_COUNT = 100
OWN_SIMILARITY = 1e9
"""An item's similarity to itself, which exceeds any ratio of event weights."""


@dataclass(frozen=True)
class ReasonFinder:
    """Neighbours are computed on first use, and then reused."""

    log: Log
    catalogue: pl.DataFrame

    def find_causes(self, histories: Histories, rows: Array, item_ids: pl.Series) -> pl.Series:
        """Return the cause's id, or null, for each of `item_ids` and its entry of `rows`, an index in `histories`.

        The first columns of `histories` must be the items of `log`. Any further columns are ignored.
        """
        known_ids = self.log.ids.items
        weights = histories.to_matrix()
        if histories.item_count > len(known_ids):
            weights = weights[:, : len(known_ids)]
        causes, items = np.full(len(rows), UNKNOWN), find_indices(item_ids, known_ids)
        if len(pairs := np.flatnonzero(items != UNKNOWN)):
            causes[pairs] = _find_top_products(weights, rows[pairs], self._user_neighbours, items[pairs])
        if len(pairs := np.flatnonzero(items == UNKNOWN)):
            items = find_indices(item_ids.gather(pairs), self._new_ids)
            causes[pairs] = _find_top_products(weights, rows[pairs], self._text_neighbours, items)
        return known_ids.gather(pl.Series(causes).replace(UNKNOWN, None)).rename("cause")

    @cached_property
    def _user_neighbours(self) -> sp.csr_array:
        neighbours = find_item_neighbours(
            self.log.to_histories().to_matrix(), NEIGHBOUR_COUNT
        ).sorted_indices()
        return neighbours + OWN_SIMILARITY * sp.eye_array(neighbours.shape[0], dtype=np.float32, format="csr")

    @cached_property
    def _new_ids(self) -> pl.Series:
        return list_item_ids(self.log, self.catalogue)[len(self.log.ids.items) :]

    @cached_property
    def _text_neighbours(self) -> sp.csr_array:
        """The neighbours in the log of each of `_new_ids`, then an empty row, which `UNKNOWN` selects."""
        known_count = len(self.log.ids.items)
        terms = vectorize_items(self.catalogue, pl.concat([self.log.ids.items, self._new_ids])).T.tocsr()
        terms = terms[np.argsort(np.diff(terms.indptr), kind="stable")]
        cosines = CoOccurrence.from_groups(terms, np.ones(terms.shape[0]))
        new_items = sp.eye_array(
            len(self._new_ids) + 1, terms.shape[1], k=known_count, dtype=np.float32, format="csr"
        )
        to_known_items = CoOccurrence(cosines.left, cosines.right[:, :known_count])
        return to_known_items.find_neighbours(new_items, NEIGHBOUR_COUNT).sorted_indices()


def _find_top_products(weights: sp.csr_array, rows: Array, neighbours: sp.csr_array, items: Array) -> Array:
    """The column of the maximum of `weights[row] * neighbours[item]` for each pair; `UNKNOWN` if it is zero."""
    columns = np.full(len(rows), UNKNOWN)
    for start, stop in split_rows_by_cost(np.diff(weights.indptr)[rows] + NEIGHBOUR_COUNT):
        products = weights[rows[start:stop]].multiply(neighbours[items[start:stop]])
        filled_rows = np.flatnonzero(np.diff(products.indptr))
        # Positive floats sort as their bit patterns do, and the low bits carry the column.
        keys = products.data.view(np.int32).astype(np.int64) << 32 | products.indices
        columns[start + filled_rows] = np.maximum.reduceat(keys, products.indptr[filled_rows]).astype(
            np.int32
        )
    return columns
