"""The query API of a published release. During an experiment, it answers each user from that user's arm."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from recmodels.data.frames import convert_pandas_frame
from recmodels.experiments.assignment import assign_arms
from recmodels.experiments.settings import CONTROL
from recmodels.serving.bundle import get_arm_directory
from recmodels.serving.queries import BundleQueries, IdValues


class Recommender(BundleQueries):
    """The release in `directory`, opened for queries. `recmodels.load` returns the live release.

    During an experiment, the lists of scenarios that are keyed by user have the column `arm`.
    """

    def __init__(self, directory: Path, device: str = "cpu") -> None:
        super().__init__(directory, directory.name, device)
        self.experiment = self.bundle.experiment
        self._other_arms = {
            name: BundleQueries(get_arm_directory(directory, name), self.release, device)
            for name in (self.experiment.arms if self.experiment else ())
        }

    def __repr__(self) -> str:
        return f"Recommender(release={self.release!r}, model={self.model!r}, k={self.k})"

    @property
    def arms(self) -> dict[str, BundleQueries]:
        """The bundle of each arm. Without an experiment there is only `control`."""
        return {CONTROL: self, **self._other_arms}

    def find_arms(self, users: IdValues) -> pl.Series:
        """Return the name of the arm of each of `users`, known or not; null without an experiment."""
        user_ids = self._resolve_users(users)
        return (
            assign_arms(self.experiment, user_ids)
            if self.experiment
            else user_ids.clear(len(user_ids)).rename("arm")
        )

    def lists(self, scenario: str | None = None) -> pl.DataFrame:
        if not self.has_arms(scenario):
            return super().lists(scenario)
        keys = (arm._get_scenario(scenario).lists["user_id"].unique() for arm in self.arms.values())
        user_ids = pl.concat(keys).unique().sort()
        return self._query_arms(user_ids, lambda arm, _: BundleQueries.lists(arm, scenario))

    def recommend(
        self,
        users: IdValues | None = None,
        k: int | None = None,
        events: pl.DataFrame | None = None,
        *,
        scenario: str | None = None,
        **filters: Any,
    ) -> pl.DataFrame:
        events = convert_pandas_frame(events)

        def query_arm(arm: BundleQueries, keys: IdValues | None) -> pl.DataFrame:
            return BundleQueries.recommend(arm, keys, k, events, scenario=scenario, **filters)

        if not self.has_arms(scenario):
            return query_arm(self, users)
        return self._query_arms(self._select_keys(users, self._get_scenario(scenario)), query_arm)

    def recommend_for(
        self,
        history: pl.DataFrame | IdValues,
        k: int | None = None,
        *,
        scenario: str | None = None,
        **filters: Any,
    ) -> pl.DataFrame:
        history = convert_pandas_frame(history)

        def query_arm(arm: BundleQueries, events: pl.DataFrame | IdValues) -> pl.DataFrame:
            return BundleQueries.recommend_for(arm, events, k, scenario=scenario, **filters)

        if not self.has_arms(scenario):
            return query_arm(self, history)
        if not isinstance(history, pl.DataFrame) or "user_id" not in history.columns:
            return query_arm(self, history).with_columns(arm=pl.lit(None, pl.String))  # no id, no assignment
        events = history.with_columns(self._resolve_users(history["user_id"]))
        return self._query_arms(
            events["user_id"].unique(maintain_order=True),
            lambda arm, user_ids: query_arm(arm, self._select_user_events(events, user_ids)),
        )

    def explain(
        self, user: str | int, item: str | int, k: int | None = None, *, scenario: str | None = None
    ) -> pl.DataFrame:
        def query_arm(arm: BundleQueries, _: object = None) -> pl.DataFrame:
            return BundleQueries.explain(arm, user, item, k, scenario=scenario)

        return (
            self._query_arms(self._resolve_users(user), query_arm)
            if self.has_arms(scenario)
            else query_arm(self)
        )

    def has_arms(self, scenario: str | None) -> bool:
        """Whether an experiment divides the keys of `scenario`."""
        return bool(self.experiment) and self._get_scenario(scenario).spec.traits.key_column == "user_id"

    def _query_arms(
        self, user_ids: pl.Series, query_arm: Callable[[BundleQueries, pl.Series], pl.DataFrame]
    ) -> pl.DataFrame:
        """Return, in the order of the distinct `user_ids`, each user's rows of `query_arm(arm, users of arm)`."""
        users = pl.DataFrame([user_ids, self.find_arms(user_ids)])
        groups = users.partition_by("arm", as_dict=True) or {(CONTROL,): users}
        frames = [
            query_arm(self.arms[name], group["user_id"]).join(group, "user_id", maintain_order="left")
            for (name,), group in groups.items()
        ]
        lists = pl.concat(frames, how="diagonal")
        if len(frames) > 1:
            lists = user_ids.to_frame().join(lists, "user_id", maintain_order="left_right")
        last_columns = [name for name in ("release", "title", "arm") if name in lists.columns]
        return lists.select(pl.exclude(last_columns), *last_columns)
