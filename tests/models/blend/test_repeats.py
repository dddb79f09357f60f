"""The blend where lists can hold history items: with `lists.keep_seen`, or with events that are no targets."""

from functools import cache

import numpy as np
import pytest
import torch

from recmodels.models.blend.model import HALF_SCALE_USERS
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.metrics import find_hits
from recmodels.ranking.retrieval import rank_approximately, rank_items
from tests.clustered_log import fit_model, get_default_fit
from tests.purchase_log import build_funnel_log, build_holdout, build_reorder_log

SETTINGS = {"members": ["ease"], "candidates": 30, "horizon_days": 7}


@cache
def fit_blend(build, keep_seen):
    past, holdout = build_holdout(build(), keep_seen)
    validation, comparison = holdout.split_in_half()
    fields = {"validation": validation, "comparison": comparison, "load_events": past.list_events}
    return *fit_model("blend", SETTINGS, past, **fields), comparison


def measure_recall(model, holdout, k):
    lists, _ = rank_items(model, holdout.histories, k, ItemFilter(holdout.keep_seen))
    return find_hits(holdout.targets, lists).sum() / holdout.target_counts.sum()


def test_default_blend_has_no_repeat_model():
    model = get_default_fit("blend")[0]
    assert not [key for key in model.state if key.startswith("repeats.")]
    assert [key for key in model.reranker.keys if key.startswith("pair.")] == ["pair.time_bucket_popularity"]


def test_keep_seen_lists_the_current_staples():
    model, _, holdout = fit_blend(build_reorder_log, True)
    assert measure_recall(model, holdout, 6) > 0.65 > measure_recall(model.members["ease"], holdout, 6)


def test_carted_items_are_listed_and_purchased_items_are_not():
    model, _, holdout = fit_blend(build_funnel_log, False)
    assert measure_recall(model, holdout, 3) > 0.5
    purchases = holdout.histories.filter_entries(holdout.histories.target_counts > 0)
    assert not find_hits(purchases, rank_items(model, holdout.histories, 20)[0]).any()
    assert {"item.conversion", "item.target_forecast"} < set(model.reranker.keys)


def test_features_of_history_items_are_scaled_by_the_validation_size():
    model, _, holdout = fit_blend(build_reorder_log, True)
    histories, items = holdout.histories, torch.arange(200).expand(len(holdout), -1)
    block = model._build_first_stage(histories, is_exact=True)[1](items)
    ages = model.feature_builder.build_features(block, ["item.age"])["item.age"]
    scales = np.where(histories.to_matrix().toarray() > 0, 75 / (75 + HALF_SCALE_USERS), 1)
    np.testing.assert_allclose(ages, model.state["item.age"].numpy() * scales, rtol=1e-5)


def test_refit_keeps_the_repeat_model():
    _, result, holdout = fit_blend(build_reorder_log, True)
    log = build_reorder_log()
    refit = fit_model("blend", SETTINGS, log, refit_state=result.refit_state, load_events=log.list_events)[0]
    histories = log.to_histories()
    assert find_hits(histories, rank_items(refit, histories, 3, ItemFilter(holdout.keep_seen))[0]).all()


@pytest.mark.parametrize(("build", "keep_seen"), [(build_reorder_log, True), (build_funnel_log, False)])
def test_approximate_search_proposes_history_items(build, keep_seen):
    model, _, holdout = fit_blend(build, keep_seen)
    reports = []
    rank_approximately(model, holdout.histories, 3, ItemFilter(keep_seen), reports.append)
    assert reports[0].candidate_count is not None


def test_first_stage_candidate_scores_equal_its_full_scores():
    model, _, holdout = fit_blend(build_reorder_log, True)
    first_stage = model.build_scores(holdout.histories).first_stage
    candidates = torch.from_numpy(np.random.default_rng(0).integers(200, size=(len(holdout), 30)))
    torch.testing.assert_close(first_stage.gather(candidates), first_stage.to_dense().gather(1, candidates))
