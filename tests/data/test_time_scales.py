import numpy as np
import polars as pl
import pytest

from recmodels.data.durations import format_duration, parse_duration
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.data.split import SplitSettings, split_log
from recmodels.data.time_scales import TimeScales, measure_turnover
from recmodels.errors import InputError
from recmodels.models.popularity.trending import Trending, TrendingSettings
from recmodels.ranking.model import FitContext
from recmodels.settings import Settings
from tests.timed_log import generate_fading_items


@pytest.mark.parametrize("lifetime_days", [0.01, 1, 300])
def test_scales_and_window_follow_the_speed_of_the_log(lifetime_days):
    log, horizon_days = Log.from_frame(generate_fading_items(lifetime_days)), lifetime_days / 2
    split = split_log(log, SplitSettings(), seed=0, horizon_days=horizon_days)
    assert horizon_days <= split.facts["window_days"] <= 1.5 * lifetime_days

    validation = HoldoutSet.from_logs(split.train, split.validation, split.train.ids)
    context = FitContext(split.train.to_histories(), validation=validation, horizon_days=horizon_days)
    # With exponential lifetimes, the probability of a match halves after ln 2 lifetimes.
    assert 0.5 < context.time_scales.turnover_days / lifetime_days < 1.5
    assert Trending.fit(TrendingSettings(), context).selected_settings["half_life_days"] < lifetime_days


def test_a_stationary_log_has_no_turnover_within_its_median_age():
    rng = np.random.default_rng(0)
    ages = rng.uniform(0, 100, 50_000)
    assert measure_turnover(ages, rng.zipf(1.5, len(ages)) % 500) == pytest.approx(50, rel=0.02)


@pytest.mark.parametrize("times", [[5, 5, 5], [0, 1, 2], [0, 0, 10**16]])
def test_scales_of_a_degenerate_log_are_positive(times):
    frame = pl.DataFrame({"user_id": list("aab"), "item_id": list("xyx"), "time": times})
    scales = TimeScales.from_histories(Log.from_frame(frame).to_histories(), 1)
    assert min(scales.turnover_days, scales.target_days, scales.session_gap_days, *scales.half_lives) > 0


def test_window_lasts_the_horizon_where_that_has_enough_users():
    log = Log.from_frame(generate_fading_items(10))
    for horizon_days in (0.5, 3.25):
        split = split_log(log, SplitSettings(window_users=20), seed=0, horizon_days=horizon_days)
        assert split.facts["window_days"] == horizon_days


@pytest.mark.parametrize(
    ("overrides", "expected_days"),
    [
        ([], 1),
        (["schedule.cron=0 */6 * * *"], 0.25),
        (["schedule.cron=0 2 * * 1-5"], 1),
        (["schedule.cron=0 2 * * 0", "horizon=90m"], 0.0625),
    ],
)
def test_horizon_defaults_to_the_interval_of_the_schedule(overrides, expected_days):
    assert Settings.load(None, overrides).horizon_days == expected_days


@pytest.mark.parametrize("text", ["14", "0d", "-3h", "3 hours", "99999w"])
def test_invalid_horizon_is_refused_by_name(text):
    with pytest.raises(InputError, match=f"horizon: '{text}' is not a duration"):
        Settings.load(None, [f"horizon={text}"])


@pytest.mark.parametrize("text", ["0.5m", "45m", "3h", "1d", "1200d"])
def test_duration_round_trip(text):
    assert format_duration(parse_duration(text)) == text
