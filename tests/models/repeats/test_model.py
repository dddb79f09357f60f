from functools import cache

import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import expit

from recmodels.data.log import Log
from recmodels.data.time_scales import TimeScales
from recmodels.models.repeats import model as model_module
from recmodels.models.repeats.model import RepeatModel
from tests.purchase_log import build_funnel_log, build_holdout, build_log, build_reorder_log


def fit_model(histories, horizon_days):
    return RepeatModel.fit(histories, TimeScales.from_histories(histories, horizon_days), 0)


@cache
def fit_log(build):
    past, holdout = build_holdout(build(), keep_seen=True)
    return past, holdout, fit_model(past.to_histories(), 7)


def predict_items(model, past, events):
    histories = build_log(events).to_histories(past.ids)
    return dict(zip(past.ids.items.gather(histories.items), model.predict_log_odds(histories), strict=True))


def test_probabilities_are_calibrated_on_the_next_week():
    _, holdout, model = fit_log(build_reorder_log)
    histories = holdout.histories
    labels = holdout.targets.to_matrix()[histories.rows, histories.items] > 0
    probabilities = expit(model.predict_log_odds(histories))
    assert probabilities.mean() == pytest.approx(labels.mean(), rel=0.4)
    assert labels[probabilities > 0.5].mean() > 0.6
    assert labels[probabilities < 0.1].mean() < 0.03


def test_a_carted_item_precedes_a_viewed_one_for_an_unknown_user():
    past, _, model = fit_log(build_funnel_log)
    log_odds = predict_items(
        model, past, [("new", "i1", 90, "view"), ("new", "i2", 90, "view"), ("new", "i2", 90, "cart")]
    )
    assert log_odds["i2"] > log_odds["i1"] + 1


def test_histories_without_event_types_are_scored_as_purchases():
    past, _, model = fit_log(build_funnel_log)
    assert np.isfinite(predict_items(model, past, [("new", "i1", 90)])["i1"])


@pytest.mark.parametrize("build", [build_reorder_log, build_funnel_log])
def test_rows_are_independent_and_survive_storage(build):
    _, holdout, model = fit_log(build)
    histories = holdout.histories
    expected = model.predict_log_odds(histories)[histories.rows == 3]
    stored = RepeatModel.from_state(
        {key: torch.tensor(array) for key, array in sorted(model.to_state().items())}
    )
    np.testing.assert_allclose(stored.predict_log_odds(histories.take(np.array([3]))), expected, atol=1e-4)
    assert stored.predict_log_odds(histories.filter_entries(histories.items < 0)).shape == (0,)


def test_log_without_times_is_ordered_by_count():
    frame = pl.DataFrame({"user_id": ["a"] * 6 + ["b"], "item_id": ["x", "y", "y", "y", "z", "z", "x"]})
    histories = Log.from_frame(frame).to_histories()
    x, y, z, _ = fit_model(histories, 14).predict_log_odds(histories)
    assert y > z > x


def test_log_without_repeats_is_ordered_by_popularity():
    log = build_log([(f"u{user}", item, user) for user in range(30) for item in ("common", f"rare{user}")])
    log_odds = fit_model(log.to_histories(), 14).predict_log_odds(log.to_histories())
    assert (log_odds[::2] > log_odds[1::2]).all()


def test_large_log_is_fitted_on_a_sample_of_users(monkeypatch):
    past, holdout, model = fit_log(build_reorder_log)
    monkeypatch.setattr(model_module, "MAX_EVENTS", len(past) // 2)
    sampled = fit_model(past.to_histories(), 7)
    correlation = np.corrcoef([each.predict_log_odds(holdout.histories) for each in (model, sampled)])[0, 1]
    assert 0.9 < correlation < 0.9999


def test_log_that_is_a_thousand_times_faster_has_the_same_odds():
    past, _, model = fit_log(build_reorder_log)
    events = past.to_frame().with_columns(pl.col("time").to_physical() // 1000)
    histories = Log.from_frame(events).to_histories()
    expected = model.predict_log_odds(past.to_histories())
    np.testing.assert_allclose(fit_model(histories, 0.007).predict_log_odds(histories), expected, atol=0.05)
