"""Search for the training users with the highest cosines: exhaustive, or through a pruned inverted index."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from recmodels.data.histories import UNKNOWN, Array
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.neighbours import (
    BLOCK_CELLS,
    count_product_terms,
    normalize_rows,
    select_top_k_sparse,
    split_rows_by_cost,
)
from recmodels.numerics.sparse import SparseMatrix, keep_top_entries

POSTING_LIMITS = (128, 256, 512, 1024, 2048, 4096, 8192)
"""The posting list lengths that a fit tries. The last one bounds the cost of a query on any log."""
TARGET_RECALL = 0.99
"""Even a recall of 0.97 can lower NDCG by several percent."""
SAMPLE_USERS = 300


class UserSearch(ABC):
    """An index of a training matrix of shape (users, items)."""

    def find_neighbours(self, queries: sp.csr_array, own_users: Array, k: int) -> sp.csr_array:
        """The top `k` positive cosines of each row of `queries`; shape (queries, users).

        `own_users` holds the user that each query excludes, or `UNKNOWN`.
        """
        blocks = self._search_blocks(normalize_rows(queries), own_users, k)
        return sp.vstack(list(blocks), format="csr").sorted_indices()

    @abstractmethod
    def _search_blocks(self, queries: sp.csr_array, own_users: Array, k: int) -> Iterator[sp.csr_array]:
        """Yield consecutive row blocks of `find_neighbours`, for `queries` of unit norm."""


class ExhaustiveSearch(UserSearch):
    """Compares each query with every user."""

    def __init__(self, train: sp.csr_array, device: str) -> None:
        self._train = SparseMatrix.from_scipy(normalize_rows(train), device)
        self._block_size, self._device = max(1, BLOCK_CELLS // train.shape[0]), device

    def _search_blocks(self, queries: sp.csr_array, own_users: Array, k: int) -> Iterator[sp.csr_array]:
        for start in range(0, len(own_users), self._block_size):
            rows = slice(start, start + self._block_size)
            cosines = self._train.multiply(to_tensor(queries[rows].T.toarray(), self._device)).T.contiguous()
            known_rows = np.flatnonzero(own_users[rows] != UNKNOWN)
            known_users = own_users[rows][known_rows]
            cosines[to_tensor(known_rows, self._device), to_tensor(known_users, self._device)] = 0
            yield select_top_k_sparse(cosines, k)


class InvertedIndexSearch(UserSearch):
    """Posting lists that keep each item's `posting_limit` users with the highest normalized weights.

    The lists give a lower bound of each cosine. The `k + posting_limit` users with the highest bounds are the
    candidates, and the pruned entries complete their cosines. The search is exact if no list is pruned.
    """

    def __init__(self, postings: sp.csr_array, posting_limit: int) -> None:
        """`postings` is the result of `build_postings`."""
        self._posting_limit, self._postings = posting_limit, keep_top_entries(postings, posting_limit)
        self._pruned_items = np.flatnonzero(np.diff(postings.indptr) > posting_limit)
        pruned_entries = postings[self._pruned_items] - self._postings[self._pruned_items]
        self._pruned_entries = sp.csr_array(pruned_entries.T)  # shape (users, pruned items)

    def _search_blocks(self, queries: sp.csr_array, own_users: Array, k: int) -> Iterator[sp.csr_array]:
        candidate_count, pruned = k + self._posting_limit, self._pruned_entries
        completion_cost = pruned.shape[1] + candidate_count * pruned.nnz // pruned.shape[0]
        for start, stop in split_rows_by_cost(count_product_terms(queries, self._postings) + completion_cost):
            block = queries[start:stop]
            bounds = block @ self._postings
            bounds.data[bounds.indices == np.repeat(own_users[start:stop], np.diff(bounds.indptr))] = 0
            bounds.eliminate_zeros()
            candidates = keep_top_entries(bounds, candidate_count)
            candidates.data += self._sum_pruned_terms(block, candidates)
            yield keep_top_entries(candidates, k)

    def _sum_pruned_terms(self, queries: sp.csr_array, candidates: sp.csr_array) -> Array:
        """The part of each cosine in `candidates` that the posting lists omit; shape (nnz,)."""
        weights, entries = queries[:, self._pruned_items].toarray(), self._pruned_entries[candidates.indices]
        # Shifting each candidate's columns to its query's row in `weights` makes this one matrix-vector product.
        offsets = np.arange(len(weights), dtype=entries.indices.dtype) * weights.shape[1]
        columns = entries.indices + np.repeat(offsets, np.diff(entries.indptr[candidates.indptr]))
        shifted = sp.csr_array((entries.data, columns, entries.indptr), (candidates.nnz, weights.size))
        return shifted @ weights.ravel()


def build_postings(train: sp.csr_array) -> sp.csr_array:
    """The complete posting lists of `train`, with rows of unit norm; shape (items, users)."""
    return sp.csr_array(normalize_rows(train).T)


def select_posting_limit(train: sp.csr_array, k: int, seed: int) -> tuple[int, float]:
    """The first of `POSTING_LIMITS` that reaches `TARGET_RECALL` on sampled users, else the last, and its recall."""
    users = np.random.default_rng(seed).permutation(train.shape[0])[:SAMPLE_USERS]
    queries, postings = train[users], build_postings(train)
    exact = InvertedIndexSearch(postings, train.shape[0]).find_neighbours(queries, users, k)
    for posting_limit in POSTING_LIMITS:
        actual = InvertedIndexSearch(postings, posting_limit).find_neighbours(queries, users, k)
        if (recall := compute_recall(actual, exact)) >= TARGET_RECALL:
            break
    return posting_limit, recall


def compute_recall(actual: sp.csr_array, exact: sp.csr_array) -> float:
    """The share of the neighbours in `exact` that `actual` finds. Users with tied cosines are interchangeable."""
    if not exact.nnz:
        return 1.0
    thresholds = exact.min(axis=1, explicit=True).toarray().ravel() * (1 - 1e-5)  # allows for rounding errors
    return np.count_nonzero(actual.data >= np.repeat(thresholds, np.diff(actual.indptr))) / exact.nnz
