"""Formatting of experiment measurements, aggregated over seeds, as Markdown tables and SVG plots."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from recmodels.evaluation.significance import estimate_mean
from recmodels.papers import published
from recmodels.papers.experiments import EXPERIMENTS, LIST_LENGTHS, PAPER_K, TRAIN_SHARES
from recmodels.papers.results import Row, Setup
from recmodels.report.plots import Plot
from recmodels.report.svg import Point, render_line_chart

Grid = dict[str, list[list[float]]]
"""Metric values by row label, indexed by column and then by seed."""
SUMMARY_KEYS = ("preset", "objective", "loss", "dimensions", "layers")
"""The settings that label each row of a comparison between models."""
PROTOCOL = (
    "Figures are test means over the seeds, with 95% intervals. Each model's settings were selected by "
    f"NDCG@{PAPER_K} on validation, and the model was refitted on train and validation. Seconds include that "
    "refit, its features and ranking. Pooled recall is all hits over all held-out items; per-user recall is the "
    "mean of each user's ratio. `limit` marks a training run that `epochs` or `pair_budget` ended before early "
    "stopping did. `results.json` has each row's complete settings and each seed's metrics."
)


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    plots: Sequence[Plot] = field(default_factory=list)


def build_sections(setup: Setup, tables: Mapping[str, Sequence[Row]]) -> list[Section]:
    """Build the setup, the data statistics, and a section for the rows of each experiment key in `tables`."""
    experiment_sections = [_build_experiment_section(setup, key, rows) for key, rows in tables.items()]
    return [_build_setup_section(setup), _build_statistics_section(setup), *experiment_sections]


def format_document(paper: str, sections: Iterable[Section]) -> str:
    """Join `sections` into a Markdown document that links each plot as `<plot.key>.svg`."""
    paragraphs = [f"# The experiments of {paper}"]
    for section in sections:
        images = [f"![{plot.title}]({plot.key}.svg)" for plot in section.plots]
        paragraphs += [f"## {section.title}", section.text, *images]
    return "\n\n".join(paragraphs) + "\n"


def _build_setup_section(setup: Setup) -> Section:
    event_counts = ", ".join(f"{count:,} {part}" for part, count in setup.split["events"].items())
    test_text = ", with a predefined test set" if "test" in setup.data_hashes else ""
    files = setup.files if len(setup.files) <= 4 else [*setup.files[:3], f"{len(setup.files) - 3:,} more"]
    hashes = ", ".join(f"{name} hash {digest[:12]}" for name, digest in setup.data_hashes.items())
    rows = [
        ["Version", f"recmodels {setup.version}, code hash {setup.code_hash[:12]}, device {setup.device}"],
        ["Data", f"{', '.join(map(_format_code, files))}; {hashes}"],
        ["Split", f"{setup.split['kind']}{test_text}; events of the first seed: {event_counts}"],
        ["Seeds", ", ".join(map(str, setup.seeds))],
        ["Settings", ", ".join(_format_settings(setup.settings | setup.overrides)) or "the defaults"],
    ]
    return Section("Setup", f"{_format_table(['', ''], rows)}\n\n{PROTOCOL}")


def _build_statistics_section(setup: Setup) -> Section:
    counts_by_label = {"This log": setup.counts}
    if dataset := published.find_dataset(setup):
        counts_by_label[f"The paper's {dataset}"] = published.DATASET_COUNTS[dataset]
    rows = []
    for label, counts in counts_by_label.items():
        users, items, pairs = counts["users"], counts["items"], counts["pairs"]
        rows.append([label, f"{users:,}", f"{items:,}", f"{pairs:,}", f"{pairs / users / items:.6f}"])
    text = _format_table(["", "Users", "Items", "Interactions", "Density"], rows)
    if dataset:
        text += "\n\nThe dataset is identified by these counts alone; the split may differ from the paper's."
    return Section("Table 3: dataset statistics", text)


def _build_experiment_section(setup: Setup, key: str, rows: Sequence[Row]) -> Section:
    experiment = EXPERIMENTS[setup.paper][key]
    title = experiment.title
    if not rows:
        return Section(title, "Not run: the `test` file fixes the training share.")
    if experiment.view == "lengths":
        grids = {
            metric: {
                _label_preset(row): [row.get_test_values(metric, k) for k in LIST_LENGTHS] for row in rows
            }
            for metric in ("f1", "recall")
        }
        return _build_grid_section(key, title, grids, "list length", [str(k) for k in LIST_LENGTHS])
    if experiment.view == "shares":
        grid: Grid = {}
        for row in rows:
            grid.setdefault(_label_preset(row), []).append(row.get_test_values("recall", setup.k))
        column_labels = [f"{share:.0%}" for share in TRAIN_SHARES]
        return _build_grid_section(key, title, {"recall": grid}, "training share", column_labels)
    if experiment.view == "curves":
        text = "Mean over seeds, up to the last epoch that all seeds reached."
        return Section(title, text, [_plot_curves(key, title, rows)])
    if experiment.view == "readings":
        return _build_readings_section(setup, key, title, rows)
    return Section(title, _tabulate_rows(setup, key, rows))


def _build_readings_section(setup: Setup, key: str, title: str, rows: Sequence[Row]) -> Section:
    """Tabulate `rows`, and name the best one on validation and the closest one to the published figures."""
    paragraphs = [_tabulate_rows(setup, key, rows)]
    paragraphs += [f"Failed: {row.label}. {row.error}." for row in rows if row.error]
    trained_rows = [row for row in rows if row.measurements]
    if not trained_rows:
        return Section(title, "\n\n".join(paragraphs))
    selected = max(trained_rows, key=lambda row: fmean(row.get_validation_values("ndcg", setup.k)))
    paragraphs.append(f"Selected on validation: **{selected.label}**.")
    if figures := published.find_figures(setup, "baselines").get(setup.paper):

        def compute_gaps(row: Row) -> list[float]:
            means = (fmean(row.get_test_values(metric, setup.k)) for metric in ("pooled_recall", "ndcg"))
            return [mean / figure - 1 for mean, figure in zip(means, figures, strict=True)]

        def format_gaps(row: Row) -> str:
            return "{:+.1%} in pooled recall and {:+.1%} in NDCG".format(*compute_gaps(row))

        closest = min(trained_rows, key=lambda row: max(map(abs, compute_gaps(row))))
        paragraphs.append(
            f"It differs from Table 7's {figures[0]:.4f} / {figures[1]:.4f} by {format_gaps(selected)}. "
            f"Closest to Table 7 on test: {closest.label}, by {format_gaps(closest)}."
        )
    return Section(title, "\n\n".join(paragraphs))


def _tabulate_rows(setup: Setup, key: str, rows: Sequence[Row]) -> str:
    """Tabulate the settings and metrics of `rows`, omitting columns that are empty in every row."""
    figures_by_label = published.find_figures(setup, key)
    is_comparison = len({row.variant.model for row in rows}) > 1
    all_cells = []
    for row in rows:
        shown_keys = SUMMARY_KEYS if is_comparison else ("preset",)
        settings = {key: row.settings[key] for key in shown_keys if key in row.settings}
        settings_text = ", ".join(_format_settings(settings | dict(row.variant.settings)))
        metric_cells = _format_metrics(row, setup.k, figures_by_label.get(row.label))
        all_cells.append({"": row.label, **metric_cells, "Settings": settings_text})
    columns = [column for column in all_cells[0] if any(cells[column] for cells in all_cells)]
    return _format_table(columns, [[cells[column] for column in columns] for cells in all_cells])


def _format_metrics(row: Row, k: int, figures: published.Figures | None) -> dict[str, str]:
    measurements = row.measurements
    recall_text, ndcg_text = (f"{figure:.4f}" for figure in figures) if figures else ("", "")
    epochs = [epoch for measurement in measurements if (epoch := measurement.selected_settings.get("epochs"))]
    limit_text = " (limit)" if any(measurement.reached_limit for measurement in measurements) else ""
    return {
        f"Pooled recall@{k}": _format_mean(row.get_test_values("pooled_recall", k)),
        "The paper's recall": recall_text,
        f"NDCG@{k}": _format_mean(row.get_test_values("ndcg", k)),
        "The paper's NDCG": ndcg_text,
        f"Per-user recall@{k}": _format_mean(row.get_test_values("recall", k)),
        "RMSE": _format_mean([each.rmse for each in measurements if each.rmse is not None]),
        f"Validation NDCG@{k}": _format_mean(row.get_validation_values("ndcg", k)),
        "Epochs": f"{fmean(epochs):,.0f}{limit_text}" if epochs else "",
        "Seconds": f"{fmean(each.seconds for each in measurements):.1f}" if measurements else "",
    }


def _build_grid_section(
    key: str, title: str, grids: Mapping[str, Grid], axis_label: str, column_labels: list[str]
) -> Section:
    """Build one table and one line chart for each per-user metric in `grids`."""
    tables, plots = [], []
    for metric, grid in grids.items():
        rows = [[label, *map(_format_mean, cells)] for label, cells in grid.items()]
        tables.append(_format_table([f"Per-user {metric} by {axis_label}", *column_labels], rows))
        series = {label: [*enumerate(map(fmean, cells))] for label, cells in grid.items()}
        chart = render_line_chart(series, (axis_label, metric), list(grid), column_labels)
        plots.append(Plot(f"{key}-{metric}", title, chart))
    return Section(title, "\n\n".join(tables), plots)


def _plot_curves(key: str, title: str, rows: Sequence[Row]) -> Plot:
    curves = {row.label: _compute_mean_curve(row) for row in rows}
    return Plot(
        key, title, render_line_chart(curves, ("epoch", f"validation Recall@{PAPER_K}"), list(curves))
    )


def _compute_mean_curve(row: Row) -> list[Point]:
    """Return (epoch, mean validation recall) points, truncated to the shortest curve of `row`."""
    points_by_epoch = zip(*(measurement.curve for measurement in row.measurements), strict=False)
    return [(points[0]["epoch"], fmean(point["recall"] for point in points)) for points in points_by_epoch]


def _label_preset(row: Row) -> str:
    return row.variant.model + (" (paper)" if row.settings["preset"] == "paper" else "")


def _format_settings(settings: Mapping[str, Any], key_prefix: str = "") -> Iterator[str]:
    """Yield each value of the nested `settings` as the `KEY=VALUE` of `--set`."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _format_settings(value, f"{key_prefix}{key}.")
        else:
            yield _format_code(f"{key_prefix}{key}={value if isinstance(value, str) else json.dumps(value)}")


def _format_code(text: str) -> str:
    """Format `text` as a code span that cannot end itself or its table cell."""
    return "`" + " ".join(text.replace("`", "'").replace("|", "\\|").split()) + "`"


def _format_mean(values: Sequence[float]) -> str:
    """Format `values` as `mean ± margin`; one value has no margin, and no values give an empty string."""
    if len(values) < 2:
        return "".join(f"{value:.4f}" for value in values)
    return str(estimate_mean(np.array(values), bounds=(-np.inf, np.inf)))


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
