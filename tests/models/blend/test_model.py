from dataclasses import replace

import numpy as np
import pytest
import torch

from recmodels.errors import RecmodelsError
from recmodels.models.blend.model import Blend
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.retrieval import rank_items
from tests.clustered_log import build_clustered_log, fit_model, get_default_fit


def get_reranker_state(state):
    return {name: array.tolist() for name, array in state.items() if name.startswith("reranker")}


def test_comparison_users_affect_only_the_refit_state():
    validation, comparison = build_clustered_log()[1].split_in_half()
    altered = replace(
        comparison, targets=comparison.targets.filter_entries(comparison.targets.items % 2 == 0)
    )
    first, second = (
        fit_model("blend", validation=validation, comparison=each)[1] for each in (comparison, altered)
    )
    assert get_reranker_state(first.state) == get_reranker_state(second.state) != {}
    assert get_reranker_state(first.refit_state) != get_reranker_state(second.refit_state)


def test_learned_weights_reach_the_refit_as_state():
    result = get_default_fit("blend")[1]
    refit_result = fit_model("blend", log=build_clustered_log()[0], refit_state=result.refit_state)[1]
    assert result.selected_settings == refit_result.selected_settings == {}
    assert get_reranker_state(refit_result.state) == get_reranker_state(result.refit_state) != {}


def test_items_beyond_the_candidates_keep_the_first_stage_order():
    histories, model = build_clustered_log()[1].histories, fit_model("blend", {"candidates": 4})[0]
    lists, scores = rank_items(model, histories, 10)
    first_stage = (
        model.build_scores(histories).first_stage.retrieve(histories, 10, ItemFilter()).items.numpy()
    )
    assert np.array_equal(np.sort(lists[:, :4]), np.sort(first_stage[:, :4]))
    assert not np.array_equal(lists[:, :4], first_stage[:, :4])
    assert np.array_equal(lists[:, 4:], first_stage[:, 4:])
    assert (np.diff(scores) < 0).all()


def test_narrow_filter_is_reranked_outside_the_unfiltered_candidates():
    histories, model = build_clustered_log()[1].histories, fit_model("blend", {"candidates": 4})[0]
    items, scores = model.retrieve(histories, 4, ItemFilter(forbidden=torch.arange(120) % 24 < 23))
    torch.testing.assert_close(scores, model.score(histories, items))


def test_first_stage_candidate_scores_equal_its_full_scores():
    histories = build_clustered_log()[1].histories
    first_stage = get_default_fit("blend")[0].build_scores(histories).first_stage
    candidates = torch.randint(120, (len(histories), 30), generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(first_stage.gather(candidates), first_stage.to_dense().gather(1, candidates))


def test_missing_feature_raises():
    model = get_default_fit("blend")[0]
    state = {name: array for name, array in model.state.items() if name != "item.age"}
    with pytest.raises(RecmodelsError, match=r"missing features item\.age"):
        Blend(model.settings, state, members=model.members).retrieve(build_clustered_log()[1].histories, 5)


def test_notes_report_the_temporal_ease_budget():
    assert not get_default_fit("blend")[1].notes
    assert fit_model("blend", {"linked_items": 50})[1].notes == [
        "The variants of EASE model 50 of 120 items."
    ]
