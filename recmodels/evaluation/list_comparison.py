"""Metrics of given lists on one set of users, with paired tests against a reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from recmodels.data.histories import Array
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import find_indices
from recmodels.evaluation.comparison import MEAN_METRICS, TESTED_METRICS
from recmodels.evaluation.leaderboard import format_table
from recmodels.evaluation.significance import (
    Estimate,
    compute_paired_p_value,
    estimate_mean,
    estimate_paired_difference,
)
from recmodels.ranking.metrics import compute_metrics, compute_user_metrics, find_hits


def build_list_matrix(lists: pl.DataFrame, user_ids: pl.Series, item_ids: pl.Series, k: int) -> Array:
    """Return the indices into `item_ids` of the lists of `user_ids`, padded with -1; shape (users, k).

    Both series are sorted.
    """
    entries = lists.filter(pl.col("rank") <= k, pl.col("user_id").is_in(user_ids.implode()))
    matrix = np.full((len(user_ids), k), -1, np.int32)
    rows = find_indices(entries["user_id"], user_ids)
    matrix[rows, entries["rank"].to_numpy() - 1] = find_indices(entries["item_id"], item_ids)
    return matrix


def compare_lists(matrices: Mapping[str, Array], holdout: HoldoutSet, reference: str) -> pl.DataFrame:
    """Return a row of metrics for each of `matrices`. A difference is that row's mean minus that of `reference`."""
    k = matrices[reference].shape[1]
    user_metrics = {
        name: compute_user_metrics(find_hits(holdout.targets, matrix), holdout.target_counts, k)
        for name, matrix in matrices.items()
    }
    rows = []
    for name, matrix in matrices.items():
        means, listed_count = compute_metrics(matrix, holdout, [k])[k], int((matrix >= 0).any(1).sum())
        row: dict[str, Any] = {"lists": name, "k": k, "users": len(holdout), "users_with_list": listed_count}
        row |= {metric: means[metric] for metric in MEAN_METRICS}
        for metric in TESTED_METRICS:
            own, other = user_metrics[name][metric], user_metrics[reference][metric]
            estimate, difference = estimate_mean(own), estimate_paired_difference(own, other)
            row |= {f"{metric}_low": estimate.low, f"{metric}_high": estimate.high}
            paired = {
                "difference": difference.mean,
                "difference_low": difference.low,
                "difference_high": difference.high,
                "p_value": compute_paired_p_value(own, other),
            }
            row |= {f"{metric}_{key}": None if name == reference else value for key, value in paired.items()}
        rows.append(row)
    return pl.DataFrame(rows)


def format_list_comparison(table: pl.DataFrame) -> str:
    """Format the result of `compare_lists` as an aligned table."""
    k = table["k"][0]
    header = ["lists", f"NDCG@{k}", f"recall@{k}", "hit rate", "coverage", "NDCG difference", "p"]
    rows = []
    for row in table.to_dicts():
        ndcg, recall, difference = (
            Estimate(row[key], row[f"{key}_low"], row[f"{key}_high"])
            for key in ("ndcg", "recall", "ndcg_difference")
        )
        cells = [
            row["lists"],
            str(ndcg),
            str(recall),
            f"{row['hit_rate']:.4f}",
            f"{row['coverage']:.4f}",
            "",
            "",
        ]
        if (p_value := row["ndcg_p_value"]) is not None:
            cells[-2:] = (
                f"{difference.mean:+.4f} ± {difference.margin:.4f}",
                "<0.001" if p_value < 0.001 else f"{p_value:.3f}",
            )
        rows.append(cells)
    return "\n".join(format_table(header, rows))
