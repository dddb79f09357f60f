import subprocess
import sys

import pytest
import torch

from recmodels.errors import TrainingError
from recmodels.numerics.sparse import SparseMatrix
from tests.clustered_log import build_random_histories
from tests.reference import (
    ITEM_COUNT,
    TRAIN,
    USER_COUNT,
    R,
    assert_values_and_gradients_close,
    sample_vectors,
)


def test_sparse_products_match_dense_products():
    matrix = SparseMatrix.from_scipy(TRAIN.to_matrix(), "cpu")
    users, items = sample_vectors(USER_COUNT, 3), sample_vectors(ITEM_COUNT, 3, seed=1)
    assert_values_and_gradients_close(matrix @ items, R @ items, items)
    assert_values_and_gradients_close(
        matrix.sample_products(users, items), (users @ items.T)[R > 0], users, items
    )


def test_tiled_product_matches_dense_product():
    tall, wide = build_random_histories(users=90).to_matrix(), sample_vectors(ITEM_COUNT, 700).detach()
    torch.testing.assert_close(
        SparseMatrix.from_scipy(tall, "cpu").multiply(wide), torch.tensor(tall.toarray()) @ wide
    )


def test_from_scipy_raises_above_int32_index_limit(monkeypatch):
    monkeypatch.setattr("recmodels.numerics.sparse.MAX_ENTRIES", 5)
    with pytest.raises(TrainingError, match="above the int32 index limit of 5:"):
        SparseMatrix.from_scipy(TRAIN.to_matrix(), "cpu")


def test_sample_products_emits_no_warning_and_preserves_warning_filters():
    script = """
import warnings, scipy.sparse, torch
from recmodels.numerics.sparse import SparseMatrix
warnings.simplefilter("error")
filters = list(warnings.filters)
vectors = torch.ones(3, 2, requires_grad=True)
matrix = SparseMatrix.from_scipy(scipy.sparse.eye_array(3), "cpu")
for _ in range(2):
    matrix.sample_products(vectors, vectors).sum().backward()
assert warnings.filters == filters
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
