"""The accounting of work units, and the estimate of the remaining time."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from recmodels.pipeline.executor import Executor, StageCall
from recmodels.tasks.executor import PrefectExecutor, TrackingExecutor
from recmodels.tasks.progress import DEFAULT_UNITS, PRIOR_UNITS, ProgressStatus, ProgressTracker


@pytest.fixture
def clock():
    return Mock(return_value=0.0)


@pytest.fixture
def tracker(clock):
    return ProgressTracker(clock)


@pytest.fixture
def run_call(tracker, clock, monkeypatch):
    """A function that runs a call of `seconds` through a `TrackingExecutor`, without a Prefect task."""
    monkeypatch.setattr(PrefectExecutor, "execute_call", Executor.execute_call)

    def advance_clock(seconds, cached):
        clock.return_value += seconds
        return SimpleNamespace(cached=cached)

    return lambda label, seconds, cached=False: TrackingExecutor(tracker).execute_call(
        StageCall(label, advance_clock, (seconds, cached))
    )


def test_status_has_no_estimate_before_work_is_expected(tracker, run_call):
    run_call("ingest", 5)
    assert tracker.get_status() == ProgressStatus("ingest")


def test_rate_starts_at_one_second_per_unit_and_follows_measurements(tracker, run_call):
    tracker.expect_work({"first": 100, "second": 300})
    assert tracker.get_status() == ProgressStatus("starting", 0, 400)
    run_call("first", 200)
    expected_seconds = 300 * (200 + PRIOR_UNITS) / (100 + PRIOR_UNITS)
    assert tracker.get_status() == ProgressStatus("first", 0.25, pytest.approx(expected_seconds))


def test_cached_and_unestimated_calls_do_not_change_rate(tracker, run_call):
    tracker.expect_work({"cached": 90, "pending": 10})
    run_call("cached", 0.01, cached=True)
    run_call("unestimated", 500)
    expected_fraction = pytest.approx((90 + DEFAULT_UNITS) / (100 + DEFAULT_UNITS))
    assert tracker.get_status() == ProgressStatus("unestimated", expected_fraction, 10)


def test_new_estimates_replace_only_labels_that_have_not_started(tracker, run_call):
    tracker.expect_work({"completed": 10, "running": 10, "dropped": 50})
    run_call("completed", 10)
    with tracker.track_work(["running"]):
        tracker.expect_work({"completed": 99, "running": 99, "added": 20})
        assert tracker.get_status() == ProgressStatus("running", 0.25, 30)


def test_repeated_label_counts_each_time(tracker, run_call):
    tracker.expect_work({"repeated": 10, "pending": 20})
    run_call("repeated", 10)
    run_call("repeated", 10)
    assert tracker.get_status() == ProgressStatus("repeated", 0.5, 20)


def test_fraction_applies_to_call_in_reporting_thread(tracker, clock):
    tracker.expect_work({"train": 40})
    with tracker.track_work(["train"]), ThreadPoolExecutor() as pool:
        clock.return_value = 10
        tracker.report_fraction(0.25)
        pool.submit(tracker.report_fraction, 1).result()
        assert tracker.get_status() == ProgressStatus("train", 0.25, 30)


def test_call_without_fraction_advances_with_time_but_does_not_complete(tracker, clock):
    tracker.expect_work({"first": 4, "second": 6})
    with tracker.track_work(["first", "second"]):
        clock.return_value = 5
        assert tracker.get_status() == ProgressStatus("first and 1 more", 0.5, 5)
        clock.return_value = 500
        assert tracker.get_status().fraction < 1


def test_tracking_executor_unpickles_without_tracker(tracker):
    assert type(pickle.loads(pickle.dumps(TrackingExecutor(tracker)))) is PrefectExecutor
