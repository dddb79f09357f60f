"""Simulate experiments with a look every day: the rate of false winners, and the time to detect a lift.

python -m benchmarks.experiments [--tests 1000] [--users 20000] [--days 60]

Users buy at gamma-distributed rates, with log-normal order values, and new users join every day.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import polars as pl

from recmodels.data.histories import DAY, Array
from recmodels.experiments.analysis import analyze_experiment
from recmodels.experiments.assignment import assign_arms
from recmodels.experiments.outcomes import END_OF_TIME, Activity, Interval
from recmodels.experiments.settings import ExperimentSettings, Metric
from recmodels.experiments.statistics import ALPHA, cap_outliers, estimate_lift

HISTORY_DAYS = 56
MEAN_DAILY_ORDERS, DAILY_GROWTH = 0.01, 0.005
LIFT = 0.1


@dataclass(frozen=True)
class Simulation:
    """An experiment that starts at time 0, with a release every day."""

    experiment: ExperimentSettings
    activity: Activity
    is_challenger: Array

    @classmethod
    def generate(
        cls, seed: int, user_count: int, days: int, lift: float = 0, metric: Metric = "conversion"
    ) -> "Simulation":
        """The challenger's expected `metric` is higher by `lift` on every day."""
        rng = np.random.default_rng(seed)
        experiment = ExperimentSettings.parse({"name": f"test-{seed}", "arms": {"b": {}}, "metric": metric})
        new_user_count = round(DAILY_GROWTH * user_count * (HISTORY_DAYS + days))
        first_days = np.append(
            np.full(user_count, -HISTORY_DAYS), rng.uniform(-HISTORY_DAYS, days, new_user_count)
        )
        user_ids = pl.int_range(len(first_days), eager=True).cast(pl.String).str.zfill(8)
        is_challenger = (assign_arms(experiment, user_ids) == "b").to_numpy()
        rates = rng.gamma(0.5, 2 * MEAN_DAILY_ORDERS, len(first_days))
        users = np.repeat(np.arange(len(rates), dtype=np.uint32), rng.poisson(rates * (days - first_days)))
        order_days = rng.uniform(first_days[users], days)
        # A user's orders have similar values, and the largest are hundreds of times the median.
        revenue = rng.lognormal(3, 1, len(rates))[users] * rng.lognormal(0, 1, len(users))
        is_inactive = ~is_challenger & (rng.random(len(rates)) < lift / (1 + lift))
        orders = pl.DataFrame(
            {"user": users, "time": (order_days * DAY).astype(np.int64), "revenue": revenue}
        )
        first_times = pl.DataFrame({"user_id": user_ids, "first_time": (first_days * DAY).astype(np.int64)})
        return cls(
            experiment,
            Activity(first_times, orders.filter(~is_inactive[users] | (order_days < 0))),
            is_challenger,
        )

    def list_intervals(self, day: int) -> list[Interval]:
        return [
            (index * DAY, (index + 1) * DAY if index < day - 1 else END_OF_TIME)
            for index in range(max(day, 1))
        ]

    def forecast_days(self) -> int | None:
        """Return the forecast at the start of the experiment, from the events until then."""
        users, orders = (
            self.activity.users.with_row_index(),
            self.activity.conversions.filter(pl.col("time") <= 0),
        )
        users = users.filter(pl.col("first_time") <= 0)
        orders = orders.with_columns(user=users["index"].search_sorted(orders["user"], "left"))
        result = analyze_experiment(
            self.experiment, self.list_intervals(0), Activity(users.drop("index"), orders), 0
        )
        return result.arms[1].remaining_days

    def find_decision_days(self, days: int) -> dict[str, int | None]:
        """Return for each metric the first day on which its interval excludes 0."""
        entry_times = self.activity.find_entry_times([index * DAY for index in range(days)])
        entry_days = entry_times.fill_null(END_OF_TIME).to_numpy() // DAY
        users, times, amounts = (column.to_numpy() for column in self.activity.conversions)
        order_days = np.where(times > entry_days[users] * DAY, -(-times // DAY), 0)
        revenue, decision_days = np.zeros(len(entry_days)), dict.fromkeys(("conversion", "revenue"))
        for day in range(1, days + 1):
            np.add.at(revenue, users[order_days == day], amounts[order_days == day])
            is_assigned = entry_days < day
            totals, is_challenger = revenue[is_assigned], self.is_challenger[is_assigned]
            for metric, values in {"conversion": (totals > 0) * 1.0, "revenue": cap_outliers(totals)}.items():
                arms = values.compress(is_challenger), values.compress(~is_challenger)
                lift = None if decision_days[metric] else estimate_lift(*arms, LIFT, ALPHA)
                if lift and not lift.low <= 0 <= lift.high:
                    decision_days[metric] = day
        return decision_days


def measure_false_winners(test_count: int, user_count: int, days: int) -> dict[str, float]:
    """Return the share of A/A tests that ever declare a winner: in each metric, and in either."""
    decisions = pl.DataFrame(
        [Simulation.generate(seed, user_count, days).find_decision_days(days) for seed in range(test_count)],
        {"conversion": pl.Int64, "revenue": pl.Int64},
    ).select(pl.all().is_not_null())
    return decisions.with_columns(either=pl.any_horizontal(pl.all())).mean().row(0, named=True)


def measure_detection(test_count: int, user_count: int, days: int, metric: Metric) -> tuple[float, float]:
    """Return the median forecast at the start, and the median day on which the planted lift is detected."""
    forecasts, decision_days = [], []
    for seed in range(test_count):
        simulation = Simulation.generate(seed, user_count, days, LIFT, metric)
        forecasts.append(simulation.forecast_days())
        decision_days.append(simulation.find_decision_days(days)[metric] or np.inf)
    return float(np.median(forecasts)), float(np.median(decision_days))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tests", type=int, default=1000, help="the A/A tests; a tenth as many have a lift")
    parser.add_argument("--users", type=int, default=20_000, help="the users at the start of the log")
    parser.add_argument("--days", type=int, default=60)
    args = parser.parse_args()
    for metric, rate in measure_false_winners(args.tests, args.users, args.days).items():
        print(
            f"A/A tests with a winner in {metric}: {rate:.1%} of {args.tests:,} (goal: at most 6%)",
            flush=True,
        )
    # Revenue varies more than conversion, so it needs more users.
    for metric, user_count in (("conversion", args.users), ("revenue", 4 * args.users)):
        forecast, detected = measure_detection(args.tests // 10, user_count, args.days, metric)
        print(
            f"A {LIFT:.0%} lift in {metric}, {user_count:,} users: forecast {forecast:g} days, detected in {detected:g}"
        )


if __name__ == "__main__":
    main()
