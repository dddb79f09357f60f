import numpy as np
import pytest
import scipy.sparse as sp
import torch

from recmodels.ranking.item_to_item import DenseItemWeights, SparseProductScores
from tests.clustered_log import build_random_histories

HISTORIES = build_random_histories(users=12, items=9).to_matrix()
CANDIDATES = torch.randint(9, (12, 20), generator=torch.Generator().manual_seed(0))


def assert_scores_equal(matrix, expected):
    expected = torch.from_numpy(expected).float()
    torch.testing.assert_close(matrix.to_dense(), expected)
    torch.testing.assert_close(matrix.gather(CANDIDATES), expected.gather(1, CANDIDATES))


@pytest.mark.parametrize("entry_cost", [0, 10**9], ids=["sparse", "dense"])
def test_sparse_product_equals_dense_product(entry_cost, monkeypatch):
    monkeypatch.setattr("recmodels.ranking.item_to_item.SPARSE_ENTRY_COST", entry_cost)
    weights = sp.random_array((9, 9), density=0.3, format="csr", dtype=np.float32, rng=0)
    assert_scores_equal(SparseProductScores(HISTORIES, weights, "cpu"), HISTORIES @ weights.toarray())


@pytest.mark.parametrize("items", [[1, 2, 5], [0, 8], [*range(9)]], ids=len)
def test_dense_weights_score_other_items_as_zero(items, monkeypatch):
    monkeypatch.setattr("recmodels.ranking.item_to_item.GATHERED_WEIGHTS", 60)
    subset_weights = torch.randn(len(items), len(items), generator=torch.Generator().manual_seed(0))
    weights = np.zeros((9, 9))
    weights[np.ix_(items, items)] = subset_weights.numpy()
    matrix, expected = (
        DenseItemWeights(subset_weights, torch.tensor(items)).multiply(HISTORIES),
        HISTORIES @ weights,
    )
    assert_scores_equal(matrix, expected)
    z_scores = (expected - expected.mean(1, keepdims=True)) / expected.std(1, keepdims=True).clip(min=1e-9)
    assert_scores_equal(matrix.standardize(), z_scores)
