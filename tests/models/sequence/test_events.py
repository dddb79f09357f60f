import numpy as np
import polars as pl

from recmodels.data.log import Log
from recmodels.models.sequence.events import EventSequences
from recmodels.models.sequence.popularity import KERNEL_POWER, PSEUDO_COUNT, count_by_period
from tests.event_log import build_random_frame, build_random_log


def list_users(events):
    return np.repeat(np.arange(len(events.lengths)), events.lengths)


def test_sequences_hold_every_event_in_order_of_time():
    log = build_random_log()
    events = EventSequences.from_histories(log.to_histories(), is_ordered=True)
    columns = list_users(events), events.times, events.items, events.types - 1, events.is_target
    actual = list(zip(*(column.tolist() for column in columns), strict=True))
    expected = log.events.select(pl.col("user", "time", "item", "event", "target").to_physical()).rows()
    assert sorted(actual) == sorted(expected)
    assert [row[:2] for row in actual] == sorted(row[:2] for row in expected)
    assert len(events.basket_indptr) - 1 == len({row[:2] for row in expected})


def test_history_without_times_is_one_basket_of_distinct_items():
    histories = Log.from_frame(build_random_frame().drop("time")).to_histories()
    events = EventSequences.from_histories(histories, is_ordered=True)
    assert events.basket_indptr.tolist() == histories.indptr.tolist()
    assert sorted(events.entries) == list(range(len(histories.items)))


def test_popularity_sums_the_kernel_over_events():
    events = EventSequences.from_histories(build_random_log().to_histories(), is_ordered=True)
    periods, counts = count_by_period(events, 20, is_forecast=True)
    assert periods.tolist() == np.unique(events.times, return_inverse=True)[1].tolist()
    expected = np.full((15, 20), PSEUDO_COUNT)
    for period, item in zip(periods, events.items, strict=True):
        expected[:, item] += (1.0 + abs(np.arange(15) - period)) ** -KERNEL_POWER
    np.testing.assert_allclose(counts, expected, rtol=1e-5)
    _, counts = count_by_period(events, 20, is_forecast=False)
    np.testing.assert_allclose(counts, [np.bincount(events.items) + PSEUDO_COUNT], rtol=1e-5)
