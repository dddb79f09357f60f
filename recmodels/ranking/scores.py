"""Lazy score matrices, with one row per history and one column per item."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from recmodels.data.histories import Histories
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.filters import Candidates, ItemFilter


class ScoreMatrix(ABC):
    """Scores that are computed only for the entries that a caller requests."""

    @abstractmethod
    def to_dense(self) -> Tensor:
        """All scores as a new tensor; shape (rows, items)."""

    @abstractmethod
    def gather(self, candidates: Tensor) -> Tensor:
        """The scores of the item indices in `candidates`; both have shape (rows, candidates)."""

    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter) -> Candidates:
        """Each row's top `count` items that pass `item_filter`. An approximate search may return fewer."""
        if item_filter.search is None:
            return item_filter.select_candidates(self.to_dense(), histories, count)
        items = self.propose(histories, item_filter)
        return item_filter.select_among(items, self.gather(items.clamp(min=0)), count)

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        """Distinct permitted items that probably include each row's top ones, padded with `NO_ITEM`.

        Subclasses find them without scoring all items.
        """
        assert item_filter.search
        count = item_filter.search.candidate_count
        return item_filter.select_candidates(self.to_dense(), histories, count).items

    def standardize(self) -> "ScoreMatrix":
        """The z-scores of each row over all items. Subclasses compute them without scoring all items."""
        return standardize_dense(self.to_dense())

    def standardize_approximately(self) -> "ScoreMatrix":
        """`standardize` for an approximate search, whose measured recall covers the error."""
        return self.standardize()


@dataclass(frozen=True)
class DenseScores(ScoreMatrix):
    values: Tensor

    def to_dense(self) -> Tensor:
        return self.values.clone()

    def gather(self, candidates: Tensor) -> Tensor:
        return self.values.gather(1, candidates)


@dataclass(frozen=True)
class SummedScores(ScoreMatrix):
    first: ScoreMatrix
    second: ScoreMatrix

    def to_dense(self) -> Tensor:
        return self.first.to_dense().add_(self.second.to_dense())

    def gather(self, candidates: Tensor) -> Tensor:
        return self.first.gather(candidates) + self.second.gather(candidates)

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        return join_proposals([term.propose(histories, item_filter) for term in (self.first, self.second)])


@dataclass(frozen=True)
class StandardizedScores(ScoreMatrix):
    """The z-scores of `source`, given its row `means` and `variances` of shape (rows, 1)."""

    source: ScoreMatrix
    means: Tensor
    variances: Tensor

    def to_dense(self) -> Tensor:
        return self._to_z_scores(self.source.to_dense())

    def gather(self, candidates: Tensor) -> Tensor:
        return self._to_z_scores(self.source.gather(candidates))

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        return self.source.propose(histories, item_filter)

    def _to_z_scores(self, scores: Tensor) -> Tensor:
        return scores.sub_(self.means).mul_(_invert_deviations(self.means, self.variances))


def join_proposals(proposals: Sequence[Tensor]) -> Tensor:
    """The union of the items in each row of `proposals`, padded with `NO_ITEM`."""
    # NumPy's vectorized sort is several times faster than torch's.
    items = np.sort(torch.cat([*proposals], 1).int().numpy())
    items[:, 1:][items[:, 1:] == items[:, :-1]] = NO_ITEM
    items.sort()
    width = max(1, int(np.count_nonzero((items != NO_ITEM).any(0))))
    return torch.from_numpy(items[:, -width:]).long()


def standardize_dense(scores: Tensor) -> DenseScores:
    """Replace each row of `scores` with its z-scores, in place."""
    means = scores.mean(1, keepdim=True)
    variances = vector_norm(scores.sub_(means), dim=1, keepdim=True).square_() / scores.shape[1]
    return DenseScores(scores.mul_(_invert_deviations(means, variances)))


def _invert_deviations(means: Tensor, variances: Tensor) -> Tensor:
    """1 / standard deviation, or 0 for a row that is constant up to rounding error."""
    is_varying = variances > 1e-10 * means.square() + 1e-30
    return variances.rsqrt().where(is_varying, 0)
