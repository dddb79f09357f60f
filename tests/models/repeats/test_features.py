import numpy as np
import polars as pl
import pytest

from recmodels.data.histories import DAY
from recmodels.data.log import Log
from recmodels.models.repeats.events import PairEvents, PairSummary
from recmodels.models.repeats.examples import build_examples, list_windows
from recmodels.models.repeats.features import PRIOR_REPEATS, build_features, compute_statistics
from recmodels.models.repeats.neighbours import find_neighbours, link_entries
from tests.purchase_log import build_funnel_log, build_log, build_reorder_log, split_last_days


def compute_features(events):
    return build_features(events, compute_statistics(events) | find_neighbours(PairSummary(events)))


def test_summary_matches_a_loop_over_pairs(generate_events):
    log = Log.from_frame(generate_events(500, users=10, items=15, days=30))
    histories = log.to_histories()
    summary = PairSummary(PairEvents.from_histories(histories))
    events = log.events.with_columns(age=(log.reference_time - pl.col("time").to_physical()) / DAY)
    for entry, (user, item) in enumerate(zip(histories.rows, histories.items, strict=True)):
        basket_ages = sorted(set(events.filter(user=user)["age"]))
        ages = sorted(set(events.filter(user=user, item=item)["age"]))
        assert summary.purchase_counts[entry] == len(ages)
        assert (summary.last_ages[entry], summary.first_ages[entry]) == pytest.approx((ages[0], ages[-1]))
        assert summary.baskets_since_last[entry] == basket_ages.index(ages[0])
        assert summary.baskets_since_first[entry] == basket_ages.index(ages[-1])
        assert summary.last_basket_sizes[entry] == events.filter(user=user, age=ages[0])["item"].n_unique()
        assert summary.basket_counts[user] == len(basket_ages)
        assert summary.idle_times[user] == pytest.approx(basket_ages[0])


def test_rate_and_interval_follow_their_formulas():
    log = build_log(
        [("a", "milk", 0), ("a", "milk", 4), ("a", "milk", 10), ("a", "tea", 4), ("a", "tea", 12)]
    )
    events = PairEvents.from_histories(log.to_histories())
    statistics, features = compute_statistics(events), compute_features(events)
    user_rate = (3 + PRIOR_REPEATS) / (5 + PRIOR_REPEATS / statistics["events.mean_rate"])
    prior_rates = user_rate * statistics["events.rate_lift"]
    assert np.exp(features["events.rate"]) == pytest.approx([3, 2] / ([3, 2] + 1 / prior_rates), rel=1e-5)
    user_interval = (18 + PRIOR_REPEATS * statistics["events.mean_interval"]) / (3 + PRIOR_REPEATS)
    prior_intervals = user_interval * statistics["events.interval_lift"]
    assert np.expm1(features["events.interval"]) == pytest.approx(
        (np.array([10, 8]) + prior_intervals) / [3, 2], rel=1e-5
    )


def test_rewound_events_have_the_features_of_the_earlier_log():
    log = build_funnel_log()
    past = split_last_days(log, 20)[0]
    assert past.ids.items.equals(log.ids.items)
    rewound = PairEvents.from_histories(log.to_histories()).rewind(20 * DAY)
    features, is_known = compute_features(rewound), rewound.sum_by_entry() > 0
    expected = compute_features(PairEvents.from_histories(past.to_histories()))
    assert {"type.cart.recent_count", "targets.conversion", "neighbours.weight"} < features.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(features[key][is_known], values, atol=1e-4, err_msg=key)


def test_labels_are_the_target_events_after_the_cutoff():
    log = build_reorder_log()
    *_, latest = build_examples(PairEvents.from_histories(log.to_histories()), 7, 0)
    past, future = (part.to_frame().select("user_id", "item_id").unique() for part in split_last_days(log, 7))
    repeat_count = len(past.join(future, ["user_id", "item_id"]))
    assert (len(latest.labels), latest.labels.sum()) == (len(past), repeat_count)
    assert latest.new_target_count == pytest.approx((len(future) - repeat_count) / 150)


def test_windows_shrink_in_a_short_log():
    assert list_windows(np.arange(400) * DAY, 14)[:2] == [(14 * DAY, 0), (28 * DAY, 14 * DAY)]
    windows = list_windows(np.arange(21) * DAY, 14)
    assert windows[0] == (5 * DAY, 0)
    assert windows[-1][0] <= 16 * DAY
    assert list_windows(np.zeros(5, np.int64), 14) == []


def test_links_join_similar_items_within_each_history():
    log = build_reorder_log()
    neighbours = find_neighbours(PairSummary(PairEvents.from_histories(log.to_histories())))
    items, weights = neighbours["neighbour_items"], neighbours["neighbour_weights"]
    similarities = np.zeros((len(items), len(items)))
    np.add.at(similarities, (np.arange(len(items))[:, None], items), weights)
    histories = log.to_histories().take(np.arange(4))
    expected = similarities[np.ix_(histories.items, histories.items)] * (
        histories.rows[:, None] == histories.rows
    )
    assert expected.any()
    np.testing.assert_allclose(link_entries(histories, items, weights).toarray(), expected)
