"""Batches of users with all their positives, for the sampled softmax loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.data.histories import Array, Histories
from recmodels.numerics.dense import compute_squared_norms
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.sparse import SparseMatrix, SparsityPattern
from recmodels.training.subgraph import Subgraph

SUBGRAPH_NEGATIVES = 2**13
"""The maximum number of distinct negatives in a step of a `SubgraphSampler`."""


@dataclass(frozen=True)
class BlockBatch:
    """A `Batch` whose negative score is the log-sum-exp over a user's unseen sampled items.

    BPR on that score is a sampled softmax loss, at the cost of one dense product. The items are partitioned
    among groups of consecutive rows, so nearly every item is a negative in every step. A single shared sample
    would give the item gradients a high variance.
    """

    users: Tensor
    entries: Tensor
    weights: Tensor
    positives: SparseMatrix
    """Shape (rows, all items)."""
    negatives: Tensor
    """Item indices; shape (groups, negatives per group)."""
    item_count: int
    """The number of items from which `negatives` were sampled uniformly."""
    subgraph: Subgraph | None = None

    @property
    def items(self) -> Tensor:
        return self.positives.pattern.columns

    @property
    def rows(self) -> Tensor:
        return self.positives.pattern.rows

    @property
    def group_size(self) -> int:
        return math.ceil(len(self.users) / len(self.negatives))

    @cached_property
    def negative_indices(self) -> Tensor:
        """Each item's index in the flattened `negatives`, or `negatives.numel()` if it was not sampled."""
        count, device = self.negatives.numel(), self.negatives.device
        indices = torch.full((self.positives.pattern.width,), count, device=device)
        return indices.index_copy_(0, self.negatives.ravel(), torch.arange(count, device=device))

    @cached_property
    def seen_mask(self) -> tuple[Tensor, Tensor]:
        """Flat indices into the (rows, negatives per group) scores, and the offsets that mask seen items."""
        negative_count = self.negatives.shape[1]
        columns = (
            self.negative_indices.index_select(0, self.items) - self.rows // self.group_size * negative_count
        )
        # Seen items of other groups add 0 to column 0, because boolean indexing would synchronize the GPU.
        is_in_group = (columns >= 0) & (columns < negative_count)
        flat_indices = self.rows.long() * negative_count + columns * is_in_group
        return flat_indices, is_in_group.to(self.positives.values.dtype) * -1e4

    def group_vectors(self, user_vectors: Tensor, item_vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The zero-padded user vectors and the negatives' vectors, each of shape (groups, count, dimensions)."""
        group_count = len(self.negatives)
        shape = group_count, -1, user_vectors.shape[1]
        padding = group_count * self.group_size - len(user_vectors)
        grouped_users = pad(user_vectors, (0, 0, 0, padding)).view(shape)
        return grouped_users, item_vectors.index_select(0, self.negatives.ravel()).view(shape)

    def pool_items(self, pooling: SparseMatrix, item_vectors: Tensor) -> Tensor:
        return self.positives.replace_values(pooling.values.index_select(0, self.entries)) @ item_vectors

    def compute_scores(self, user_vectors: Tensor, item_vectors: Tensor) -> tuple[Tensor, Tensor]:
        positive_scores, negative_scores = _BlockScores.apply(self, user_vectors, item_vectors)
        sampling_correction = math.log(self.item_count / self.negatives.shape[1])
        return positive_scores, negative_scores.index_select(0, self.rows) + sampling_correction

    def score_negatives(self, grouped_users: Tensor, grouped_items: Tensor) -> tuple[Tensor, Tensor]:
        """The masked scores and their softmax, each of shape (groups, group size, negatives per group)."""
        flat_indices, offsets = self.seen_mask
        scores = grouped_users.to(offsets.dtype) @ grouped_items.to(offsets.dtype).mT
        scores.view(-1).index_add_(0, flat_indices, offsets)
        return scores, scores.softmax(2)

    def sample_positives(
        self, is_eligible: Tensor, count: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Indices of eligible positives, shape (rows, `count`), and each row's fraction of all eligible ones."""
        cumulative_counts = pad(is_eligible.cumsum(0), (1, 0))
        bounds = cumulative_counts[self.positives.pattern.indptr]
        eligible_counts = bounds.diff()[:, None]
        draws = torch.randint(
            2**62, (len(eligible_counts), count), generator=generator, device=is_eligible.device
        )
        ranks = bounds[:-1, None] + draws % eligible_counts.clamp(min=1)
        indices = torch.searchsorted(cumulative_counts, ranks, right=True) - 1
        row_weights = eligible_counts[:, 0] / cumulative_counts[-1].clamp(min=1)
        return indices.clamp_(max=len(is_eligible) - 1), row_weights

    @torch.no_grad()
    def sample_hard_negatives(
        self, user_vectors: Tensor, item_vectors: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        """Unseen items sampled from the softmax of their scores; shape (rows, `count`)."""
        _, probabilities = self.score_negatives(*self.group_vectors(user_vectors, item_vectors))
        cdf = probabilities.float().cumsum_(2)
        draws = torch.rand(*cdf.shape[:2], count, generator=generator, device=cdf.device) * cdf[:, :, -1:]
        columns = torch.searchsorted(cdf, draws).clamp_(max=cdf.shape[2] - 1)
        return self.negatives.gather(1, columns.flatten(1)).view(-1, count)[: len(user_vectors)]

    def average_losses(self, losses: Tensor) -> Tensor:
        return losses @ self.weights

    def compute_l2_penalty(self, user_vectors: Tensor | None, item_vectors: Tensor) -> Tensor:
        item_penalties = compute_squared_norms(item_vectors)
        penalties = item_penalties.index_select(0, self.items)
        if user_vectors is not None:
            user_penalties = compute_squared_norms(user_vectors.index_select(0, self.users))
            penalties = penalties + user_penalties.index_select(0, self.rows)
        return (self.average_losses(penalties) + item_penalties.mean()) / 2


class BlockSampler:
    """Partitions the users into `block_count` fixed blocks, and samples new negatives for each step."""

    def __init__(
        self,
        train: Histories,
        weights: Array,
        block_count: int,
        max_negatives: int,
        device: str,
        dtype: torch.dtype,
    ) -> None:
        self.max_negatives, self.item_count, self.device = max_negatives, train.item_count, device
        users = np.random.default_rng(0).permutation(np.flatnonzero(train.lengths))
        entry_matrix = train.to_matrix()
        entry_matrix.data = np.arange(entry_matrix.nnz, dtype=np.int32)
        self.blocks = []
        for block_users in map(np.sort, np.array_split(users, min(block_count, len(users)))):
            block = entry_matrix[block_users]
            block_weights = weights[block.data] / weights[block.data].sum()
            self.blocks.append(
                (
                    to_tensor(block_users, device),
                    to_tensor(block.data, device),
                    to_tensor(block_weights.astype(np.float32), device),
                    SparseMatrix.from_scipy(block, device, dtype),
                )
            )

    def __len__(self) -> int:
        return len(self.blocks)

    def iterate_batches(self, generator: torch.Generator) -> Iterator[BlockBatch]:
        group_count = math.ceil(self.item_count / self.max_negatives)
        for users, entries, weights, positives in self.blocks:
            items = torch.randperm(self.item_count, generator=generator, device=self.device)
            negatives = items[: self.item_count // group_count * group_count].view(group_count, -1)
            yield BlockBatch(users, entries, weights, positives, negatives[: len(users)], self.item_count)


class SubgraphSampler(BlockSampler):
    """A `BlockSampler` whose batches span only a block's users, their items and a bounded sample of negatives."""

    def iterate_batches(self, generator: torch.Generator) -> Iterator[BlockBatch]:
        group_size = min(self.max_negatives, self.item_count)
        negative_count = max(1, min(SUBGRAPH_NEGATIVES, self.item_count) // group_size) * group_size
        # Each step takes a window of one permutation, so its cost does not depend on the item count.
        permutation = torch.randperm(self.item_count, generator=generator, device=self.device).int().repeat(2)
        starts = torch.randint(
            self.item_count, (len(self),), generator=generator, device=self.device
        ).tolist()
        for (users, entries, weights, positives), start in zip(self.blocks, starts, strict=True):
            sampled_items = permutation[start : start + negative_count]
            items, indices = torch.cat([positives.pattern.columns, sampled_items]).unique(return_inverse=True)
            columns, negatives = indices.split([len(entries), negative_count])
            pattern = SparsityPattern(positives.pattern.indptr, columns.int(), len(items))
            yield BlockBatch(
                torch.arange(len(users), device=self.device),
                entries,
                weights,
                SparseMatrix(pattern, positives.values),
                negatives.view(-1, group_size)[: len(users)],
                self.item_count,
                Subgraph(users, items.long()),
            )


class _BlockScores(torch.autograd.Function):
    """A block's positive scores, and each row's ln sum_j exp(user . item_j) over its unseen negatives.

    The two are fused so that the item matrix is cast once and receives a single gradient.
    """

    @staticmethod
    def forward(ctx: Any, block: BlockBatch, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        ctx.block = block
        ctx.cast_vectors = [vectors.to(block.positives.values.dtype) for vectors in (users, items)]
        ctx.grouped_vectors = block.group_vectors(*ctx.cast_vectors)
        scores, ctx.probabilities = block.score_negatives(*ctx.grouped_vectors)
        # Non-negative floats sort as their bit patterns do, and integer comparison is faster.
        integer_dtype = torch.int16 if scores.dtype == torch.bfloat16 else torch.int32
        max_probabilities = ctx.probabilities.view(integer_dtype).amax(2).view(scores.dtype)
        log_sum_exp = scores.amax(2).to(users.dtype) - max_probabilities.to(users.dtype).log()
        return block.positives.sample_products(users, items), log_sum_exp.ravel()

    @staticmethod
    def backward(
        ctx: Any, positive_gradient: Tensor, negative_gradient: Tensor
    ) -> tuple[None, Tensor, Tensor]:
        block, probabilities = ctx.block, ctx.probabilities
        users, items = ctx.cast_vectors
        grouped_users, grouped_items = ctx.grouped_vectors
        positive_matrix = block.positives.replace_values(positive_gradient)
        scale = negative_gradient.view(len(probabilities), -1, 1)

        user_gradient = ((probabilities @ grouped_items) * scale).flatten(0, 1)[: len(users)]
        user_gradient = user_gradient + positive_matrix.multiply(items)

        # The last row is the zero gradient of the items that were not sampled.
        sampled_gradient = items.new_empty(block.negatives.numel() + 1, items.shape[1])
        sampled_gradient[-1] = 0
        scaled_users = (grouped_users * scale).to(probabilities.dtype)
        torch.bmm(probabilities.mT, scaled_users, out=sampled_gradient[:-1].view_as(grouped_items))
        item_gradient = positive_matrix.T.multiply(users)
        item_gradient.add_(sampled_gradient.index_select(0, block.negative_indices))
        return None, user_gradient, item_gradient.to(negative_gradient.dtype)
