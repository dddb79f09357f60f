"""Closed-form item vectors, from which `sasrec` starts."""

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.data.histories import Histories
from recmodels.embeddings.svd import compute_right_singular_vectors
from recmodels.numerics.dense import rescale_rows
from recmodels.numerics.graph import normalize_by_degree
from recmodels.ranking.model import FitContext

SVD_PASSES = 2


def embed_by_users(train: Histories, rank: int, seed: int) -> Tensor:
    """Vectors that are close for items with similar users; shape (items, `rank`)."""
    return _embed_columns(normalize_by_degree(train), rank, seed)


def embed_by_text(context: FitContext, rank: int) -> Tensor | None:
    """Vectors that are close for items with similar words, or None without text; shape (items, `rank`)."""
    text = context.features.get("text")
    if not text or not len(text["data"]):
        return None
    matrix = sp.csr_array((text["data"], text["indices"], text["indptr"]), tuple(text["shape"]))
    return _embed_columns(matrix.T, rank, context.seed)


def fit_projection(features: Tensor, vectors: Tensor) -> Tensor:
    """The ridge regression of `vectors` on `features`, over the rows of `vectors` that are not NaN."""
    is_known = ~vectors[:, 0].isnan()
    features, rank = features[is_known], features.shape[1]
    gram = features.T @ features + rank * torch.eye(rank, device=features.device)
    return torch.linalg.solve(gram, features.T @ vectors[is_known]).contiguous()


def _embed_columns(matrix: sp.sparray, rank: int, seed: int) -> Tensor:
    """The centered SVD coordinates of each column of `matrix`, scaled to a mean square of 1."""
    basis, singular_values = compute_right_singular_vectors(matrix, rank, seed, SVD_PASSES)
    vectors = pad(torch.from_numpy(basis * singular_values), (0, rank - len(singular_values)))
    return rescale_rows(vectors - vectors.mean(0), rank**0.5)
