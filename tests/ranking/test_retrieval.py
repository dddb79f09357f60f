from collections import Counter

import numpy as np
import pytest
import torch

from recmodels.data.histories import Histories
from recmodels.models.popularity.popular import Popular
from recmodels.numerics.top_k import NO_ITEM, select_top_k
from recmodels.ranking.filters import CategoryCap, ItemFilter
from recmodels.ranking.retrieval import rank_items
from recmodels.ranking.settings import ModelSettings
from tests.clustered_log import build_clustered_log, fit_model, get_default_fit


@pytest.mark.parametrize(("width", "k"), [(5, 5), (100, 3), (5003, 20), (40_000, 1), (9000, 300)])
def test_select_top_k_equals_a_full_sort(width, k):
    scores = torch.randn(6, width, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    values, columns = scores.sort(descending=True)
    assert all(map(torch.equal, select_top_k(scores, k), (columns[:, :k], values[:, :k])))


def test_list_is_padded_when_unseen_items_run_out():
    model = Popular(ModelSettings(), {"item_scores": np.array([1, 3, 2], np.float32)})
    lists, _ = rank_items(model, Histories.from_matrix([[1, 1, 1], [0, 1, 0]]), 5)
    assert lists.tolist() == [[NO_ITEM] * 3, [2, 0, NO_ITEM]]


def test_lists_are_independent_of_block_size():
    model, histories = get_default_fit("ease")[0], build_clustered_log()[1].histories
    assert np.array_equal(*(rank_items(model, histories, 5, block_size=size)[0] for size in (7, 1000)))


def test_gpu_memory_error_halves_the_block_size():
    class MemoryLimited(Popular):
        def build_scores(self, histories):
            if len(histories) > 3:
                raise torch.OutOfMemoryError
            return super().build_scores(histories)

    state, histories = get_default_fit("popular")[1].state, build_clustered_log()[1].histories
    scores = [
        rank_items(model(ModelSettings(), state), histories, 5)[1] for model in (MemoryLimited, Popular)
    ]
    assert np.array_equal(*scores)


def test_category_cap_reranks_the_candidates_of_later_passes(monkeypatch):
    monkeypatch.setattr("recmodels.ranking.greedy.CANDIDATES_PER_RANK", 1)
    model, histories = fit_model("blend", {"candidates": 10})[0], build_clustered_log()[1].histories
    cap = CategoryCap(2, (1 + torch.arange(120) // 24)[:, None])
    lists, scores = rank_items(model, histories, 10, ItemFilter(category_cap=cap))
    assert all(Counter(row // 24) == dict.fromkeys(range(5), 2) for row in lists)
    assert all(len(set(row)) == 10 for row in lists)
    np.testing.assert_allclose(scores, model.score(histories, torch.from_numpy(lists)), atol=1e-4)
