"""Items with the same users, at a cost that is bounded on a log of any size."""

import numpy as np
import scipy.sparse as sp

from recmodels.data.histories import Array
from recmodels.numerics.neighbours import find_cosine_neighbours
from recmodels.numerics.sparse import keep_top_entries

MAX_PRODUCT_TERMS = 10**8
MIN_HISTORY_LENGTH = 5


def find_item_neighbours(weights: sp.csr_array, count: int) -> sp.csr_array:
    """Return each item's `count` highest cosine similarities, for `weights` of shape (users, items).

    A user with many items says little about each pair, so rows are scaled down by their sum. If the product would
    exceed `MAX_PRODUCT_TERMS`, only the highest weights of each user count.
    """
    weights = keep_top_entries(weights, _find_length_limit(np.diff(weights.indptr)))
    user_scales = ((weights.sum(1) + 1) ** -0.25).astype(np.float32)
    weights.data *= np.repeat(user_scales, np.diff(weights.indptr))
    return find_cosine_neighbours(weights.T, count)


def _find_length_limit(lengths: Array) -> int:
    """The highest limit on `lengths` at which their squares sum to at most `MAX_PRODUCT_TERMS`."""
    rows_reaching = np.bincount(lengths)[::-1].cumsum()[::-1][1:]
    term_counts = np.cumsum(rows_reaching * (2 * np.arange(len(rows_reaching)) + 1))
    return max(MIN_HISTORY_LENGTH, int(np.searchsorted(term_counts, MAX_PRODUCT_TERMS, "right")))
