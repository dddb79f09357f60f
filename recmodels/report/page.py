"""A run's page: its outcome, followed by its report if it reached the gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from recmodels.data.durations import format_duration
from recmodels.evaluation.bias import HEAD_SHARE
from recmodels.evaluation.leaderboard import (
    build_leaderboard_table,
    format_leaderboard_note,
    select_reported_qualities,
)
from recmodels.gate import sort_checks
from recmodels.report.content import Facts, Report, Timing
from recmodels.report.outcome import RunOutcome
from recmodels.report.plots import build_plots
from recmodels.report.samples import build_scenario_samples, build_user_samples, list_moved_items
from recmodels.report.templating import render_template


@dataclass
class _StageTime:
    """Total duration of a stage's executed tasks, and the original duration of its cached tasks."""

    name: str
    elapsed_seconds: float = 0
    cached_seconds: float = 0

    @property
    def total_seconds(self) -> float:
        return self.elapsed_seconds + self.cached_seconds


def render_page(outcome: RunOutcome, report_html: str = "", links: Mapping[str, str] | None = None) -> str:
    """Return a self-contained HTML document. `report_html` is from `render_report`, and `links` has URLs by label."""
    return render_template("run.html", outcome=outcome, report_html=Markup(report_html), links=links or {})


def render_report(report: Report) -> str:
    """Return the HTML sections that follow the outcome."""
    part, qualities = select_reported_qualities(report.results)
    return render_template(
        "report.html",
        **vars(report),
        k=report.results[0].k,
        checks=sort_checks(report.verdict),
        part=part,
        qualities=qualities,
        head_share=HEAD_SHARE,
        plots={plot.key: plot for plot in build_plots(report)},
        samples=build_user_samples(report),
        moved_items=list_moved_items(report),
        hyperparameters={name: _group_hyperparameters(fit) for name, fit in report.fits.items()},
        training_notes=[*report.run_notes, *_collect_training_notes(report)],
        stages=_sum_stage_times(report.timings),
        build_leaderboard_table=build_leaderboard_table,
        build_scenario_samples=build_scenario_samples,
        format_duration=format_duration,
        format_leaderboard_note=format_leaderboard_note,
    )


def _group_hyperparameters(fit: Facts) -> dict[str, Facts]:
    """Return the settings that `fit` determined, by whether it compared several values on validation."""
    validated = {*fit.get("validated", ()), "members", *(["epochs"] if len(fit["curve"]) > 1 else [])}
    groups: dict[str, dict[str, Any]] = {"Chosen on validation": {}, "Not searched in this fit": {}}
    for key, value in fit["chosen"].items():
        groups["Chosen on validation" if key in validated else "Not searched in this fit"][key] = value
    return {label: settings for label, settings in groups.items() if settings}


def _collect_training_notes(report: Report) -> list[tuple[str, str]]:
    """Return (model name, note) pairs from `report.fits`, then those from `report.refits` that are not duplicates."""
    fit_notes = [(name, note) for name, fit in report.fits.items() for note in fit["notes"]]
    refit_notes = [
        (f"{name}, on all events", note)
        for name, refit in report.refits.items()
        for note in refit["notes"]
        if (name, note) not in fit_notes
    ]
    return fit_notes + refit_notes


def _sum_stage_times(timings: Sequence[Timing]) -> list[_StageTime]:
    """Sum `timings` by stage, in order of each stage's first appearance."""
    stages: dict[str, _StageTime] = {}
    for timing in timings:
        stage = stages.setdefault(timing.stage, _StageTime(timing.stage))
        if timing.cached:
            stage.cached_seconds += timing.seconds
        else:
            stage.elapsed_seconds += timing.seconds
    return list(stages.values())
