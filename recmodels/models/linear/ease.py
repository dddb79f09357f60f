"""EASE: a ridge regression of each item on all other items."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field
from torch import Tensor

from recmodels.numerics.dense import compute_inner_products
from recmodels.numerics.memory import require_memory
from recmodels.numerics.neighbours import iterate_gram_blocks
from recmodels.ranking.item_to_item import DenseItemWeights, ItemToItemModel
from recmodels.ranking.model import FitContext, FitResult
from recmodels.ranking.settings import ModelSettings, Range
from recmodels.training.selection import select_setting


class EASESettings(ModelSettings):
    search_space: ClassVar = {"l2": Range(5, 5000), "dropout": Range(0, 3), "damping": Range(0, 1)}
    paper_preset: ClassVar = {"dropout": 0, "damping": 0}

    l2: float | None = Field(default=None, gt=0)
    """By default it is selected on validation, among multiples of `compute_default_l2`."""
    dropout: float = Field(default=1.0, ge=0)
    """An item's penalty grows by this multiple of its Gram diagonal (Steck, NeurIPS 2020)."""
    damping: float = Field(default=0.5, ge=0)
    """A user's weight in the Gram matrix is proportional to (history length)^-damping."""
    top_items: int = Field(default=5000, ge=1)
    """Only this many items, those with the most users, are modelled. Time grows with its cube."""


class EASE(ItemToItemModel[EASESettings]):
    """scores = X B, with B = I - P / diag(P) and P = (X'X + l2 I)^-1 (Steck, WWW 2019).

    X has shape (users, m) and B (m, m), for the m modelled items. Other items score 0.
    """

    Settings = EASESettings

    @classmethod
    def fit(cls, settings: EASESettings, context: FitContext) -> FitResult:
        train = context.train
        items = np.sort(np.argsort(-train.item_degrees, kind="stable")[: settings.top_items])
        require_memory("ease", 20 * len(items) ** 2, "lower ease.top_items")
        gram = compute_gram(downweight_rows(train.to_matrix(), settings.damping)[:, items]).to(context.device)
        notes = []
        if len(items) < train.item_count:
            share = train.item_degrees[items].sum() / len(train.items)
            notes = [
                f"Models the top {len(items):,} of {train.item_count:,} items, which hold {share:.0%} of the pairs."
            ]

        def fit_penalty(l2: float) -> FitResult:
            weights = solve_ease(gram, l2, settings.dropout)
            return FitResult({"weights": weights.cpu().numpy(), "top": items}, notes=notes)

        l2 = compute_default_l2(gram)
        return select_setting(cls, settings, context, "l2", (l2, 3 * l2, l2 / 3), fit_penalty)

    @cached_property
    def item_weights(self) -> DenseItemWeights:
        return DenseItemWeights(self.state["weights"], self.state["top"])


def downweight_rows(matrix: sp.csr_array, damping: float) -> sp.csr_array:
    """`matrix`, scaled so that each row's weight in X'X is proportional to (row sum)^-damping."""
    entry_weights = np.repeat(matrix.sum(1).clip(min=1e-12), np.diff(matrix.indptr)) ** -damping
    values = (matrix.data * np.sqrt(entry_weights / entry_weights.mean())).astype(np.float32)
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def compute_gram(matrix: sp.csr_array) -> Tensor:
    """X'X as a dense tensor."""
    return torch.cat([block for _, block in iterate_gram_blocks(matrix.T)])


def compute_default_l2(gram: Tensor) -> float:
    """A penalty on the scale of the diagonal of `gram`, rounded to two digits."""
    return float(f"{2 * gram.diagonal().mean().item() + 30:.2g}")


def solve_ease(gram: Tensor, l2: float, dropout: float, cross_gram: Tensor | None = None) -> Tensor:
    """The zero-diagonal ridge weights that predict X from X, or Y from X given `cross_gram` = X'Y."""
    inverse = gram.clone()
    inverse.diagonal().mul_(1 + dropout).add_(l2)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(inverse)).T
    if cross_gram is None:
        return inverse.div_(-inverse.diagonal().clone()).fill_diagonal_(0)
    unconstrained = compute_inner_products(inverse, cross_gram.T)
    return unconstrained.sub_(inverse * (unconstrained.diagonal() / inverse.diagonal())).fill_diagonal_(0)
