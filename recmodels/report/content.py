"""The input data of a run's report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from recmodels.data.log import Log
from recmodels.evaluation.leaderboard import Row
from recmodels.evaluation.results import Result
from recmodels.gate import Verdict
from recmodels.report.comparison import LiveComparison
from recmodels.scenarios.spec import ScenarioSpec

Facts = Mapping[str, Any]
RuleCosts = Sequence[tuple[str, float]]
"""A label and an NDCG for the lists without rules, and then for each added group of rules."""


class Timing(Protocol):
    """The duration of one task of a stage. The lake's `Artifact` implements this protocol."""

    @property
    def stage(self) -> str: ...

    @property
    def seconds(self) -> float: ...

    @property
    def cached(self) -> bool: ...


@dataclass(frozen=True)
class ScenarioSection:
    name: str
    spec: ScenarioSpec
    lists: pl.DataFrame
    results: Sequence[Result]
    """Those of the scorer and the baseline; empty without a holdout."""
    winner: str
    rule_costs: RuleCosts


@dataclass(frozen=True, kw_only=True)
class Report:
    """The results of a run that reached the gate."""

    data: Facts
    """Metadata of the `ingest` stage: counts, detected columns and dropped rows."""
    split: Facts
    results: Sequence[Result]
    winner: str
    contender_count: int
    """The number of models that could win."""
    verdict: Verdict
    live: LiveComparison | None = None
    log: Log
    """All events, for the sample users' histories."""
    lists: pl.DataFrame
    """The generated lists, with the columns `user_id`, `item_id` and `rank`."""
    rule_costs: RuleCosts = ()
    scenarios: Sequence[ScenarioSection] = ()
    """The scenarios besides the main one."""
    catalogue: pl.DataFrame | None = None
    rejected: pl.DataFrame | None = None
    """The rows that failed to parse. The report shows the first 5."""
    fits: Mapping[str, Facts] = field(default_factory=dict)
    """Metadata of each model's fit on train, by model name: `chosen`, `validated`, `curve`, `notes` and `start`."""
    refits: Mapping[str, Facts] = field(default_factory=dict)
    """Metadata of the refits on all events, with the same keys as `fits`."""
    earlier_rows: Sequence[Row] = ()
    """The leaderboard rows of the models that this run did not fit."""
    run_notes: Sequence[tuple[str, str]] = ()
    """The subject and the text of each note on the budget and on approximate search."""
    edges: Facts | None = None
    """Metadata of the `edges` stage; None if no model uses the item graph."""
    timings: Sequence[Timing] = ()
    """One entry per task. The report lists the stages in order of first appearance."""
