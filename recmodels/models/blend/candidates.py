"""The blend's candidate generation: the mean of the members' z-scores, plus a trend term."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from scipy.special import expit
from torch import Tensor

from recmodels.data.histories import Array, Histories
from recmodels.numerics.devices import to_tensor
from recmodels.numerics.sparse import keep_top_entries
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.model import Model
from recmodels.ranking.reranking import RerankedScores
from recmodels.ranking.scores import DenseScores, ScoreMatrix, join_proposals, standardize_dense
from recmodels.ranking.sparse_candidates import SparseCandidates

HISTORY_BONUS = 1000
"""It exceeds the z-scores of the members."""


def standardize_members(
    members: Mapping[str, Model[Any]], histories: Histories, is_exact: bool
) -> dict[str, ScoreMatrix]:
    """Each member's z-scores for `histories`. An exact search needs them all, so they are computed once here."""
    matrices = {name: member.build_scores(histories) for name, member in members.items()}
    for name, matrix in matrices.items():
        if members[name].has_logits and isinstance(
            matrix, RerankedScores
        ):  # it reranks the blend's candidates
            matrices[name] = matrix.first_stage
    if is_exact:
        return {name: standardize_dense(matrix.to_dense()) for name, matrix in matrices.items()}
    return {name: matrix.standardize_approximately() for name, matrix in matrices.items()}


@dataclass(frozen=True)
class MeanScores(ScoreMatrix):
    """The mean of `members`, plus `trend_weight` times `trends`, which has shape (items,)."""

    members: list[ScoreMatrix]
    trends: Tensor | None
    trend_weight: float

    def to_dense(self) -> Tensor:
        total = self.members[0].to_dense()
        for member in self.members[1:]:
            total += member.values if isinstance(member, DenseScores) else member.to_dense()
        total /= len(self.members)
        return total if self.trends is None else total.add_(self.trend_weight * self.trends)

    def gather(self, candidates: Tensor) -> Tensor:
        mean = torch.stack([member.gather(candidates) for member in self.members]).mean(0)
        return mean if self.trends is None else mean + self.trend_weight * self.trends.take(candidates)

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        proposals = [member.propose(histories, item_filter) for member in self.members]
        if self.trends is not None:
            proposals.append(item_filter.propose_by_item_scores(histories, self.trends))
        return join_proposals(proposals)


@dataclass(frozen=True)
class HistoryBonus(SparseCandidates):
    """A term of the first stage that makes candidates of history items. It is 0 for all others."""

    device: str

    @classmethod
    def from_log_odds(cls, histories: Histories, log_odds: Array, count: int, device: str) -> Self:
        """The bonus of the `count` entries of each history that have the highest `log_odds`."""
        return cls(
            keep_top_entries(histories.to_matrix(HISTORY_BONUS * (1 + expit(log_odds))), count), device
        )

    def to_dense(self) -> Tensor:
        return to_tensor(self.matrix.toarray(), self.device)
