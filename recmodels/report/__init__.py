"""The offline HTML pages of runs, their SVG plots and their Markdown. This package does not import torch."""

from recmodels.report.content import Report, ScenarioSection, Timing
from recmodels.report.markdown import format_leaderboard_markdown
from recmodels.report.outcome import RunOutcome
from recmodels.report.page import render_page, render_report
from recmodels.report.plots import Plot, build_plots

__all__ = [
    "Plot",
    "Report",
    "RunOutcome",
    "ScenarioSection",
    "Timing",
    "build_plots",
    "format_leaderboard_markdown",
    "render_page",
    "render_report",
]
