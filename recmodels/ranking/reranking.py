"""Two-stage scores: a first stage retrieves candidates, and a reranker orders them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking.filters import Candidates, ItemFilter
from recmodels.ranking.scores import ScoreMatrix, StandardizedScores

MARGIN = 1e-3
"""The gap between the lowest reranked score and the highest score of any other item."""


@dataclass(frozen=True)
class RerankedScores(ScoreMatrix):
    """The top `depth` permitted items in the reranker's order, then the others in the first stage's order."""

    histories: Histories
    first_stage: ScoreMatrix
    rerank: Callable[[Tensor], Tensor]
    """Maps item indices to scores; both have shape (rows, candidates)."""
    depth: int

    def gather(self, candidates: Tensor) -> Tensor:
        return self.rerank(candidates)

    def retrieve(self, histories: Histories, count: int, item_filter: ItemFilter) -> Candidates:
        items, scores = self.first_stage.retrieve(histories, max(count, self.depth), item_filter)
        head = Candidates(items[:, : self.depth], scores[:, : self.depth])
        head_scores = self.rerank(head.items.clamp(min=0))
        tail_scores = _shift_below(scores[:, self.depth :], head, head_scores)
        return ItemFilter().select_among(items, torch.cat([head_scores, tail_scores], 1), count)

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        return self.first_stage.propose(histories, item_filter)

    def to_dense(self) -> Tensor:
        scores, head = self._score_first_stage()
        head_scores = self.rerank(head.items.clamp(min=0))
        scores = _shift_below(scores, head, head_scores)
        rows, ranks = (head.items != NO_ITEM).nonzero(as_tuple=True)
        return scores.index_put_((rows, head.items[rows, ranks]), head_scores[rows, ranks])

    def _score_first_stage(self) -> tuple[Tensor, Candidates]:
        """The first stage's scores of all items, and its top `depth` unseen items."""
        scores = self.first_stage.to_dense()
        return scores, ItemFilter().select_candidates(scores.clone(), self.histories, self.depth)


class ResidualScores(RerankedScores):
    """For a reranker that adds a residual to the first stage, so that both are on one scale.

    The dense matrix then needs no shift: it adds the centred residuals, which is the input that blends expect.
    """

    def to_dense(self) -> Tensor:
        scores, head = self._score_first_stage()
        items, is_candidate = head.items.clamp(min=0), head.items != NO_ITEM
        residuals = self.rerank(items) - scores.gather(1, items)
        return scores.scatter_add_(1, items, (residuals - residuals.mean(1, keepdim=True)) * is_candidate)

    def standardize_approximately(self) -> ScoreMatrix:
        """The residuals of `depth` items barely change the first stage's moments."""
        first_stage = self.first_stage.standardize()
        if not isinstance(first_stage, StandardizedScores):
            return self.standardize()
        return replace(first_stage, source=_CentredResiduals(self))


@dataclass(frozen=True)
class _CentredResiduals(ScoreMatrix):
    """The dense matrix of `scores`. `gather` assumes that its candidates include the first stage's top items."""

    scores: ResidualScores

    def to_dense(self) -> Tensor:
        return self.scores.to_dense()

    def gather(self, candidates: Tensor) -> Tensor:
        values = self.scores.first_stage.gather(candidates)
        head_scores, columns = values.topk(min(self.scores.depth, candidates.shape[1]), sorted=False)
        residuals = self.scores.rerank(candidates.gather(1, columns)) - head_scores
        return values.scatter_add_(1, columns, residuals - residuals.mean(1, keepdim=True))

    def propose(self, histories: Histories, item_filter: ItemFilter) -> Tensor:
        return self.scores.propose(histories, item_filter)


def _shift_below(scores: Tensor, head: Candidates, head_scores: Tensor) -> Tensor:
    """Shift first-stage `scores` by row, so that they continue below the reranked `head_scores`."""
    is_padding = head.items == NO_ITEM
    old_minimum, new_minimum = (
        values.masked_fill(is_padding, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
        for values in (head.scores, head_scores)
    )
    return (scores - old_minimum).clamp_(max=0).add_(new_minimum - MARGIN)
