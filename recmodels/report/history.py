"""The history page: a dataset's runs as plots and as a table."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NotRequired, TypedDict

from recmodels.evaluation.leaderboard import select_reported_qualities
from recmodels.report.content import Report
from recmodels.report.outcome import ReleaseSummary, Status, format_time
from recmodels.report.plots import Plot
from recmodels.report.svg import Point, render_line_chart
from recmodels.report.templating import render_template

PLOTTED_STATUSES = ("published", "forced", "blocked")
BLOCKED = "blocked"
"""The name of the series that holds the blocked runs."""

Getter = Callable[[Mapping[str, Any]], float | None]


class RunMetrics(TypedDict):
    model: str
    k: int
    ndcg: float | None
    """On test or, without a test part, on validation. None if the run was not evaluated."""
    trending_ndcg: float | None
    listed_items: int
    events: int


class HistoryEntry(TypedDict):
    """One run or rollback. It holds no user id, so that erasure need not rewrite it."""

    run: str
    status: Status
    release: int | None
    """The number of the release that was live afterwards."""
    seconds: NotRequired[float]
    blocking_checks: NotRequired[list[str]]
    metrics: NotRequired[RunMetrics]


def collect_run_metrics(report: Report) -> RunMetrics:
    _, qualities = select_reported_qualities(report.results)
    ndcg = {name: quality.estimate_metric().mean for name, quality in qualities.items()}
    return {
        "model": report.winner,
        "k": report.results[0].k,
        "ndcg": ndcg.get(report.winner),
        "trending_ndcg": ndcg.get("trending"),
        "listed_items": report.lists["item_id"].n_unique(),
        "events": report.data["events"],
    }


def render_history(
    dataset: str, entries: Sequence[HistoryEntry], live: ReleaseSummary | None, linked_runs: Collection[str]
) -> str:
    """Return the page of `entries`, which are oldest first. The runs in `linked_runs` have a page beside it."""
    runs = [entry for entry in entries if entry["status"] in PLOTTED_STATUSES and "metrics" in entry]
    return render_template(
        "history.html",
        dataset=dataset,
        entries=entries,
        live=live,
        linked_runs=linked_runs,
        plots=_build_plots(runs),
        list_lengths=sorted({entry["metrics"]["k"] for entry in runs}),
    )


def _build_plots(runs: Sequence[HistoryEntry]) -> list[Plot]:
    def get_metric(name: str) -> Getter:
        return lambda entry: entry["metrics"][name]

    plots = [
        _build_plot(runs, "Quality", "held-out NDCG", get_metric("ndcg"), get_metric("trending_ndcg")),
        _build_plot(runs, "Coverage", "items in the lists", get_metric("listed_items")),
        _build_plot(runs, "Events", "events in the log", get_metric("events")),
        _build_plot(runs, "Run time", "minutes", lambda entry: entry["seconds"] / 60),
    ]
    return [plot for plot in plots if plot]


def _build_plot(
    runs: Sequence[HistoryEntry],
    title: str,
    label: str,
    get_value: Getter,
    get_baseline: Getter | None = None,
) -> Plot | None:
    """Plot the values of the runs that went live as a line, and those of the blocked runs as points."""

    def collect_points(get_y: Getter, is_blocked: bool) -> list[Point]:
        values = (
            (index, get_y(run)) for index, run in enumerate(runs) if (run["status"] == BLOCKED) == is_blocked
        )
        return [(index, value) for index, value in values if value is not None]

    series = {
        "went live": collect_points(get_value, is_blocked=False),
        "trending (the baseline)": collect_points(get_baseline, is_blocked=False) if get_baseline else [],
        BLOCKED: collect_points(get_value, is_blocked=True),
    }
    # A fixed order gives each series the same colour in every plot.
    style_order = ["went live", BLOCKED, "trending (the baseline)"]
    series = {name: points for name, points in series.items() if points}
    if not series:
        return None
    times = [format_time(run["run"]) for run in runs]
    has_daily_runs = len({time[:10] for time in times}) > len(times) / 2
    categories = [time[:10] if has_daily_runs else time[5:16] for time in times]
    chart = partial(render_line_chart, series, ("run", label), style_order, categories, unconnected=[BLOCKED])
    return Plot.from_renderer(title.lower().replace(" ", "-"), title, chart)
