import numpy as np
import pytest
import scipy.sparse as sp
import torch

from recmodels.data.histories import UNKNOWN
from recmodels.models.neighbours import user_knn, user_search
from recmodels.models.neighbours.user_search import (
    ExhaustiveSearch,
    InvertedIndexSearch,
    build_postings,
    compute_recall,
    select_posting_limit,
)
from recmodels.models.storage import load_model, save_model
from recmodels.ranking.retrieval import rank_items
from tests.clustered_log import CLUSTER_COUNT, ITEMS_PER_CLUSTER, build_clustered_log, fit_model

USER_COUNT, K = 120, 5


def sample_matrix(row_count, seed):
    """Distinct weights with skewed item frequencies. The first row is empty."""
    rng = np.random.default_rng(seed)
    matrix = rng.uniform(1, 2, (row_count, 40)) * (
        rng.random((row_count, 40)) < 0.8 / np.arange(1, 41) ** 0.6
    )
    matrix[0] = 0
    return sp.csr_array(matrix.astype(np.float32))


TRAIN = sample_matrix(USER_COUNT, seed=0)
QUERIES = sp.vstack([TRAIN[:20], sample_matrix(10, seed=1)], format="csr")
OWN_USERS = np.array([*range(20), *[UNKNOWN] * 10])


def search_naively(posting_limit):
    def keep_top_k(values, k):
        return np.where(values >= np.sort(values)[-min(k, len(values))], values, 0)

    train, queries = (
        np.array([row / (np.linalg.norm(row) or 1) for row in matrix.toarray()])
        for matrix in (TRAIN, QUERIES)
    )
    postings = np.array([keep_top_k(column, posting_limit) for column in train.T])
    rows = []
    for query, own_user in zip(queries, OWN_USERS, strict=True):
        bounds = query @ postings * (np.arange(USER_COUNT) != own_user)
        is_candidate = keep_top_k(bounds, K + posting_limit) > 0
        rows.append(keep_top_k(train @ query * is_candidate, K))
    return np.array(rows)


def search_index(posting_limit, train=TRAIN, queries=QUERIES, own_users=OWN_USERS):
    return InvertedIndexSearch(build_postings(train), posting_limit).find_neighbours(queries, own_users, K)


def test_exhaustive_search_matches_naive_search(monkeypatch):
    monkeypatch.setattr(user_search, "BLOCK_CELLS", 7 * USER_COUNT)
    actual = ExhaustiveSearch(TRAIN, "cpu").find_neighbours(QUERIES, OWN_USERS, K)
    np.testing.assert_allclose(actual.toarray(), search_naively(USER_COUNT), atol=1e-6)


@pytest.mark.parametrize("block_cells", [1, 500, 10**6])
@pytest.mark.parametrize("posting_limit", [1, 8, 30, USER_COUNT])
def test_inverted_index_matches_naive_search(posting_limit, block_cells, monkeypatch):
    monkeypatch.setattr("recmodels.numerics.neighbours.BLOCK_CELLS", block_cells)
    np.testing.assert_allclose(
        search_index(posting_limit).toarray(), search_naively(posting_limit), atol=1e-6
    )


def test_tied_neighbours_are_independent_of_other_queries():
    train, queries, rows = TRAIN.sign(), QUERIES.sign(), np.array([25, 3])
    actual = search_index(8, train, queries[rows], OWN_USERS[rows])
    np.testing.assert_array_equal(actual.toarray(), search_index(8, train, queries)[rows].toarray())


def test_recall_counts_tied_users_as_found():
    exact = sp.csr_array(np.array([[0.9, 0.5, 0], [0, 0, 0], [0.8, 0.7, 0]]))
    actual = sp.csr_array(np.array([[0.9, 0, 0.5], [0, 0, 0], [0.8, 0, 0.6]]))
    assert compute_recall(actual, exact) == 0.75
    assert compute_recall(actual[[1]], exact[[1]]) == 1


def test_posting_limit_is_the_first_that_reaches_the_target_recall(monkeypatch):
    limits, users = (1, 2, 4, 8, 16, 32, 64, 128), np.arange(USER_COUNT)
    exact = ExhaustiveSearch(TRAIN, "cpu").find_neighbours(TRAIN, users, K)
    recalls = {limit: compute_recall(search_index(limit, TRAIN, TRAIN, users), exact) for limit in limits}
    expected = next(limit for limit in limits if recalls[limit] >= user_search.TARGET_RECALL)
    assert limits[1] < expected < limits[-1]
    monkeypatch.setattr(user_search, "POSTING_LIMITS", limits)
    assert select_posting_limit(TRAIN, K, seed=0) == (expected, recalls[expected])
    monkeypatch.setattr(user_search, "POSTING_LIMITS", limits[:2])
    assert select_posting_limit(TRAIN, K, seed=0) == (2, recalls[2])


@pytest.mark.parametrize("name", ["user-knn", "knn-gbdt", "knn-bayes"])
def test_large_log_stores_and_reports_its_posting_limit(name, monkeypatch, tmp_path):
    monkeypatch.setattr(user_knn, "MAX_EXHAUSTIVE_USERS", 0)
    monkeypatch.setattr(user_search, "POSTING_LIMITS", (10,))
    model, result = fit_model(name, {"neighbours": 10})
    assert "at most 10 users per item" in result.notes[0]
    monkeypatch.undo()
    save_model(tmp_path, name, model.settings, result.state)
    histories = build_clustered_log()[1].histories
    lists, _ = rank_items(load_model(tmp_path), histories, 5)
    np.testing.assert_array_equal(lists, rank_items(model, histories, 5)[0])
    assert np.mean(lists // ITEMS_PER_CLUSTER == histories.users[:, None] % CLUSTER_COUNT) > 0.85
    empty = histories.filter_entries(np.zeros(len(histories.items), bool))
    assert model.build_scores(empty).to_dense().isfinite().all()


def test_state_without_posting_limit_is_searched_exhaustively(monkeypatch):
    model, result = fit_model("user-knn", {"neighbours": 10})
    assert "posting_limit" not in result.state
    assert not result.notes
    histories = build_clustered_log()[1].histories
    expected = model.build_scores(histories).to_dense()
    monkeypatch.setattr(user_knn, "MAX_EXHAUSTIVE_USERS", 0)
    assert torch.equal(type(model)(model.settings, result.state).build_scores(histories).to_dense(), expected)
