"""The leaderboard: a table of each model's validation and test metrics."""

from collections.abc import Sequence

from recmodels.evaluation.results import Quality, Result
from recmodels.evaluation.selection import rank_results

METRIC_LABELS = {
    "recall": "recall",
    "precision": "precision",
    "hit_rate": "hit rate",
    "mrr": "MRR",
    "coverage": "coverage",
}

Row = dict[str, str]
"""A model's formatted cells, by column."""


def select_reported_qualities(results: Sequence[Result]) -> tuple[str, dict[str, Quality]]:
    """Return the reported part ("test", else "validation") and its qualities by model name, in rank order."""
    ranked_results = rank_results(results)
    if test_qualities := {result.name: result.test for result, _ in ranked_results if result.test}:
        return "test", test_qualities
    return "validation", {result.name: validation for result, validation in ranked_results if validation}


def build_leaderboard_rows(results: Sequence[Result]) -> list[Row]:
    """Return one row per model, in rank order. Columns from the third on use the reported part."""
    k = results[0].k
    part, qualities = select_reported_qualities(results)
    rows = []
    for result, validation in rank_results(results):
        row = {"model": result.name, f"validation NDCG@{k}": _format_ndcg(validation)}
        if part == "test":
            row[f"test NDCG@{k}"] = _format_ndcg(result.test)
        if quality := qualities.get(result.name):
            row |= {label: f"{quality.metrics[k][metric]:.4f}" for metric, label in METRIC_LABELS.items()}
            if quality.rmse is not None:
                row["RMSE"] = f"{quality.rmse:.4f}"
        rows.append(row)
    return rows


def build_leaderboard_table(
    results: Sequence[Result], earlier_rows: Sequence[Row] = ()
) -> tuple[list[str], list[list[str]]]:
    """Return the header and the cells of each row. `earlier_rows`, from the last recheck, follow `results`."""
    rows = build_leaderboard_rows(results)
    rows += [row | {"model": f"{row['model']} (last recheck)"} for row in earlier_rows]
    header = list(dict.fromkeys(column for row in rows for column in row))
    return header, [[row.get(column, "") for column in header] for row in rows]


def format_leaderboard_note(results: Sequence[Result], unit: str = "users") -> str:
    """Return the table's footnote, which gives the validation and test counts of `unit` in `results`."""
    result, validation = rank_results(results)[0]
    if not validation and not result.test:
        return "Not evaluated: the log has too few events or days to hold out events of returning users."
    sentences = []
    if validation:
        qualifier = " (the half not used for hyperparameter selection)" if validation is result.judged else ""
        sentences.append(f"Validation NDCG is on {len(validation.users):,} {unit}{qualifier}.")
    if result.test:
        sentences.append(
            f"The other columns are at k = {result.k}, on {len(result.test.users):,} test {unit}."
        )
    return " ".join([*sentences, "± is a 95% interval."])


def format_leaderboard(
    results: Sequence[Result], winner: str, earlier_rows: Sequence[Row] = (), unit: str = "users"
) -> str:
    """Format `results` as an aligned text table with a footnote. An asterisk marks the row of `winner`."""
    header, rows = build_leaderboard_table(results, earlier_rows)
    markers = ["*" if name == winner else " " for name, *_ in (header, *rows)]
    lines = map("{} {}".format, markers, format_table(header, rows))
    return "\n".join([*lines, format_leaderboard_note(results, unit)])


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line per row, with the first column aligned left and the others right."""
    name_width, *cell_widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    return [
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, cell_widths)]).rstrip()
        for name, *cells in (header, *rows)
    ]


def _format_ndcg(quality: Quality | None) -> str:
    return str(quality.estimate_metric()) if quality else "not evaluated"
