"""Bounded co-occurrence, against dense products."""

import numpy as np
import pytest
import scipy.sparse as sp

from recmodels.scenarios import co_occurrence
from recmodels.scenarios.co_occurrence import CoOccurrence, split_groups

ITEM_COUNT = 30
IDENTITY = sp.eye_array(ITEM_COUNT, format="csr", dtype=np.float32)


def sample_groups(seed):
    generator = np.random.default_rng(seed)
    return (generator.random((80, ITEM_COUNT)) < 0.2).astype(np.float32), generator.random(80) + 0.1


@pytest.mark.parametrize("sparse_term_cost", [1e-3, 8])
def test_neighbours_are_top_entries_of_dense_product(monkeypatch, sparse_term_cost):
    monkeypatch.setattr(co_occurrence, "SPARSE_TERM_COST", sparse_term_cost)
    monkeypatch.setattr("recmodels.numerics.neighbours.BLOCK_CELLS", 1000)
    samples = [sample_groups(seed) for seed in range(2)]
    row_scales, column_scales = np.random.default_rng(2).random((2, ITEM_COUNT))
    expected = sum(groups.T * weights @ groups for groups, weights in samples)
    expected *= row_scales[:, None] * column_scales
    expected[expected < np.sort(expected)[:, [-5]]] = 0
    terms = [CoOccurrence.from_groups(sp.csr_array(groups), weights) for groups, weights in samples]
    product = CoOccurrence.sum(terms).scale(row_scales, column_scales)
    neighbours = product.find_neighbours(IDENTITY, 5)
    np.testing.assert_allclose(product.gather(neighbours), neighbours.data, rtol=1e-5)
    np.testing.assert_allclose(neighbours.toarray(), expected, rtol=1e-5)


def test_item_over_budget_reads_first_groups_and_keeps_row_sum(monkeypatch):
    monkeypatch.setattr(co_occurrence, "MAX_TERMS_PER_ITEM", 20)
    groups, weights = sample_groups(0)
    counts = (
        CoOccurrence.from_groups(sp.csr_array(groups), weights)
        .find_neighbours(IDENTITY, ITEM_COUNT)
        .toarray()
    )
    np.testing.assert_allclose(counts.sum(1), (groups.T * weights @ groups).sum(1), rtol=1e-5)
    for item in range(ITEM_COUNT):
        own_groups = groups[groups[:, item] > 0]
        read_count = np.searchsorted(own_groups.sum(1).cumsum(), 20) + 1
        assert ((counts[item] > 0) == own_groups[:read_count].any(0)).all()


def test_split_groups_cuts_only_large_groups_in_key_order():
    groups = sp.csr_array(np.array([[1, 2, 3, 4, 5], [0, 0, 0, 0, 0], [6, 0, 0, 0, 7]]))
    parts = split_groups(groups, item_keys=np.array([4, 0, 3, 1, 2]), max_size=3)
    assert parts.toarray().tolist() == [[0, 2, 0, 4, 0], [1, 0, 3, 0, 5], [6, 0, 0, 0, 7]]
