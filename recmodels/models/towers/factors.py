"""The scoring base class of the factor models, and the fold-in of unknown users."""

import numpy as np
import torch
from torch import Tensor

from recmodels.data.histories import UNKNOWN, Histories
from recmodels.numerics.graph import normalize_by_degree
from recmodels.numerics.sparse import SparseMatrix
from recmodels.ranking.embedding import EmbeddingModel
from recmodels.ranking.model import S

MIN_ITERATIONS, MAX_ITERATIONS, MAX_ITERATED_PAIRS = 4, 20, 20_000_000
"""The bounds of the fold-in's solver, which on a large log would otherwise cost more than several epochs."""


class FactorModel(EmbeddingModel[S]):
    """score(u, i) = (`user_own`[u] + x_u `item_context` / sqrt(degree_u)) . `item_vectors`[i], for history x_u.

    `user_own` has shape (users, d), and the item arrays (items, d). The first term is 0 for an unknown user.
    """

    def embed_users(self, histories: Histories) -> Tensor:
        users = self.to_device(histories.users).long()
        residuals = self.state["user_own"][users] * (users != UNKNOWN)[:, None]
        pooling = SparseMatrix.from_scipy(normalize_by_degree(histories, items=0), self.device)
        return residuals + pooling.multiply(self.state["item_context"])


def fit_fold_in(state: dict[str, Tensor], train: Histories, l2: float = 0.3) -> dict[str, Tensor]:
    """`state` with a ridge regression of `user_own` on the histories of `train`.

    `item_context` becomes the coefficients and `user_own` the residuals. The solver is the conjugate gradient
    method with a Jacobi preconditioner, applied to all columns at once.
    """
    users = state["user_own"]
    pooling = SparseMatrix.from_scipy(normalize_by_degree(train, items=0), str(users.device))
    diagonal = np.bincount(train.items, pooling.values.cpu().numpy() ** 2, train.item_count) + l2
    preconditioner = users.new_tensor(1 / diagonal)[:, None]
    coefficients = torch.zeros_like(state["item_context"])
    residual = pooling.T.multiply(users)
    direction = preconditioner * residual
    squared_norm = (preconditioner * residual.square()).sum(0)
    for _ in range(max(MIN_ITERATIONS, min(MAX_ITERATIONS, MAX_ITERATED_PAIRS // max(len(train.items), 1)))):
        product = pooling.T.multiply(pooling.multiply(direction)) + l2 * direction
        step_size = squared_norm / (direction * product).sum(0).clamp(min=1e-30)
        coefficients = coefficients + step_size * direction
        residual = residual - step_size * product
        previous_squared_norm = squared_norm.clamp(min=1e-30)
        squared_norm = (preconditioner * residual.square()).sum(0)
        direction = preconditioner * residual + squared_norm / previous_squared_norm * direction
    return state | {"user_own": users - pooling.multiply(coefficients), "item_context": coefficients}
