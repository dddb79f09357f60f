"""The interfaces of training batches and their samplers. Sampling runs on the training device."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from recmodels.numerics.sparse import SparseMatrix
from recmodels.training.subgraph import Subgraph

B = TypeVar("B")
B_co = TypeVar("B_co", covariant=True)


class Batch(Protocol):
    """Positive (user, item) pairs with sampled negatives. A row is one entry of `users`."""

    @property
    def subgraph(self) -> Subgraph | None:
        """The nodes that the batch's indices, and "all" users or items, refer to. None means the full graph."""

    @property
    def users(self) -> Tensor:
        """The user index of each row; shape (rows,)."""

    @property
    def items(self) -> Tensor:
        """The item index of each positive; shape (positives,)."""

    @property
    def entries(self) -> Tensor:
        """The entry index of each positive in the training histories; shape (positives,)."""

    def pool_items(self, pooling: SparseMatrix, item_vectors: Tensor) -> Tensor:
        """The batch's rows of pooling @ item_vectors. `pooling` has the pattern of the training histories."""

    def compute_scores(self, user_vectors: Tensor, item_vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The positive and the negative scores, each of shape (positives,).

        `user_vectors` has shape (rows, dimensions) and `item_vectors` (all items, dimensions).
        """

    def average_losses(self, losses: Tensor) -> Tensor:
        """The weighted mean of `losses`, which has shape (positives,)."""

    def compute_l2_penalty(self, user_vectors: Tensor | None, item_vectors: Tensor) -> Tensor:
        """Half the squared norms of a positive's user, item and negative vectors, averaged over positives.

        `user_vectors` and `item_vectors` have a row for every user and every item.
        """


class Sampler(Protocol[B_co]):
    def iterate_batches(self, generator: torch.Generator) -> Iterator[B_co]:
        """Yield the batches of one epoch, sampled with `generator`."""
