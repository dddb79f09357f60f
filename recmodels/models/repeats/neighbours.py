"""Items that share baskets, such as the colours of one product. A user tends to reorder or drop them together."""

import numpy as np
import scipy.sparse as sp

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.models.repeats.events import PairSummary
from recmodels.numerics.neighbours import find_nearest_rows

NEIGHBOUR_COUNT = 10
MAX_BASKET_SIZE = 200
"""Larger baskets are ignored: they say little, and cost the square of their size."""
PRIOR_BASKETS = 3
"""Added to an item's squared norm, so that one shared basket does not give a cosine of 1."""
SIMILARITY_POWER = 2


def find_neighbours(summary: PairSummary) -> Arrays:
    """Return `neighbour_items` and their `neighbour_weights`, padded with 0; shape (items, `NEIGHBOUR_COUNT`)."""
    histories, purchases = summary.histories, summary.purchases
    baskets, sizes = summary.baskets, summary.basket_sizes
    is_used = (sizes > 1) & (sizes <= MAX_BASKET_SIZE)
    items, values = histories.items[purchases.entries[is_used]], sizes[is_used] ** -0.25
    values /= np.sqrt(np.bincount(items, values**2)[items] + PRIOR_BASKETS)
    shape = histories.item_count, summary.basket_counts.sum() + 1
    cosines = find_nearest_rows(
        sp.csr_array((values.astype(np.float32), (items, baskets[is_used].astype(np.int32))), shape),
        NEIGHBOUR_COUNT,
    )
    is_entry = np.arange(NEIGHBOUR_COUNT) < np.diff(cosines.indptr)[:, None]
    neighbours, weights = np.zeros(is_entry.shape, np.int32), np.zeros(is_entry.shape, np.float32)
    neighbours[is_entry], weights[is_entry] = cosines.indices, cosines.data**SIMILARITY_POWER
    return {"neighbour_items": neighbours, "neighbour_weights": weights}


def link_entries(histories: Histories, neighbours: Array, weights: Array) -> sp.csr_array:
    """Return the weight of each entry's neighbours within its own history; shape (nnz, nnz)."""
    entry_count = len(histories.items)
    numbers = np.arange(1, entry_count + 1, dtype=np.int32)
    entry_numbers = sp.csr_array(
        (numbers, histories.items, histories.indptr), (len(histories), histories.item_count)
    )
    rows = np.repeat(histories.rows, neighbours.shape[1])
    found_numbers = entry_numbers[rows, neighbours[histories.items].ravel()] if entry_count else numbers
    values = weights[histories.items].ravel() * (found_numbers > 0)
    indptr = np.arange(entry_count + 1) * neighbours.shape[1]
    return sp.csr_array((values, (found_numbers - 1).clip(min=0), indptr), (entry_count, entry_count))
