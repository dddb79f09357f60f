import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from recmodels.data.event_order import sort_by_user_and_time
from recmodels.data.log import TIME


@pytest.mark.parametrize("row_count", [0, 1, 4096])
@pytest.mark.parametrize("user_step", [1, 2**25])
@pytest.mark.parametrize("time_step", [None, 0, 1, 10**15])
def test_order_equals_a_sort_by_columns(row_count, user_step, time_step):
    users, steps, jitter = np.random.default_rng(0).integers(-1, 50, (3, row_count))
    events = pl.DataFrame({"user": (users * user_step).astype(np.int32), "tie": np.arange(row_count)[::-1]})
    if time_step is not None:
        time = pl.lit(steps * time_step + jitter % 3).cast(TIME)
        events = events.with_columns(time=pl.when(pl.col("tie") % 50 > 0).then(time))
    expected = events.sort(*(name for name in ("user", "time", "tie") if name in events.columns))
    assert_frame_equal(sort_by_user_and_time(events, lambda tied: ["tie"]), expected)
