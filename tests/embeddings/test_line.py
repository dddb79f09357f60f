import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.nn.functional import logsigmoid

from recmodels.embeddings.line import compute_line_loss, train_line
from recmodels.embeddings.settings import LineSettings
from recmodels.numerics.sparse import SparseMatrix


@pytest.mark.parametrize("order", [1, 2])
def test_line_loss_matches_weighted_sum_over_edges(order):
    rng = np.random.default_rng(0)
    weights = (rng.integers(0, 4, (6, 6)) * (rng.random((6, 6)) < 0.5)).astype(np.float32)
    items, context_vectors = (
        torch.tensor(rng.normal(size=(6, 3)), dtype=torch.float32, requires_grad=True) for _ in "ab"
    )
    contexts, negatives = items if order == 1 else context_vectors, torch.tensor([1, 4, 4])
    expected = -sum(
        weights[i, j]
        * (logsigmoid(items[i] @ contexts[j]) + 5 * logsigmoid(-contexts[negatives] @ items[i]).mean())
        for i, j in zip(*weights.nonzero(), strict=True)
    ) / float(weights.sum())
    edges = SparseMatrix.from_scipy(sp.csr_array(weights), "cpu")
    actual = compute_line_loss(edges, torch.tensor(weights.sum(1)), items, contexts, negatives, 5)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, [items, contexts]) for loss in (actual, expected)))


@pytest.mark.parametrize("order", [1, 2])
def test_train_line_clusters_cliques_and_keeps_isolated_item_vector(order):
    source, target = np.array([(a, b) for a in range(20) for b in range(a) if a // 5 == b // 5]).T
    edges = {"source": source, "target": target, "weight": np.ones(len(source), np.float32)}
    vectors = train_line(edges, 21, LineSettings(order=order, dimensions=8), seed=0)["item_vectors"]
    distances = np.linalg.norm(vectors[:20, None] - vectors[:20], axis=2) + 1e9 * np.eye(20)
    assert np.array_equal(distances.argmin(1) // 5, np.arange(20) // 5)
    assert 0 < np.linalg.norm(vectors[20]) < 1
