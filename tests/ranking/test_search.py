"""Approximate search, against exact search."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from recmodels.data.histories import NEGATIVE, Histories
from recmodels.models.registry import MODELS
from recmodels.numerics.top_k import NO_ITEM
from recmodels.ranking import retrieval, search_policy
from recmodels.ranking.conditions import Comparison
from recmodels.ranking.embedding import EmbeddingModel
from recmodels.ranking.filters import CategoryCap, ItemFilter
from recmodels.ranking.item_to_item import ItemToItemModel, pack_sparse
from recmodels.ranking.retrieval import rank_exactly, rank_items
from recmodels.ranking.scores import standardize_dense
from recmodels.ranking.settings import ModelSettings
from tests.clustered_log import build_clustered_log, get_default_fit

USER_COUNT, ITEM_COUNT, K = 900, 8000, 10


class StoredVectors(EmbeddingModel):
    fit = None

    def embed_users(self, histories):
        return self.state["user_vectors"][histories.users]


class StoredWeights(ItemToItemModel):
    fit = None


@pytest.fixture(autouse=True)
def approximate_at_any_size(monkeypatch):
    monkeypatch.setattr(search_policy, "MIN_APPROXIMATE_ITEMS", 1)
    monkeypatch.setattr(search_policy, "MIN_APPROXIMATE_HISTORIES", 1)


def build_embeddings(noise=0.3):
    """A model with 40 clusters, and histories that hold each user's top items."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((40, 16))
    users, items = (
        (centres[np.arange(count) % 40] + noise * rng.standard_normal((count, 16))).astype(np.float32)
        for count in (USER_COUNT, ITEM_COUNT)
    )
    scores = users @ items.T
    thresholds = np.sort(scores)[np.arange(USER_COUNT), -1 - np.arange(USER_COUNT) % 60]
    model = StoredVectors(ModelSettings(), {"user_vectors": users, "item_vectors": items})
    return model, Histories.from_matrix(scores >= thresholds[:, None])


def rank_and_measure(model, histories, item_filter=None, k=K):
    """The lists, their recall of the exact lists over all users, and the search's report."""
    reports, item_filter = [], item_filter or ItemFilter()
    lists, _ = rank_items(model, histories, k, item_filter, report_search=reports.append)
    expected, _ = rank_exactly(model, histories, k, item_filter)
    return lists, np.mean([np.isin(*rows).mean() for rows in zip(expected, lists, strict=True)]), reports[0]


def test_reported_recall_matches_recall_over_all_users():
    _, recall, report = rank_and_measure(*build_embeddings())
    assert report.candidate_count < ITEM_COUNT / 20
    assert report.recall >= search_policy.MIN_RECALL
    assert report.recall == pytest.approx(recall, abs=0.015)


def test_search_widens_for_unclustered_vectors():
    _, recall, report = rank_and_measure(*build_embeddings(noise=30))
    assert report.candidate_count > retrieval.CANDIDATES_PER_ITEM[0] * 20
    assert recall > search_policy.MIN_RECALL - 0.015


def test_search_is_exact_if_no_width_reaches_the_recall(monkeypatch):
    monkeypatch.setattr(retrieval, "CANDIDATES_PER_ITEM", (1,))
    monkeypatch.setattr(retrieval, "CELL_COUNTS", (1,))
    _, recall, report = rank_and_measure(*build_embeddings(noise=30))
    assert (recall, report.candidate_count) == (1, None)


@pytest.mark.parametrize("permitted_stride", [2, 100])
def test_lists_omit_forbidden_seen_and_excluded_items(permitted_stride):
    model, histories = build_embeddings()
    item_filter = ItemFilter(forbidden=torch.arange(ITEM_COUNT) % permitted_stride != 0)
    disliked = rank_exactly(model, histories, 1, item_filter)[0][:, 0]
    cells = np.arange(USER_COUNT), disliked
    exclusions = sp.csr_array((np.full(USER_COUNT, NEGATIVE), cells), (USER_COUNT, ITEM_COUNT))
    lists, recall, report = rank_and_measure(model, replace(histories, exclusions=exclusions), item_filter)
    assert report.candidate_count and recall > search_policy.MIN_RECALL - 0.015
    assert (lists != NO_ITEM).all() and not (lists % permitted_stride).any()
    assert not (lists == disliked[:, None]).any()
    assert not np.take_along_axis(histories.to_matrix().toarray(), lists, 1).any()
    assert all(len(set(row)) == K for row in lists)


