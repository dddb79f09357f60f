import numpy as np
import pytest
import scipy.sparse as sp

from recmodels.models.content.neighbours import (
    compute_kernel_weights,
    compute_ridge_weights,
    find_neighbours,
)
from recmodels.numerics.neighbours import normalize_rows


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr("recmodels.numerics.neighbours.BLOCK_CELLS", 100)


@pytest.fixture
def vectors():
    """15 queries, of which the first has no text, and a corpus of 45 rows."""
    rows = sp.random_array((60, 30), density=0.15, rng=0).toarray()
    rows[0] = 0
    return normalize_rows(sp.csr_array(rows[:15])), normalize_rows(sp.csr_array(rows[15:]))


def test_neighbours_are_the_highest_cosines(vectors):
    cosines = (vectors[0] @ vectors[1].T).toarray()
    expected = cosines * (cosines >= np.sort(cosines)[:, [-5]])
    np.testing.assert_allclose(find_neighbours(*vectors, 5).toarray(), expected, atol=1e-6)


def test_approximate_search_returns_fewer_neighbours_with_exact_cosines(vectors, monkeypatch):
    monkeypatch.setattr("recmodels.models.content.neighbours.MAX_PRODUCT_TERMS", 1)
    monkeypatch.setattr("recmodels.models.content.neighbours.MIN_POSTINGS", 3)
    found, cosines = find_neighbours(*vectors, 45).toarray(), (vectors[0] @ vectors[1].T).toarray()
    assert 0 < np.count_nonzero(found) < np.count_nonzero(cosines)
    np.testing.assert_allclose(found, cosines * (found > 0), atol=1e-6)


def test_kernel_weights_follow_the_formula(vectors):
    cosines = find_neighbours(*vectors, 5)
    kernel = cosines.toarray() ** 3
    expected = kernel / (0.5 + kernel.sum(1, keepdims=True))
    np.testing.assert_allclose(compute_kernel_weights(cosines, 3, 0.5).toarray(), expected, atol=1e-6)


def test_ridge_weights_equal_one_regression_per_query(vectors):
    cosines, corpus = find_neighbours(*vectors, 5), vectors[1].toarray()
    expected = np.zeros(cosines.shape)
    for query, row in enumerate(cosines.toarray()):
        (items,) = row.nonzero()
        system = corpus[items] @ corpus[items].T + 0.7 * np.eye(len(items))
        expected[query, items] = np.linalg.solve(system, row[items])
    np.testing.assert_allclose(compute_ridge_weights(cosines, vectors[1], 0.7).toarray(), expected, atol=1e-4)
