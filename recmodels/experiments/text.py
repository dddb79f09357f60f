"""An experiment's result as text for a terminal."""

from datetime import UTC, datetime

from recmodels.experiments.analysis import ArmResult, ExperimentResult, SampleRatio
from recmodels.experiments.duration import MAX_DAYS
from recmodels.experiments.settings import CONTROL
from recmodels.experiments.statistics import ALPHA, MIN_CONVERSIONS, Lift

MEAN_FORMATS = {"conversion": "{:.2%}", "revenue": "{:,.2f}"}


def format_time(microseconds: int) -> str:
    return f"{datetime.fromtimestamp(microseconds / 1e6, UTC):%Y-%m-%d %H:%M}"


def format_result(result: ExperimentResult) -> str:
    experiment = result.experiment
    lines = [
        f"Experiment {experiment.name}: {result.days:.1f} days of events, "
        f"from {format_time(result.start)} to {format_time(result.end)}",
        "",
        *_format_table(result),
        "",
        f"Values are per assigned user. The {1 - ALPHA:.0%} intervals stay valid if you look every day.",
    ]
    if result.revenue_cap is None:
        lines.append("Set data.price to see revenue.")
    elif result.revenue_cap:
        lines.append(
            f"Revenue is net of returns. Its lift counts at most {result.revenue_cap:,.2f} per user."
        )
    lines += map(_format_sample_ratio, result.sample_ratios)
    return "\n".join([*lines, *(f"{arm.name}: {_format_decision(result, arm)}" for arm in result.arms[1:])])


def _format_table(result: ExperimentResult) -> list[str]:
    metrics, shares = list(result.arms[0].means), result.experiment.shares
    rows = [["arm", "share", "users", *(title for metric in metrics for title in (metric, "lift"))]]
    for arm in result.arms:
        row = [arm.name, f"{shares[arm.name]:.1%}", f"{arm.user_count:,}"]
        for metric in metrics:
            row += [MEAN_FORMATS[metric].format(arm.means[metric]), _format_lift(arm.lifts[metric])]
        rows.append(row)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<>>" + "><" * len(metrics)
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _format_lift(lift: Lift | None) -> str:
    return f"{lift.estimate:+.1%} ({lift.low:+.1%} to {lift.high:+.1%})" if lift else ""


def _format_sample_ratio(check: SampleRatio) -> str:
    counts = " : ".join(f"{count:,}" for count in check.counts.values())
    outcome = "MISMATCH with the shares" if check.is_mismatch else "consistent with the shares"
    return f"Sample ratio of {check.population}: {counts}, {outcome} (p = {check.p_value:.2g})."


def _format_decision(result: ExperimentResult, arm: ArmResult) -> str:
    metric, min_lift = result.experiment.metric, f"{100 * result.experiment.min_lift:g}%"
    if result.sample_ratios[0].is_mismatch:
        return "no decision, because the arms' users are not comparable. Check whether one arm loses events."
    if arm.decision == "equivalent":
        return f"its {metric} is within {min_lift} of that of {CONTROL}."
    if arm.decision:
        return f"significantly {arm.decision} than {CONTROL} in {metric}."
    state = (
        "undecided."
        if arm.lifts[metric]
        else f"no interval until each arm has {MIN_CONVERSIONS} converted users."
    )
    if arm.remaining_days is None:
        return f"{state} The log has too few recent conversions to forecast the time needed."
    if arm.remaining_days == 0:
        return f"{state} A true {metric} lift of {min_lift} would probably have been detected by now."
    days = f"{'over' if arm.remaining_days == MAX_DAYS else 'about'} {arm.remaining_days} more days"
    return f"{state} Detecting a {metric} lift of {min_lift} would take {days}."
