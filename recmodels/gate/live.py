"""The live release, as the baseline of the gate's checks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from recmodels.data.catalogue import CATALOGUE_SCHEMA
from recmodels.data.histories import UNKNOWN, Arrays
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log, find_indices
from recmodels.gate.verdict import Check
from recmodels.ranking.metrics import compute_user_metrics, find_hits
from recmodels.scenarios.settings import ListSettings

TIME_MICROSECONDS = pl.col("time").to_physical()


@dataclass(frozen=True)
class LiveRelease:
    """The data of a published release that the gate compares a run with."""

    log: Log
    lists: pl.DataFrame
    k: int
    filters: ListSettings = field(default_factory=ListSettings)
    recall: float | None = None
    """The value of `get_expected_recall` when the release was published."""
    catalogue: pl.DataFrame = field(default_factory=CATALOGUE_SCHEMA.to_frame)
    checks: Sequence[Check] = ()
    """The checks stored in the release's verdict."""
    is_evaluated: bool = False
    refiltered_lists: pl.DataFrame | None = None
    """The release's lists regenerated with the current run's filters; None if the filters are unchanged."""
    scenario_filters: Sequence[ListSettings] = ()
    """The rules of the scenarios besides the main one."""

    @property
    def all_filters(self) -> list[ListSettings]:
        return [self.filters, *self.scenario_filters]

    @property
    def comparable_lists(self) -> pl.DataFrame:
        return self.lists if self.refiltered_lists is None else self.refiltered_lists

    def find_check(self, name: str) -> Check | None:
        return next((check for check in self.checks if check["name"] == name), None)

    def get_state(self, name: str) -> dict[str, Any]:
        """Return the stored state of the check `name`; empty if there is none, as in release format 1."""
        check = self.find_check(name)
        return check.get("state", {}) if check else {}

    def select_new_events(self, log: Log) -> Log:
        """Return the events of `log` that are not in this release's log."""
        key_columns = ["user", "item", "time"] if log.has_time and self.log.has_time else ["user", "item"]
        return log.filter_events(~self.log.contains_events(log.reindex_events(self.log.ids), key_columns))

    def compute_list_metrics(self, events: Log) -> Arrays:
        """Compute the stored lists' metrics for each known user with a target in `events`; empty if none has."""
        if not len(events):
            return {}
        holdout = HoldoutSet.from_logs(self.log, events, self.log.ids, self.filters.keep_seen)
        if not holdout:
            return {}
        user_ids = events.ids.users.gather(holdout.user_indices)
        entries = self.lists.filter(pl.col("user_id").is_in(user_ids.implode()))
        # In these cases, some users have no list.
        if self.filters.active_days or self.filters.user_columns or self.log.is_session_user.any():
            listed_rows = np.flatnonzero(user_ids.is_in(entries["user_id"].implode()))
            holdout, user_ids = holdout.take(listed_rows), user_ids.gather(listed_rows)
            if not holdout:
                return {}
        rows = find_indices(entries["user_id"], user_ids)
        columns = entries["rank"].to_numpy() - 1
        lists = np.full((len(user_ids), self.k), UNKNOWN)
        lists[rows, columns] = find_indices(entries["item_id"], self.log.ids.items)
        return compute_user_metrics(find_hits(holdout.targets, lists), holdout.target_counts, self.k)
