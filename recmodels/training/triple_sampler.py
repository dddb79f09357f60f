"""Batches of (user, positive, negative) triples for BPR (Rendle et al., UAI 2009)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recmodels.data.histories import Array, Histories
from recmodels.numerics.dense import compute_squared_norms
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.sparse import SparseMatrix, SparsityPattern


@dataclass(frozen=True)
class TripleBatch:
    """A `Batch` with one unseen negative per positive, and a row for every user.

    The scores are the entries of one sparse product, so no vector is copied per triple.
    """

    users: Tensor
    rows: Tensor
    """The user index of each positive, in ascending order."""
    items: Tensor
    entries: Tensor
    negatives: Tensor
    weights: Tensor
    pairs: SparseMatrix
    """Each triple's positive and negative as consecutive entries; shape (all users, all items)."""
    subgraph: None = None

    def pool_items(self, pooling: SparseMatrix, item_vectors: Tensor) -> Tensor:
        return pooling @ item_vectors

    def compute_scores(self, user_vectors: Tensor, item_vectors: Tensor) -> tuple[Tensor, Tensor]:
        positive_scores, negative_scores = (
            self.pairs.sample_products(user_vectors, item_vectors).view(-1, 2).T
        )
        return positive_scores, negative_scores

    def average_losses(self, losses: Tensor) -> Tensor:
        return losses @ self.weights / len(losses)

    def compute_l2_penalty(self, user_vectors: Tensor | None, item_vectors: Tensor) -> Tensor:
        total = compute_squared_norms(item_vectors).index_select(0, self.pairs.pattern.columns).sum()
        if user_vectors is not None:
            total = total + compute_squared_norms(user_vectors).index_select(0, self.rows).sum()
        return total / (2 * len(self.rows))


class TripleSampler:
    """Samples uniformly a user, then one seen item and one unseen item of that user."""

    def __init__(self, train: Histories, weights: Array, batch_size: int, device: str) -> None:
        self.batch_size = min(batch_size, len(train.items))
        self.item_count = train.item_count
        self.indptr = to_tensor(train.indptr, device).long()
        self.items = to_tensor(train.items, device).long()
        self.weights = to_tensor(weights / weights.mean(), device).float()
        # The n-th unseen item is n plus the count of lower seen items: a binary search replaces rejection sampling.
        lower_unseen_counts = train.items - (np.arange(len(train.items)) - train.indptr[train.rows])
        self.search_keys = to_tensor(
            train.rows.astype(np.int64) * train.item_count + lower_unseen_counts, device
        )
        has_seen_and_unseen = (train.lengths > 0) & (train.lengths < train.item_count)
        self.users = to_tensor(np.flatnonzero(has_seen_and_unseen), device)

    def __len__(self) -> int:
        return math.ceil(len(self.items) / self.batch_size) if len(self.users) else 0

    def iterate_batches(self, generator: torch.Generator) -> Iterator[TripleBatch]:
        bounds = torch.arange(len(self.indptr), device=self.items.device)
        for _ in range(len(self)):
            draws = torch.randint(2**62, (3, self.batch_size), generator=generator, device=self.items.device)
            users = self.users[(draws[0] % len(self.users)).sort().values]
            starts = self.indptr[users]
            lengths = self.indptr[users + 1] - starts
            entries = starts + draws[1] % lengths
            unseen_ranks = draws[2] % (self.item_count - lengths)
            keys = users * self.item_count + unseen_ranks
            lower_seen_counts = torch.searchsorted(self.search_keys, keys, right=True) - starts
            negatives = unseen_ranks + lower_seen_counts
            items, weights = self.items[entries], self.weights[entries]
            indptr = 2 * torch.searchsorted(users, bounds, out_int32=True)
            columns = torch.stack([items, negatives], 1).ravel().int()
            pairs = SparseMatrix(
                SparsityPattern(indptr, columns, self.item_count), weights.new_ones(len(columns))
            )
            yield TripleBatch(bounds[:-1], users, items, entries, negatives, weights, pairs)
