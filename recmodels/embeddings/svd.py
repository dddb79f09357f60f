"""Truncated SVD of the users-by-items matrix: step 1 of Graph + MLP (Lu et al. 2018)."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import torch

from recmodels.data.histories import Array, Arrays, Histories
from recmodels.embeddings.settings import SvdSettings
from recmodels.numerics.graph import compute_degrees
from recmodels.numerics.memory import require_memory
from recmodels.numerics.sparse import SparseMatrix

ITERATION_COUNT = 6


def compute_svd(train: Histories, settings: SvdSettings, seed: int) -> Arrays:
    """`user_vectors` and `item_vectors`, whose products approximate the scaled matrix, and `item_context`.

    `build_user_rows(history) @ item_context` is a history's user vector, so new users fold in exactly.
    """
    item_scale = compute_degrees(train)[1] ** -settings.scaling
    matrix = build_user_rows(train, settings) @ sp.diags_array(item_scale)
    if settings.rank is None:
        required_bytes = 24 * train.item_count * (len(train) + train.item_count)
        require_memory("svd.rank=none", required_bytes, "set svd.rank to an integer")
        basis = np.eye(train.item_count, dtype=np.float32)
        singular_values = np.ones(train.item_count, np.float32)
    else:
        basis, singular_values = compute_right_singular_vectors(matrix, settings.rank, seed)
    sqrt_values = np.sqrt(np.maximum(singular_values, 1e-3 * singular_values[0]))
    return {
        "user_vectors": matrix @ (basis / sqrt_values),
        "item_vectors": basis * sqrt_values,
        "item_context": item_scale[:, None] * basis / sqrt_values,
    }


def build_user_rows(histories: Histories, settings: SvdSettings) -> sp.csr_array:
    """The weights or ratings of `histories`, scaled by user degree but not item degree; shape (histories, items)."""
    values = histories.weights
    if settings.values == "ratings" and histories.ratings is not None:
        values = np.where(np.isnan(histories.ratings), values, histories.ratings)
    user_scale = compute_degrees(histories)[0] ** -settings.scaling
    return histories.to_matrix(values * user_scale[histories.rows])


def compute_right_singular_vectors(
    matrix: sp.sparray, rank: int, seed: int, passes: int = ITERATION_COUNT
) -> tuple[Array, Array]:
    """The leading right singular vectors (as columns) and values, by subspace iteration (Halko et al. 2011).

    Each sparse product multiplies a block of vectors, which is many times faster than ARPACK's single vectors.
    """
    forward, backward = SparseMatrix.from_scipy(matrix, "cpu"), SparseMatrix.from_scipy(matrix.T, "cpu")
    width = min(rank + max(rank // 2, 32), *matrix.shape)
    basis = torch.randn(matrix.shape[1], width, generator=torch.Generator().manual_seed(seed))
    for _ in range(passes):
        basis = torch.linalg.qr(backward.multiply(forward.multiply(basis))).Q
    projected_gram = basis.T @ backward.multiply(forward.multiply(basis))
    eigenvalues, eigenvectors = scipy.linalg.eigh(projected_gram.double().numpy())
    eigenvalues = eigenvalues[::-1][:rank]
    eigenvectors = eigenvectors[:, ::-1][:, :rank].astype(np.float32)
    return basis.numpy() @ eigenvectors, np.sqrt(eigenvalues.clip(min=0)).astype(np.float32)
