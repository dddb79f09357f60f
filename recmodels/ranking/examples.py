"""The training data of a reranker: candidates with their features and targets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recmodels.data.holdout import HoldoutSet
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.metrics import find_hits

Features = Mapping[str, Tensor]
"""Feature values by key; each has shape (rows, candidates)."""


@dataclass(frozen=True)
class Examples:
    """Training data of a `Reranker`. All tensors have shape (rows, candidates)."""

    features: Features
    targets: Tensor
    """The weight of each positive, and 0 for other candidates."""
    is_candidate: Tensor
    """False for padding."""
    items: Tensor
    """The index of each candidate; 0 for padding."""
    log_weights: Tensor | None = None
    """The log of the number of candidates that each one represents, after `subsample`."""

    @classmethod
    def from_holdout(cls, holdout: HoldoutSet, candidates: Tensor, features: Features) -> Self:
        """The rows of `holdout` that have a target among their padded `candidates`, on the CPU."""
        is_target = find_hits(holdout.targets, candidates.cpu().numpy())
        targets = torch.from_numpy(is_target / np.sqrt(holdout.target_counts)[:, None]).float()
        rows = targets.any(1)
        features = {key: values.cpu()[rows] for key, values in features.items()}
        items = candidates.cpu()[rows]
        return cls(features, targets[rows], items != NO_ITEM, items.clamp(min=0))

    @cached_property
    def offsets(self) -> Tensor:
        """The terms that are added to the logits, which remove padding and correct for sampling."""
        return ~self.is_candidate * -1e4 + (0 if self.log_weights is None else self.log_weights)

    def select_features(self, keys: Iterable[str]) -> Self:
        return replace(self, features={key: self.features[key] for key in keys})

    def limit_positives(self, count: int, seed: int) -> Self:
        """Keep a sample of `count` positives per row, which get the weight of all. The others become padding."""
        draws = torch.rand(self.targets.shape, generator=torch.Generator().manual_seed(seed)) + (
            self.targets > 0
        )
        columns = draws.topk(min(count, draws.shape[1])).indices
        targets = torch.zeros_like(self.targets).scatter_(1, columns, self.targets.gather(1, columns))
        targets *= self.targets.sum(1, keepdim=True) / targets.sum(1, keepdim=True)
        return replace(
            self, targets=targets, is_candidate=self.is_candidate & ((targets > 0) == (self.targets > 0))
        )

    def subsample(
        self, seed: int, head_count: int = 40, tail_count: int = 50, positive_count: int = 0
    ) -> Self:
        """Keep the positives, the first `head_count` candidates and a weighted sample of the other negatives.

        If no row has more than `positive_count` positives, the width does not depend on the rows.
        """
        is_tail = self.is_candidate & (self.targets == 0)
        is_tail[:, :head_count] = False
        width = tail_count + max(
            int((self.is_candidate & ~is_tail).sum(1).max()), head_count + positive_count
        )
        if width >= is_tail.shape[1]:
            return self
        draws = torch.rand(is_tail.shape, generator=torch.Generator().manual_seed(seed))
        columns = draws.where(is_tail, 3.0 * self.is_candidate - 1).topk(width).indices
        is_sampled = is_tail.gather(1, columns)
        weights = is_tail.sum(1, keepdim=True).clamp(min=1) / is_sampled.sum(1, keepdim=True).clamp(min=1)
        features = {key: values.gather(1, columns) for key, values in self.features.items()}
        targets, is_candidate, items = (
            values.gather(1, columns) for values in (self.targets, self.is_candidate, self.items)
        )
        return type(self)(features, targets, is_candidate, items, weights.log() * is_sampled)

    @classmethod
    def concat(cls, blocks: Sequence[Self]) -> Self:
        features = {key: torch.cat([block.features[key] for block in blocks]) for key in blocks[0].features}
        targets = torch.cat([block.targets for block in blocks])
        log_weights = torch.cat([block.offsets * block.is_candidate for block in blocks])
        is_candidate = torch.cat([block.is_candidate for block in blocks])
        return cls(features, targets, is_candidate, torch.cat([block.items for block in blocks]), log_weights)