def test_lists_are_empty_if_every_item_is_forbidden():
    model, histories = build_embeddings()
    lists, _ = rank_items(model, histories, K, ItemFilter(forbidden=torch.ones(ITEM_COUNT, dtype=bool)))
    assert (lists == NO_ITEM).all()


def test_lists_obey_category_cap():
    cap = CategoryCap(4, 1 + torch.arange(ITEM_COUNT)[:, None] % 80)
    lists, recall, _ = rank_and_measure(*build_embeddings(), ItemFilter(category_cap=cap))
    assert recall > search_policy.MIN_RECALL - 0.015
    assert (lists != NO_ITEM).all() and all(max(Counter(row % 80).values()) <= 4 for row in lists)


@pytest.mark.parametrize("region_count", [4, 100])
def test_lists_obey_conditions_that_differ_by_row(region_count):
    """4 regions use the index. With 100, a row scores all its permitted items, which is exact."""
    rng = np.random.default_rng(0)
    item_regions, user_regions = (rng.integers(region_count, size=size) for size in (ITEM_COUNT, USER_COUNT))
    item_filter = ItemFilter(conditions=(Comparison(item_regions, np.equal, user_regions),))
    lists, recall, report = rank_and_measure(*build_embeddings(), item_filter)
    assert (lists != NO_ITEM).all() and (item_regions[lists] == user_regions[:, None]).all()
    if region_count == 4:
        assert report.candidate_count and recall > search_policy.MIN_RECALL - 0.015
    else:
        assert recall > 0.999


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("region_count", [2, 24])
def test_every_model_supports_conditions(name, region_count):
    model, histories = get_default_fit(name)[0], build_clustered_log()[1].histories
    user_regions = np.arange(len(histories)) % region_count
    item_filter = ItemFilter(
        conditions=(Comparison(np.arange(120) % region_count, np.equal, user_regions),),
        tie_breakers=(1 + torch.arange(120)) * 1e-35,
    )
    lists, scores = rank_items(model, histories, 3, item_filter)
    expected_lists, expected_scores = rank_exactly(model, histories, 3, item_filter)
    is_found = (expected_lists[:, :, None] == lists[:, None]).any(2) | (expected_scores == scores)
    assert is_found.mean() > 0.9
    assert ((lists % region_count == user_regions[:, None]) | (lists == NO_ITEM)).all()


def test_lists_are_repeatable():
    assert np.array_equal(*(rank_items(*build_embeddings(noise=3), K)[0] for _ in range(2)))


def test_sparse_model_fills_lists_by_tie_breakers():
    rng = np.random.default_rng(0)
    model = StoredWeights(ModelSettings(), pack_sparse(sp.random_array((3000, 3000), density=1e-3, rng=rng)))
    histories = Histories.from_matrix(sp.random_array((200, 3000), density=1e-3, rng=rng))
    item_filter = ItemFilter(tie_breakers=(1 + torch.arange(3000)) * 1e-35)
    _, recall, report = rank_and_measure(model, histories, item_filter)
    assert recall == 1 and report.candidate_count


@pytest.mark.parametrize("name", MODELS)
def test_every_model_supports_approximate_search(name):
    model, histories = get_default_fit(name)[0], build_clustered_log()[1].histories
    item_filter = ItemFilter(
        forbidden=torch.arange(120) % 7 == 0, tie_breakers=(1 + torch.arange(120)) * 1e-35
    )
    lists, recall, report = rank_and_measure(model, histories, item_filter, k=5)
    assert report.candidate_count and recall > 0.9 and (lists % 7).all()


@pytest.mark.parametrize("name", ["biinfgcn", "ease", "graph-filter", "transitions", "item-knn"])
def test_lazy_z_scores_equal_dense_z_scores(name, monkeypatch):
    monkeypatch.setattr("recmodels.ranking.item_to_item.MAX_DENSE_CELLS", 0)
    fitted = get_default_fit(name)[0]
    scores = type(fitted)(fitted.settings, fitted.state).build_scores(build_clustered_log()[1].histories)
    expected = standardize_dense(scores.to_dense()).values
    actual = scores.standardize().gather(torch.arange(120).expand(len(expected), -1))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
