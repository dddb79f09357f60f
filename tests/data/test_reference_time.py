import numpy as np
import polars as pl
import pytest

from recmodels.data.histories import DAY
from recmodels.data.reference_time import find_quarantine_start, get_reference_time

TODAY = 20_000


def build_times(days, events_per_day=200):
    return (np.asarray(days)[:, None] * DAY + np.linspace(0, DAY / 2, events_per_day).astype(int)).ravel()


def test_reference_time_is_last_event_except_isolated_outliers():
    times = build_times(range(100))
    assert get_reference_time(times) == times.max()
    assert get_reference_time(np.append(times, [110 * DAY] * 5)) == times.max()
    assert get_reference_time(build_times([*range(100), 112])) // DAY == 112
    assert get_reference_time(np.array([7])) == 7


@pytest.mark.parametrize(
    ("days", "expected_day"),
    [
        pytest.param([*range(100), 464], 464, id="a day misdated by a year"),
        pytest.param([*range(100), 130], 130, id="a day misdated by a month"),
        pytest.param([*range(100), *range(465, 472), 3000], 465, id="a misdated week"),
        pytest.param([*range(5), 370], 370, id="a young log"),
        pytest.param([*range(100), 112], None, id="a holiday"),
        pytest.param([*range(100), *range(160, 167)], None, id="a log that has resumed"),
        pytest.param(range(0, 900, 30), None, id="monthly dates"),
        pytest.param([-9000, *range(100)], None, id="an early outlier"),
        pytest.param([*range(TODAY - 200, TODAY - 60), TODAY - 1], None, id="a shop that reopened yesterday"),
        pytest.param([*range(TODAY - 100, TODAY), TODAY + 5], TODAY + 5, id="the near future"),
        pytest.param(range(TODAY - 100, TODAY + 2), None, id="local times ahead of UTC"),
        pytest.param(range(TODAY + 100, TODAY + 200), None, id="synthetic times"),
    ],
)
def test_find_quarantine_start_distinguishes_misdated_events_from_gaps(days, expected_day):
    start = find_quarantine_start(build_times(list(days)), TODAY * DAY)
    assert start == (expected_day and expected_day * DAY)


def test_max_gap_days_overrides_default():
    times = build_times([*range(100), 140])
    assert find_quarantine_start(times, TODAY * DAY, max_gap_days=60) is None


@pytest.mark.parametrize("offset_days", [365, 27_000])
def test_quarantined_events_are_counted_and_excluded_from_log(ingest_log, generate_events, offset_days):
    events = generate_events().cast({"time": pl.Datetime("us")})
    misdated = events.head(10).with_columns(item_id=pl.lit("new"), time=pl.col("time").max())
    misdated = misdated.unique().with_columns(pl.col("time") + pl.duration(days=offset_days))
    clean, with_misdated = (
        ingest_log(events.write_csv()),
        ingest_log(events.write_csv(), misdated.write_csv()),
    )
    assert with_misdated.log.to_frame().equals(clean.log.to_frame())
    assert with_misdated.facts["dropped"]["quarantined as misdated"] == len(misdated)
