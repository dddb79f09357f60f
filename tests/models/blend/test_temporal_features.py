from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from recmodels.data.histories import DAY, Histories
from recmodels.data.log import Log
from recmodels.data.time_scales import TimeScales
from recmodels.models.blend.forecast import CUTOFF_COUNT, compute_features, forecast_shares, group_by_cutoff
from recmodels.models.blend.temporal_ease import SESSION_LENGTH, build_sessions, fit_temporal_ease
from recmodels.models.item_statistics import TREND_PRIOR, sum_decayed_weights

SCALES = TimeScales(turnover_days=10, target_days=14, half_lives=(0.5, 1, 2, 4, 8, 32, 128))


def build_histories(users, items, days):
    _, first_indices = np.unique(np.array(users) * (max(items) + 1) + items, return_index=True)
    users, items, days = (np.array(column)[first_indices] for column in (users, items, days))
    indptr, ones = np.searchsorted(users, np.arange(users.max() + 2)), np.ones(len(users), np.float32)
    times = (days * DAY).astype(np.int64)
    rows = np.arange(len(indptr) - 1)
    return Histories(rows, indptr, items, items.max() + 1, ones, ones.astype(int), times, None, times.max())


def test_forecast_ranks_a_new_item_above_a_declining_one():
    rng = np.random.default_rng(0)
    items = rng.integers(100, size=40_000)
    days = 2 * items + rng.triangular(0, 12, 24, len(items))  # an item is released every second day
    is_past = days < 160
    events = build_histories(rng.integers(3000, size=is_past.sum()), items[is_past], days[is_past])
    log_shares = forecast_shares(events, np.zeros(len(events.items)), SCALES, seed=0)
    new_item, old_item = 78, 71
    recent_counts = np.bincount(events.items[events.ages < 4])
    assert recent_counts[old_item] > 2 * recent_counts[new_item]
    assert log_shares[new_item] > log_shares[old_item] + 1
    assert np.exp(log_shares).mean() == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("days", [[0, 0, 0], [0, 0.001, 0.002], [0, 1, 40_000]])
def test_forecast_is_finite_without_training_cutoffs(days):
    assert np.isfinite(
        forecast_shares(build_histories([0, 1, 1], [0, 0, 1], days), np.zeros(3), SCALES, seed=0)
    ).all()


def test_features_at_a_cutoff_ignore_later_events():
    rng = np.random.default_rng(0)
    ids = {
        name: rng.integers(size, size=3000).astype(str) for name, size in (("user_id", 40), ("item_id", 20))
    }
    events = pl.DataFrame(ids).with_columns(
        time=rng.integers(60 * DAY, size=3000), weight=rng.random(3000) + 1
    )
    reference_time = events["time"].max()

    def compute_cutoff_features(frame):
        entries = replace(Log.from_frame(frame).list_events(), reference_time=reference_time)
        groups = group_by_cutoff(np.minimum(entries.ages, CUTOFF_COUNT).astype(np.int16))
        return next(
            row[1] for row in compute_features(entries, entries.weights, SCALES, 1, groups) if row[0] == 20
        )

    earlier = events.filter(pl.col("time") <= reference_time - 20 * DAY)
    actual, expected = compute_cutoff_features(events), compute_cutoff_features(earlier)
    np.testing.assert_allclose([*actual.values()], [*expected.values()], atol=1e-6)

    histories = Log.from_frame(earlier.drop("weight")).to_histories()
    counts = sum_decayed_weights(replace(histories, reference_time=reference_time - 20 * DAY), 4)
    expected_trend = np.log((counts + TREND_PRIOR) / (counts.mean() + TREND_PRIOR))
    np.testing.assert_allclose(
        compute_cutoff_features(events.drop("weight"))["trend.3"], expected_trend, atol=1e-5
    )


def test_sessions_hold_consecutive_items_and_complete_baskets():
    length = 3 * SESSION_LENGTH
    histories = build_histories(
        [0] * length + [1] * length, [*range(2 * length)], [*range(length), *[5] * length]
    )
    sessions = build_sessions(histories).toarray() > 0
    co_occurs = sessions.T @ sessions
    assert (sessions.sum(0) == 2).all()
    assert co_occurs[:length, :length].diagonal(SESSION_LENGTH // 2).all()
    assert not np.triu(co_occurs[:length], SESSION_LENGTH).any()
    assert co_occurs[length:, length:].all()


def test_recent_target_weights_favour_recent_co_occurrence():
    users = np.arange(100).repeat(2)
    histories = build_histories(users, [0, 1] * 70 + [0, 2] * 30, users)
    state = fit_temporal_ease(histories, SCALES, 3)
    assert state["temporal_ease.sessions"][0, 1] > state["temporal_ease.sessions"][0, 2]
    assert state["temporal_ease.recent_targets"][0, 1] < state["temporal_ease.recent_targets"][0, 2]
    assert fit_temporal_ease(histories, SCALES, 2)["temporal_ease.sessions"].shape == (2, 2)
