from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats

from benchmarks.experiments import Simulation, measure_detection, measure_false_winners
from recmodels.data.histories import DAY
from recmodels.data.settings import DataSettings
from recmodels.experiments.analysis import analyze_experiment
from recmodels.experiments.outcomes import END_OF_TIME, Activity
from recmodels.experiments.statistics import compute_half_width, compute_sample_ratio_p_value
from recmodels.experiments.text import format_result
from recmodels.sources.ingest import read_log

ORDERS = """\
user_id,item_id,time,quantity,price
old,a,2024-01-01,2,10
old,a,2024-01-04,-2,10
partial,a,2024-01-01,1,10
partial,b,2024-01-04,3,5
partial,b,2024-01-07,-1,5
returned,a,2024-01-01,1,10
returned,b,2024-01-04,1,5
returned,b,2024-01-05,-1,5
joiner,a,2024-01-04,1,10
joiner,b,2024-01-09,1,5
paused,a,2024-01-01,1,10
paused,b,2024-01-06,1,5
late,a,2024-01-09,1,10
"""


def analyze_simulation(simulation, day):
    orders = simulation.activity.conversions.filter(pl.col("time") <= day * DAY)
    activity = replace(simulation.activity, conversions=orders)
    return analyze_experiment(simulation.experiment, simulation.list_intervals(day), activity, day * DAY)


def test_outcomes_count_net_revenue_after_entry_in_live_periods(tmp_path):
    (tmp_path / "orders.csv").write_text(ORDERS)
    log = read_log([tmp_path / "orders.csv"], DataSettings(price="price"))
    day = {number: (19_722 + number) * DAY for number in range(10)}  # the days of January 2024
    activity = Activity.from_log(
        log, pl.DataFrame({"user_id": ["idle", "session~1"], "first_time": [day[0]] * 2})
    )
    intervals = [(day[3], day[5]), (day[8], END_OF_TIME)]
    outcomes = activity.measure_outcomes(activity.find_entry_times([day[3], day[8]]), intervals)
    assert outcomes.rows() == [
        ("idle", 0, 0),
        ("joiner", 1, 5),
        ("old", 0, 0),
        ("partial", 1, pytest.approx(10)),
        ("paused", 0, 0),
        ("returned", 0, 0),
    ]


def test_boundary_is_where_the_mixture_likelihood_ratio_reaches_one_over_alpha():
    deviation, prior = 0.03, stats.norm(0, np.log(1.1))
    estimate = compute_half_width(deviation**2, 0.1, 0.05)
    mixture, _ = integrate.quad(
        lambda lift: stats.norm.pdf(estimate, lift, deviation) * prior.pdf(lift), -1, 1
    )
    assert mixture / stats.norm.pdf(estimate, 0, deviation) == pytest.approx(20)


def test_sample_ratio_p_value_is_the_inverse_bayes_factor():
    expected = stats.binom.pmf(2150, 10_000, 0.2) / stats.betabinom.pmf(2150, 10_000, 200, 800)
    assert compute_sample_ratio_p_value([2150, 7850], [0.2, 0.8]) == pytest.approx(expected)
    assert compute_sample_ratio_p_value([2000, 8000], [0.2, 0.8]) == 1


def test_daily_looks_rarely_declare_a_false_winner():
    assert measure_false_winners(100, user_count=5000, days=40)["either"] <= 0.06


def test_planted_lift_is_detected_in_about_the_forecast_time():
    forecast, detected = measure_detection(15, user_count=20_000, days=40, metric="conversion")
    assert 0.6 < detected / forecast < 1.5


def test_analysis_decides_on_the_day_of_the_simulated_look():
    simulation = Simulation.generate(0, 20_000, 40, lift=0.2)
    day = simulation.find_decision_days(40)["conversion"]
    assert analyze_simulation(simulation, day - 1).arms[1].decision is None
    assert "b: significantly better than control in conversion." in format_result(
        analyze_simulation(simulation, day)
    )


def test_one_wholesaler_does_not_move_the_revenue_lift():
    simulation = Simulation.generate(0, 10_000, 30, metric="revenue")
    order = pl.DataFrame(
        [(simulation.is_challenger.argmax(), DAY, 1e9)], simulation.activity.conversions.schema, orient="row"
    )
    activity = replace(simulation.activity, conversions=pl.concat([simulation.activity.conversions, order]))
    before, after = (
        analyze_simulation(other, 30).arms[1]
        for other in (simulation, replace(simulation, activity=activity))
    )
    assert after.means["revenue"] > 1000 * before.means["revenue"]
    assert after.lifts["revenue"].estimate == pytest.approx(before.lifts["revenue"].estimate, abs=0.05)


def test_lost_users_of_one_arm_withhold_the_decision():
    simulation = Simulation.generate(0, 20_000, 30, lift=0.3)
    is_lost = pl.Series(simulation.is_challenger) & (pl.int_range(pl.len()) % 8 == 0)
    users = simulation.activity.users.with_columns(
        first_time=pl.when(is_lost).then(END_OF_TIME).otherwise("first_time")
    )
    result = analyze_simulation(replace(simulation, activity=replace(simulation.activity, users=users)), 30)
    assert result.arms[1].lifts["conversion"].low > 0
    assert result.arms[1].decision is None
    assert "MISMATCH" in format_result(result)
