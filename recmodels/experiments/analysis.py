"""The result of an experiment: its arms' outcomes, their lifts over `control`, and the time still needed."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

from recmodels.data.histories import DAY
from recmodels.experiments.assignment import assign_arms
from recmodels.experiments.duration import MAX_DAYS, VarianceModel, forecast_days
from recmodels.experiments.outcomes import END_OF_TIME, Activity, Interval
from recmodels.experiments.settings import CONTROL, ExperimentSettings
from recmodels.experiments.statistics import (
    ALPHA,
    SAMPLE_RATIO_ALPHA,
    Lift,
    cap_outliers,
    compute_sample_ratio_p_value,
    estimate_lift,
)
from recmodels.experiments.timeline import Timeline

MIN_MEASURED_DAYS = 7
"""From this age, the forecast is scaled to the measured variance, which then covers every day of the week."""


@dataclass(frozen=True)
class ArmResult:
    name: str
    user_count: int
    means: dict[str, float]
    """Each metric's mean per assigned user, without a cap."""
    lifts: dict[str, Lift | None]
    """Each metric's lift over `control`; None with too few conversions, and for `control`."""
    decision: str | None
    """`better`, `worse`, or `equivalent` if the lift is within `min_lift` of 0. None while undecided."""
    remaining_days: int | None
    """The forecast for a true lift of `min_lift`: `MAX_DAYS` if it takes longer, None without enough data."""


@dataclass(frozen=True)
class SampleRatio:
    population: str
    counts: dict[str, int]
    p_value: float

    @classmethod
    def from_counts(cls, population: str, counts: Mapping[str, int], shares: Mapping[str, float]) -> Self:
        counts = {name: counts.get(name, 0) for name in shares}
        return cls(population, counts, compute_sample_ratio_p_value([*counts.values()], [*shares.values()]))

    @property
    def is_mismatch(self) -> bool:
        return self.p_value < SAMPLE_RATIO_ALPHA


@dataclass(frozen=True)
class ExperimentResult:
    experiment: ExperimentSettings
    start: int
    end: int
    """Times of the log, in microseconds."""
    days: float
    """The time between them during which the experiment was live."""
    arms: list[ArmResult]
    """`control` is first."""
    sample_ratios: list[SampleRatio]
    revenue_cap: float | None
    """The limit on one user's revenue in the lifts."""


def list_intervals(timeline: Timeline, experiment: ExperimentSettings) -> list[Interval]:
    """Return the periods in which `experiment` was live without a rollback."""
    digest, starts = experiment.digest, [*(period.start for period in timeline.periods), END_OF_TIME]
    return [
        interval
        for period, interval in zip(timeline.periods, pairwise(starts), strict=True)
        if period.digest == digest and not period.is_rolled_back
    ]


def analyze_experiment(
    experiment: ExperimentSettings,
    intervals: list[Interval],
    activity: Activity,
    log_end: int,
    listed_counts: Mapping[str, int] | None = None,
) -> ExperimentResult:
    """Compare the arms on the events in the non-empty `intervals`.

    A user enters with the first of those releases that knows the user, so the event that made a new user known
    does not count. `listed_counts` is the number of users with a stored list in each arm.
    """
    entry_times = activity.find_entry_times([start for start, _ in intervals])
    outcomes = activity.measure_outcomes(entry_times, _merge_intervals(intervals))
    arm_names = assign_arms(experiment, outcomes["user_id"])
    metrics, shares = outcomes.columns[1:], experiment.shares
    values = {metric: cap_outliers(outcomes[metric].to_numpy()) for metric in metrics}
    masks = {name: (arm_names == name).to_numpy() for name in shares}
    user_counts = {name: int(mask.sum()) for name, mask in masks.items()}
    sample_ratios = [SampleRatio.from_counts("assigned users", user_counts, shares)]
    if listed_counts is not None:
        sample_ratios.append(SampleRatio.from_counts("users with a stored list", listed_counts, shares))
    start = intervals[0][0]
    days = sum(max(0, min(stop, log_end) - begin) for begin, stop in intervals) / DAY
    alpha, min_lift = ALPHA / len(experiment.arms), experiment.min_lift
    model = VarianceModel.fit(activity, experiment.metric, log_end, days)
    future_days = np.maximum(days + np.arange(MAX_DAYS), 1e-3)

    def forecast_remaining_days(name: str, lift: Lift | None) -> int | None:
        if model is None:
            return None
        variances = model.predict_variance(future_days, max(1, int((entry_times == start).sum())))
        variances *= (
            lift.variance / variances[0]
            if lift and days >= MIN_MEASURED_DAYS
            else 1 / shares[name] + 1 / shares[CONTROL]
        )
        remaining_days = forecast_days(variances, min_lift, alpha)
        return MAX_DAYS if remaining_days is None else remaining_days

    def summarize_arm(name: str) -> ArmResult:
        means = outcomes.filter(masks[name]).select(pl.col(metrics).mean().fill_null(0)).row(0, named=True)
        if name == CONTROL:
            return ArmResult(name, user_counts[name], means, dict.fromkeys(metrics), None, None)
        lifts = {
            metric: estimate_lift(column[masks[name]], column[masks[CONTROL]], min_lift, alpha)
            for metric, column in values.items()
        }
        lift = lifts[experiment.metric]
        decision = _classify_lift(lift, min_lift) if lift and not sample_ratios[0].is_mismatch else None
        return ArmResult(name, user_counts[name], means, lifts, decision, forecast_remaining_days(name, lift))

    revenue_cap = float(values["revenue"].max(initial=0)) if "revenue" in values else None
    end = max(start, min(intervals[-1][1], log_end))
    return ExperimentResult(
        experiment, start, end, days, [*map(summarize_arm, shares)], sample_ratios, revenue_cap
    )


def _classify_lift(lift: Lift, min_lift: float) -> str | None:
    if lift.low > 0:
        return "better"
    if lift.high < 0:
        return "worse"
    return "equivalent" if -min_lift < lift.low and lift.high < min_lift else None


def _merge_intervals(intervals: list[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, stop in intervals:
        merged.append((merged.pop()[0] if merged and merged[-1][1] == start else start, stop))
    return merged
