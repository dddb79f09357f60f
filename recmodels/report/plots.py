"""The report's SVG plots: NDCG by model, NDCG by history length, and learning curves."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from recmodels.evaluation.leaderboard import select_reported_qualities
from recmodels.evaluation.results import Quality
from recmodels.report.content import Facts, Report
from recmodels.report.svg import NARROW_WIDTH, render_interval_chart, render_line_chart


@dataclass(frozen=True)
class Plot:
    key: str
    title: str
    svg: str
    narrow_svg: str = ""
    """The same chart, laid out for a phone."""

    @classmethod
    def from_renderer(cls, key: str, title: str, render_chart: Callable[..., str]) -> Self:
        """Call `render_chart` with its default `width`, and with `NARROW_WIDTH`."""
        return cls(key, title, render_chart(), render_chart(width=NARROW_WIDTH))

    @property
    def uri(self) -> str:
        """The SVG image as a base64 `data:` URI."""
        return f"data:image/svg+xml;base64,{b64encode(self.svg.encode()).decode()}"


def build_plots(report: Report) -> list[Plot]:
    """Build the plots with the keys `quality`, `history` and `curves`, omitting those without data in `report`."""
    part, qualities = select_reported_qualities(report.results)
    if not qualities:
        return []
    style_order = sorted({*qualities, *report.fits}, key=lambda name: (name != report.winner, name))
    metric_label = f"{part} NDCG@{report.results[0].k}"
    plots = [
        _build_quality_plot(qualities, metric_label, style_order),
        _build_history_plot(qualities, metric_label, style_order),
        _build_learning_curve_plot(report.fits, style_order),
    ]
    return [plot for plot in plots if plot]


def _build_quality_plot(
    qualities: Mapping[str, Quality], metric_label: str, style_order: Sequence[str]
) -> Plot:
    estimates = {name: quality.estimate_metric() for name, quality in qualities.items()}
    chart = partial(render_interval_chart, estimates, metric_label, style_order)
    return Plot.from_renderer("quality", "Quality of each model", chart)


def _build_history_plot(
    qualities: Mapping[str, Quality], metric_label: str, style_order: Sequence[str]
) -> Plot | None:
    groups_by_model = {name: quality.group_by_history_length() for name, quality in qualities.items()}
    group_labels = [group["label"] for group in next(iter(groups_by_model.values()))]
    if len(group_labels) < 2:
        return None
    series = {
        name: [(index, group["ndcg"].mean) for index, group in enumerate(groups)]
        for name, groups in groups_by_model.items()
    }
    chart = partial(
        render_line_chart, series, ("history length in items", metric_label), style_order, group_labels
    )
    return Plot.from_renderer("history", "Quality by history length", chart)


def _build_learning_curve_plot(fits: Mapping[str, Facts], style_order: Sequence[str]) -> Plot | None:
    curves = {
        name: [(row["epoch"], row["ndcg"]) for row in fit["curve"]]
        for name, fit in fits.items()
        if fit["curve"]
    }
    if not curves:
        return None
    maxima = {name: max(curve, key=lambda point: point[1]) for name, curve in curves.items()}
    chart = partial(render_line_chart, curves, ("epoch", "validation NDCG"), style_order, markers=maxima)
    return Plot.from_renderer("curves", "Learning curves", chart)
