"""Evaluation results of one model, and their serialization. Loading does not import torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl

from recmodels.evaluation.significance import CONFIDENCE, Estimate, estimate_mean

SPLIT_PARTS = ("validation", "judged", "test")


@dataclass(frozen=True)
class Quality:
    """A model's metrics on one set of held-out users."""

    metrics: dict[int, dict[str, float]]
    """By cutoff: `recall`, `pooled_recall`, `ndcg`, `precision`, `f1`, `hit_rate`, `mrr` and `coverage`."""
    users: pl.DataFrame
    """One row per user: `user_id`, `history` (distinct item count), and `ndcg` and `recall` at the run's `k`."""
    bias: dict[str, float]
    """The share of head items in the lists (`head_listed`) and in the targets (`head_chosen`), the `gini` index
    of the items' list counts, and the number of distinct listed items (`items_listed`)."""
    rmse: float | None = None

    def estimate_metric(self, metric: str = "ndcg", confidence: float = CONFIDENCE) -> Estimate:
        return estimate_mean(self.users[metric].to_numpy(), confidence)

    def group_by_history_length(self, group_count: int = 5) -> list[dict[str, Any]]:
        """Split the users into at most `group_count` quantile groups by history length.

        Each group has `label` (its range of lengths), `users` (a count) and `ndcg` (an `Estimate`).
        """
        group_index = (pl.col("history").rank("min") - 1).cast(pl.Int64) * group_count // pl.len()
        groups = []
        for users in self.users.with_columns(group=group_index).sort("group").partition_by("group"):
            length_range = users["history"].sort()[[0, -1]].unique().sort()
            label = " to ".join(f"{length:,}" for length in length_range)
            groups.append(
                {"label": label, "users": len(users), "ndcg": estimate_mean(users["ndcg"].to_numpy())}
            )
        return groups


@dataclass(frozen=True)
class Result:
    """A model's quality on each split part; None for a part without held-out users."""

    name: str
    k: int
    validation: Quality | None = None
    judged: Quality | None = None
    """Quality on the half of the validation users that is not used for hyperparameter selection."""
    test: Quality | None = None

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        record: dict[str, Any] = {"name": self.name, "k": self.k}
        for part in SPLIT_PARTS:
            if quality := getattr(self, part):
                quality.users.rechunk().write_parquet(directory / f"{part}.parquet")
                record[part] = {"metrics": quality.metrics, "bias": quality.bias, "rmse": quality.rmse}
        (directory / "result.json").write_text(json.dumps(record, indent=1))

    @classmethod
    def load(cls, directory: Path) -> Self:
        record = json.loads((directory / "result.json").read_text())
        qualities = {
            part: Quality(
                metrics={int(k): values for k, values in record[part]["metrics"].items()},
                users=pl.read_parquet(directory / f"{part}.parquet", glob=False),
                bias=record[part]["bias"],
                rmse=record[part]["rmse"],
            )
            for part in SPLIT_PARTS
            if part in record
        }
        return cls(record["name"], record["k"], **qualities)
