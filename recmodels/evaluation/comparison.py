"""The leaderboard as a frame: means over seeds, and paired tests against a baseline."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import polars as pl

from recmodels.evaluation.results import Quality, Result
from recmodels.evaluation.significance import compute_paired_p_value, estimate_mean

MEAN_METRICS = ("ndcg", "recall", "precision", "hit_rate", "mrr", "pooled_recall", "coverage")
TESTED_METRICS = ("ndcg", "recall")
"""The metrics that `Quality.users` holds for each user."""
SCHEMA = pl.Schema(
    {"model": pl.String(), "k": pl.Int64()}
    | dict.fromkeys([*MEAN_METRICS, "validation_ndcg"], pl.Float64())
    | {"part": pl.String(), "users": pl.Int64()}
    | {f"{metric}_margin": pl.Float64() for metric in TESTED_METRICS}
    | {f"{metric}_by_seed": pl.List(pl.Float64) for metric in TESTED_METRICS}
    | {"baseline": pl.String()}
    | {f"{metric}_p_value": pl.Float64() for metric in TESTED_METRICS}
)


def compare_results(results: Sequence[Result], baseline: str | None = None) -> pl.DataFrame:
    """Return a row of `SCHEMA` for each model and `k` in `results`, which has one result per seed for each.

    Rows are sorted by `k`, then by validation NDCG at the largest `k`, whose best model is the default `baseline`.
    A p-value is that of a paired t-test over users, each with the mean of their values over the seeds.
    """
    part = "test" if all(result.test for result in results) else "validation"
    qualities, validation_ndcg = defaultdict(list), defaultdict(list)
    for result in results:
        if quality := getattr(result, part):
            qualities[result.name, result.k].append(quality)
        if validation := result.judged or result.validation:
            validation_ndcg[result.name, result.k].append(validation.estimate_metric().mean)
    if not qualities:
        return SCHEMA.to_frame()
    cutoffs, names = sorted({k for _, k in qualities}), dict.fromkeys(name for name, _ in qualities)
    ranked_names = sorted(names, key=lambda name: -fmean(validation_ndcg[name, cutoffs[-1]] or [0]))
    baseline = baseline or ranked_names[0]
    users = {key: _average_users(seeds) for key, seeds in qualities.items()}

    def build_row(name: str, k: int) -> dict[str, Any]:
        seed_metrics = [quality.metrics[k] for quality in qualities[name, k]]
        pairs = users[name, k].join(users[baseline, k], "user_id", suffix="_baseline", maintain_order="left")
        row = {"model": name, "k": k, "part": part, "users": len(users[name, k]), "baseline": baseline}
        row |= {metric: fmean(values[metric] for values in seed_metrics) for metric in MEAN_METRICS}
        row["validation_ndcg"] = fmean(validation_ndcg[name, k]) if validation_ndcg[name, k] else None
        for metric in TESTED_METRICS:
            row[f"{metric}_margin"] = estimate_mean(users[name, k][metric].to_numpy()).margin
            row[f"{metric}_by_seed"] = [values[metric] for values in seed_metrics]
            if name != baseline:
                own, other = pairs[metric].to_numpy(), pairs[f"{metric}_baseline"].to_numpy()
                row[f"{metric}_p_value"] = compute_paired_p_value(own, other)
        return row

    return pl.DataFrame([build_row(name, k) for k in cutoffs for name in ranked_names], SCHEMA)


def _average_users(qualities: Sequence[Quality]) -> pl.DataFrame:
    """Return each user's mean metrics over the seeds whose split holds that user out."""
    users = pl.concat(quality.users for quality in qualities)
    return users.group_by("user_id").agg(pl.mean(*TESTED_METRICS)).sort("user_id")
