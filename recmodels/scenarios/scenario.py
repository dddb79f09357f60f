"""The interface of a list type: its queries, candidates, targets and baseline."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import polars as pl
from torch import Tensor

from recmodels.data.histories import Arrays, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.data.time_scales import TimeScales
from recmodels.ranking.examples import Features
from recmodels.ranking.model import Model
from recmodels.ranking.scores import ScoreMatrix


@dataclass(frozen=True)
class ScenarioContext:
    """The data that a scenario is fitted on, and that its queries read. All arrays are on the CPU."""

    log: Log
    """Positive events: the train part during evaluation, and all of them in a release."""
    catalogue: pl.DataFrame
    """It can be newer than the fit, so fitted arrays are indexed by `item_ids`."""
    item_ids: pl.Series
    """The items of `log`, followed by those without events. See `list_item_ids`."""
    model: Model[Any]
    """The main scenario's model. It scores only the items of the log that it was fitted on."""
    keep_seen: bool = False
    seed: int = 0
    trending: Model[Any] | None = None
    """The fallback for empty queries, fitted like `model`."""
    horizon_days: float = 1

    @cached_property
    def time_scales(self) -> TimeScales:
        return TimeScales.from_histories(self.histories, self.horizon_days)

    @cached_property
    def histories(self) -> Histories:
        return self.log.to_histories()


class Scenario(ABC):
    """A fitted list type. A query is a row of `Histories`, whose columns are the indices of `listed_ids`.

    The common code reranks the top `depth` candidates by a `Reranker` that it fits on validation. Without
    validation targets, the candidates keep their order.
    """

    baseline_name: ClassVar[str]
    depth: ClassVar[int] = 100
    hidden_units: ClassVar[int] = 8
    l2: ClassVar[float] = 30

    def __init__(self, context: ScenarioContext, state: Arrays) -> None:
        self.context, self.state = context, state

    @classmethod
    def fit(cls, context: ScenarioContext) -> Arrays:
        """Return the arrays that a release stores."""
        return {}

    @classmethod
    def select_parts(cls, train: Log, validation: Log, test: Log, catalogue: pl.DataFrame) -> list[Log]:
        """Return the train, validation and test parts on which this type is evaluated."""
        return [train, validation, test]

    @property
    def has_reranker(self) -> bool:
        return True

    @property
    def listed_ids(self) -> pl.Series:
        """The id of each column of the scores."""
        return self.context.log.ids.items

    def list_keys(self) -> pl.Series:
        """Return the sorted keys for which a release stores a list."""
        return self.context.log.list_active_users(None)

    def build_queries(self, keys: pl.Series) -> Histories:
        """Return a query for each of the sorted `keys`. An unknown key gets an empty query."""
        log = self.context.log
        return self.widen_queries(log.select_histories(keys, log.ids))

    def widen_queries(self, histories: Histories) -> Histories:
        """Return `histories`, which are in the indices of the log, with a column for each of `listed_ids`."""
        item_count, exclusions = len(self.listed_ids), histories.exclusions
        if exclusions is not None:
            exclusions = exclusions.copy()
            exclusions.resize(len(histories), item_count)
        return replace(histories, item_count=item_count, exclusions=exclusions)

    @abstractmethod
    def build_holdout(self, past: Log, future: Log) -> tuple[pl.Series, HoldoutSet]:
        """Return the key of each row, and queries from `past` with their targets in `future`.

        `past` is the context's log or, for the test part, that log with the validation events.
        """

    @abstractmethod
    def build_baseline(self, queries: Histories) -> ScoreMatrix: ...

    @abstractmethod
    def build_candidates(self, queries: Histories) -> ScoreMatrix:
        """Return the first stage's scores, in which an entry that is no candidate is -inf."""

    def build_features(self, queries: Histories, candidates: Tensor) -> Features:
        """Return the reranker's features besides the first stage's score, each with the shape of `candidates`."""
        return {}


def list_item_ids(log: Log, catalogue: pl.DataFrame) -> pl.Series:
    """Return the sorted items of `log`, followed by the sorted items of `catalogue` that have no events."""
    items = log.ids.items.rename("item_id")
    return pl.concat(
        [items, catalogue["item_id"].filter(~catalogue["item_id"].is_in(items.implode())).sort()]
    )
