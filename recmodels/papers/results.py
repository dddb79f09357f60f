"""The measurements of a paper's experiments, as `results.json` stores them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recmodels.papers.experiments import Paper, Variant

Metrics = dict[str, dict[str, float]]
"""Metric values by list length, then by name."""


@dataclass(frozen=True)
class Setup:
    """The code, data and settings that all experiments of a sweep share."""

    paper: Paper
    version: str
    code_hash: str
    device: str
    files: list[str]
    data_hashes: dict[str, str]
    """The digests of the ingested `sources` and, if there is one, of the `test` file."""
    counts: dict[str, int]
    """The `users`, `items` and `pairs` of all parts."""
    split: dict[str, Any]
    """`Split.facts` for the first seed."""
    settings: dict[str, Any]
    """The values of the tables `data`, `split` and `edges` that are not defaults."""
    overrides: dict[str, dict[str, Any]]
    """The run's settings by model name."""
    seeds: list[int]
    k: int


@dataclass(frozen=True)
class Measurement:
    """One seed of one variant. `validation` and `curve` are those of the fit on train; the rest, of the refit."""

    seed: int
    selected_settings: dict[str, Any]
    validation: Metrics
    test: Metrics
    rmse: float | None
    seconds: float
    curve: list[dict[str, float]]
    reached_limit: bool
    """Whether `epochs` or `pair_budget` ended the training, instead of early stopping."""


@dataclass(frozen=True)
class Row:
    label: str
    variant: Variant
    settings: dict[str, Any]
    """The model's complete settings."""
    measurements: Sequence[Measurement] = ()
    error: str | None = None
    """Why training failed, in which case there are no measurements."""

    def get_test_values(self, metric: str, k: int) -> list[float]:
        return [measurement.test[str(k)][metric] for measurement in self.measurements]

    def get_validation_values(self, metric: str, k: int) -> list[float]:
        return [measurement.validation[str(k)][metric] for measurement in self.measurements]
