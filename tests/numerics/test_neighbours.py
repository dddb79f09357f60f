import numpy as np
import pytest
import scipy.sparse as sp
import torch

from recmodels.numerics import neighbours
from recmodels.numerics.neighbours import find_nearest_rows
from tests.reference import (
    R,
)


def test_sparse_and_dense_gram_blocks_match_full_product(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK_CELLS", 20)
    for speedup in (0, 1e9):
        monkeypatch.setattr(neighbours, "DENSE_SPEEDUP", speedup)
        torch.testing.assert_close(
            torch.cat([b for _, b in neighbours.iterate_gram_blocks(sp.csr_array(R.numpy()))]), R @ R.T
        )


@pytest.mark.parametrize("sort_cost", [0, 10**9], ids=["sparse", "dense"])
def test_find_nearest_rows_matches_full_sort(sort_cost, monkeypatch):
    monkeypatch.setattr("recmodels.numerics.neighbours.SORT_COST", sort_cost)
    monkeypatch.setattr("recmodels.numerics.neighbours.BLOCK_CELLS", 100)
    rng = np.random.default_rng(0)
    matrix = (rng.normal(0.5, 1, (40, 30)) * (rng.random((40, 30)) < 0.08)).astype(np.float32)
    expected = (matrix @ matrix.T * (1 - np.eye(40))).clip(min=0)
    expected[expected < np.sort(expected)[:, -3, None]] = 0
    np.testing.assert_allclose(find_nearest_rows(sp.csr_array(matrix), 3).toarray(), expected, atol=1e-5)
