"""Scoring on a GPU, against the same fitted state on the CPU."""

import pytest
import torch

from recmodels.models.registry import MODELS
from recmodels.ranking.filters import CategoryCap, ItemFilter
from recmodels.ranking.retrieval import rank_items
from tests.clustered_log import build_clustered_log, fit_model, get_default_fit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")


def copy_to_gpu(model):
    members = {name: copy_to_gpu(member) for name, member in model.members.items()}
    return type(model)(model.settings, model.state, "cuda", members)


def build_filter(item_count, device):
    items = torch.arange(item_count, device=device)
    cap = CategoryCap(2, (1 + items // 24)[:, None])
    return ItemFilter(forbidden=items % 7 == 0, category_cap=cap, tie_breakers=(1 + items) * 1e-33)


@pytest.mark.parametrize("name", MODELS)
def test_gpu_scores_and_capped_lists_match_cpu(name):
    histories, model = build_clustered_log()[1].histories, get_default_fit(name)[0]
    gpu_model = copy_to_gpu(model)
    candidates = torch.randint(120, (len(histories), 30), generator=torch.Generator().manual_seed(0))
    actual = gpu_model.score(histories, candidates.cuda()).cpu()
    # Near-ties among neighbours may resolve differently, which changes a few rows.
    assert actual.isclose(model.score(histories, candidates), atol=1e-3).float().mean() > 0.9
    expected, actual = (
        torch.from_numpy(rank_items(each, histories, 8, build_filter(120, each.device))[1])
        for each in (model, gpu_model)
    )
    assert actual.isclose(expected, atol=1e-3).float().mean() > 0.9


def test_blend_trains_on_gpu_members():
    expected = get_default_fit("blend")[1].feature_weights
    members = copy_to_gpu(get_default_fit("blend")[0]).members
    actual = fit_model("blend", device="cuda", members=members)[1].feature_weights
    assert actual == pytest.approx(expected, abs=0.05)


def test_sasrec_trains_and_warm_starts_on_gpu():
    expected = max(row["ndcg"] for row in get_default_fit("sasrec")[1].curve)
    _, cold = fit_model("sasrec", device="cuda")
    _, warm = fit_model("sasrec", {"warm_epochs": 2}, device="cuda", warm_state=cold.state)
    for fit in (cold, warm):
        assert max(row["ndcg"] for row in fit.curve) == pytest.approx(expected, abs=0.05)
