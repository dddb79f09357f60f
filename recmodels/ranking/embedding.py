"""Embedding models: score = user vector . item vector + item bias."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from recmodels.data.histories import Histories
from recmodels.numerics.dense import compute_inner_products
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.model import Model, S
from recmodels.ranking.scores import ScoreMatrix, StandardizedScores

GATHERED_VALUES = {"cpu": 2**18, "cuda": 2**27}
"""Vector elements gathered per step. On a CPU they stay in the cache."""


@dataclass(frozen=True)
class ItemEmbeddings:
    vectors: Tensor
    """Shape (items, dimensions)."""
    biases: Tensor | None = None
    """Shape (items,)."""

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the covariance matrix over items, with the bias as the last dimension."""
        biases = self.vectors.new_zeros(len(self.vectors)) if self.biases is None else self.biases
        table = torch.cat([self.vectors, biases[:, None]], 1)
        mean = table.mean(0)
        table -= mean
        return mean, table.T @ table / len(table)


@dataclass(frozen=True)
class EmbeddingScores(ScoreMatrix):
    user_vectors: Tensor
    """Shape (rows, dimensions)."""
    items: ItemEmbeddings

    def to_dense(self) -> Tensor:
        return compute_inner_products(self.user_vectors, self.items.vectors, self.items.biases)

    def gather(self, candidates: Tensor) -> Tensor:
        dimension_count = self.user_vectors.shape[1]
        values_per_row = max(1, candidates.shape[1] * dimension_count)
        step = max(1, GATHERED_VALUES[candidates.device.type] // values_per_row)
        blocks = []
        for users, items in zip(self.user_vectors.split(step), candidates.split(step), strict=True):
            # Unlike index_select, embedding_bag prefetches rows, which hides cache misses in a large table.
            vectors = embedding_bag(items.reshape(-1, 1), self.items.vectors, mode="sum")
            blocks.append((users[:, None] @ vectors.view(*items.shape, dimension_count).mT)[:, 0])
        scores = torch.cat(blocks)
        return scores if self.items.biases is None else scores + self.items.biases.take(candidates)

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        assert item_filter.search
        vectors, biases = self.items.vectors, self.items.biases
        if vectors.shape[1] == 1 and biases is None and (self.user_vectors > 0).all():
            return item_filter.propose_by_item_scores(histories, vectors)
        find_top = partial(item_filter.search.search_vectors, vectors, biases, self.user_vectors)
        return item_filter.propose_permitted(histories, find_top)

    def standardize(self) -> StandardizedScores:
        """The z-scores from mean = u . mean(V) and variance = u' cov(V) u, without scoring all items."""
        mean, covariance = self.items.moments
        users = pad(self.user_vectors, (0, 1), value=1)
        variances = (users @ covariance * users).sum(1, keepdim=True)
        return StandardizedScores(self, users @ mean[:, None], variances)


class EmbeddingModel(Model[S]):
    """A subclass implements `fit` and `embed_users`, and by default stores `item_vectors`."""

    @abstractmethod
    def embed_users(self, histories: Histories) -> Tensor:
        """The user vectors; shape (histories, dimensions)."""

    @cached_property
    def item_embeddings(self) -> ItemEmbeddings:
        return ItemEmbeddings(self.state["item_vectors"])

    def build_scores(self, histories: Histories) -> ScoreMatrix:
        return EmbeddingScores(self.embed_users(histories), self.item_embeddings)
