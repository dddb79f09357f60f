"""The queries on one bundle: a release, or one arm of its experiment.

Torch and SciPy are imported on the first query that needs scores, so a lookup of stored lists starts quickly.
"""

import os
from collections.abc import Iterable
from functools import cache, cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from recmodels.data.lookup import is_in_sorted, resolve_ids, search_ids, select_sorted_rows, to_id_series
from recmodels.data.sessions import is_session
from recmodels.errors import InputError, RecmodelsError
from recmodels.options import format_unknown_name
from recmodels.scenarios.categories import WHOLE_SHOP, describe_unknown_categories
from recmodels.scenarios.rules import RuleData
from recmodels.scenarios.settings import ListSettings
from recmodels.scenarios.spec import MAIN
from recmodels.serving.bundle import Bundle, StoredScenario
from recmodels.serving.listers import Listers

if TYPE_CHECKING:
    from recmodels.data.histories import Histories
    from recmodels.scenarios.lister import Lister

IdValues = Iterable[str | int] | str | int
DEFAULT_EXPLANATION_LENGTH = 5


class BundleQueries:
    """The bundle in `directory`, opened for queries. `release` is the name in their results.

    A query's `scenario` is one of `scenarios`, and by default the main one. Its `filters` are fields of
    `ListSettings`, which are intersected with the scenario's rules.
    """

    def __init__(self, directory: Path, release: str, device: str) -> None:
        _check_not_forked()
        self._bundle, self.device = Bundle(directory), device
        self.release, self.model = release, self._bundle.model.name
        self.k = self._bundle.scenarios[MAIN].spec.k
        self.scenarios = {name: stored.spec.type for name, stored in self._bundle.scenarios.items()}
        """The type of each scenario, by name."""
        self._titles = self._bundle.catalogue.select("item_id", "title").drop_nulls().sort("item_id")
        self._listers = Listers(self._bundle, device)

    @property
    def bundle(self) -> Bundle:
        """The release's data. Every query reads this property first, so it raises in a forked process."""
        _check_not_forked()
        return self._bundle

    def prepare_scoring(self) -> None:
        """Load the models and build their indexes, so that no later query on the CPU waits for them."""
        self._listers.index_main_lister()
        for name, stored in self.bundle.scenarios.items():
            keys = stored.lists[stored.spec.traits.key_column].head(1)
            BundleQueries.recommend(self, keys, scenario=name, deny=[])  # any filter makes it score
        BundleQueries.recommend_for(self, self.bundle.items.head(1))

    def lists(self, scenario: str | None = None) -> pl.DataFrame:
        """Return all stored lists of `scenario`, with the columns of its output file."""
        return self._add_labels(self._get_scenario(scenario).lists)

    def rank_all_keys(
        self, scenario: str, rule_data: RuleData, rules: ListSettings | None = None
    ) -> pl.DataFrame:
        """Recompute the stored lists of `scenario` for `rule_data`. If given, `rules` replace its own."""
        stored = self._get_scenario(scenario)
        spec = stored.spec.model_copy(update={"lists": rules}) if rules else stored.spec
        return self._listers.build_lister(spec, stored.fit, rule_data).build_stored_lists()

    def recommend(
        self,
        users: IdValues | None = None,
        k: int | None = None,
        events: pl.DataFrame | None = None,
        *,
        scenario: str | None = None,
        **filters: Any,
    ) -> pl.DataFrame:
        """Return the top `k` of each of `users` (default: all stored ones), in the order of `users`.

        For a scenario with another key column, `users` are its keys: items or categories. Unknown users get
        trending items. Users with rows in `events` are folded in, as in `recommend_for`.
        """
        stored = self._get_scenario(scenario)
        spec, key_column = stored.spec, stored.spec.traits.key_column
        keys = self._select_keys(users, stored)
        k = self._resolve_k(k, spec.k)
        frames, pending_keys = [stored.lists.clear()], keys
        if events is not None:
            self._require_key_column(stored, "events", "user_id")
            user_events = self._select_user_events(events, keys)
            frames.append(self._fold_in(user_events, k, stored, filters))
            pending_keys = pending_keys.filter(~pending_keys.is_in(user_events["user_id"].implode()))
        if k <= spec.k and not filters:
            frames.append(
                select_sorted_rows(stored.lists, key_column, pending_keys).filter(pl.col("rank") <= k)
            )
            for known in self._list_known_keys(stored):
                if len(pending_keys):
                    pending_keys = pending_keys.filter(~is_in_sorted(pending_keys, known))
        if len(pending_keys):
            lister, pending_keys = self._listers.get_lister(stored), pending_keys.sort()
            queries = self._build_histories(lister, pending_keys) if key_column == "user_id" else None
            frames.append(lister.build_lists(pending_keys, queries, k, _parse_filters(filters)))
        lists = pl.concat(frames, how="diagonal")
        return self._add_labels(keys.to_frame().join(lists, key_column, maintain_order="left_right"))

    def recommend_for(
        self,
        history: pl.DataFrame | IdValues,
        k: int | None = None,
        *,
        scenario: str | None = None,
        **filters: Any,
    ) -> pl.DataFrame:
        """Return the top `k` items for histories that the model was not trained on (fold-in).

        `history` is a sequence of item ids, oldest first, or a frame with `item_id` and any of `user_id`,
        `time`, `rating` and `weight`. The events of a known user are appended to the user's stored events.
        For a scenario that is keyed by item, `history` is one basket.
        """
        from recmodels.serving.fold_in import parse_history

        stored = self._get_scenario(scenario)
        self._require_key_column(stored, "history", "user_id", "similar_to")
        k = self._resolve_k(k, stored.spec.k)
        if stored.spec.traits.key_column == "user_id":
            return self._add_labels(self._fold_in(history, k, stored, filters))
        events = parse_history(history, self.bundle.log)
        if (user_count := events["user_id"].n_unique()) > 1:
            raise InputError(f"history: a basket has one user, got {user_count}")
        lister, item_ids = self._listers.get_lister(stored), events["item_id"].rename("similar_to")
        assert hasattr(lister.scenario, "build_basket_query")
        query = lister.scenario.build_basket_query(item_ids.unique(maintain_order=True))
        return self._add_labels(
            lister.build_lists(item_ids.clear(1), query, k, _parse_filters(filters), "fold-in")
        )

    def similar(
        self, items: IdValues, k: int | None = None, *, scenario: str | None = None, **filters: Any
    ) -> pl.DataFrame:
        """Return the top `k` items for each of `items` (column `similar_to`).

        By default they come from the first `similar-items` scenario or, if there is none, from a fit on demand.
        """
        filters.pop("keep_seen", None)  # an item is never similar to itself
        scenario = scenario or next(
            (name for name, kind in self.scenarios.items() if kind == "similar-items"), None
        )
        if scenario:
            self._require_key_column(self._get_scenario(scenario), "similar", "similar_to")
            return self.recommend(items, k, scenario=scenario, **filters)
        keys = resolve_ids(items, "similar_to", self.bundle.items).unique(maintain_order=True)
        k = self._resolve_k(k, self.k)
        lists = self._listers.default_similar_items.build_lists(keys.sort(), None, k, _parse_filters(filters))
        return self._add_labels(keys.to_frame().join(lists, "similar_to", maintain_order="left_right"))

    def explain(
        self, user: str | int, item: str | int, k: int | None = None, *, scenario: str | None = None
    ) -> pl.DataFrame:
        """Return the `k` (default: 5) items in the history of `user` that contribute most to the score of `item`."""
        from recmodels.serving.explain import compute_contributions

        stored = self._get_scenario(scenario)
        self._require_key_column(stored, "explain", "user_id")
        lister, user_ids = self._listers.get_lister(stored), self._resolve_users(user)
        item_id = resolve_ids(item, "item_id", self.bundle.items).item()
        item_index = lister.scenario.listed_ids.index_of(item_id)
        if item_index is None:
            raise InputError(f"item: release {self.release} has no item '{item_id}'")
        history = self._build_histories(lister, user_ids)
        if not len(history.items):
            raise InputError(
                f"user: release {self.release} has no user '{user_ids.item()}'; unknown users get trending items"
            )
        history_items, contributions = compute_contributions(lister.model, history, item_index)
        row_count = self._resolve_k(k, DEFAULT_EXPLANATION_LENGTH)
        top_indices = np.lexsort((history_items, -contributions))[:row_count]
        columns = {
            "user_id": user_ids.item(),
            "recommended": item_id,
            "item_id": self.bundle.items.gather(history_items[top_indices]),
            "rank": np.arange(1, len(top_indices) + 1, dtype=np.int32),
            "contribution": contributions[top_indices],
        }
        return self._add_labels(pl.DataFrame(columns))

    def get_user_embeddings(self, member: str | None = None) -> pl.DataFrame:
        """Return `user_id` and `embedding`, whose dot product with an item's is the score of the model or `member`."""
        from recmodels.serving.embeddings import build_user_embeddings

        return build_user_embeddings(self.bundle, member)

    def get_item_embeddings(self, member: str | None = None) -> pl.DataFrame:
        """Return `item_id` and `embedding`. `member` selects a member of a blend."""
        from recmodels.serving.embeddings import build_item_embeddings

        return build_item_embeddings(self.bundle, member)

    def _fold_in(
        self, history: pl.DataFrame | IdValues, k: int, stored: StoredScenario, filters: dict[str, Any]
    ) -> pl.DataFrame:
        from recmodels.serving.fold_in import ANONYMOUS_USER_ID, list_new_item_exclusions, parse_history

        events = parse_history(history, self.bundle.log)
        if isinstance(history, pl.DataFrame) and "user_id" in history.columns:
            user_ids = keys = events["user_id"].unique(maintain_order=True)
        else:
            user_ids = to_id_series(ANONYMOUS_USER_ID, "user_id")
            keys = user_ids.clear(1)  # a null `user_id`
        lister = self._listers.get_lister(stored)
        histories = self._build_histories(lister, user_ids, events)
        if (exclusions := list_new_item_exclusions(self.bundle.log, events)) is not None:
            exclusions = exclusions.with_columns(pl.col("user_id").replace(user_ids, keys))
        return lister.build_lists(keys, histories, k, _parse_filters(filters), "fold-in", exclusions)

    def _get_scenario(self, name: str | None) -> StoredScenario:
        if (name := name or MAIN) not in self.scenarios:
            raise InputError(format_unknown_name("scenario", str(name), self.scenarios))
        return self.bundle.scenarios[name]

    def _require_key_column(self, stored: StoredScenario, subject: str, *key_columns: str) -> None:
        if (key_column := stored.spec.traits.key_column) not in key_columns:
            raise InputError(
                f"{subject}: expected a scenario that is keyed by {' or '.join(key_columns)}, but the type "
                f"'{stored.spec.type}' is keyed by {key_column}; pass its keys to `recommend`"
            )

    def _list_known_keys(self, stored: StoredScenario) -> list[pl.Series]:
        """Return sorted series with the keys whose stored rows, if any, are their complete list."""
        listed_keys = stored.lists[stored.spec.traits.key_column]
        # Only there does a known user without stored rows certainly have an empty list.
        is_complete = stored.spec.type == "personalized" and not stored.spec.lists.active_days
        return [listed_keys, self._identified_users] if is_complete else [listed_keys]

    @cached_property
    def _identified_users(self) -> pl.Series:
        """The users without anonymous sessions, whose lists are not stored."""
        return self.bundle.users.filter(~is_session(self.bundle.users))

    def _select_keys(self, values: IdValues | None, stored: StoredScenario) -> pl.Series:
        """Return the distinct keys in `values`, or all known keys for None."""
        if values is None:
            return pl.concat(self._list_known_keys(stored)).unique().sort()
        return self._resolve_keys(values, stored).unique(maintain_order=True)

    def _resolve_keys(self, values: IdValues, stored: StoredScenario) -> pl.Series:
        key_column = stored.spec.traits.key_column
        if key_column == "user_id":
            return self._resolve_users(values)
        keys = resolve_ids(values, key_column, stored.lists[key_column])
        if key_column != "category":
            return resolve_ids(keys, key_column, self.bundle.items)
        unlisted_keys = keys.filter(~is_in_sorted(keys, stored.lists[key_column]) & (keys != WHOLE_SHOP))
        for message in describe_unknown_categories(unlisted_keys, self.bundle.catalogue).values():
            raise InputError(message)
        return keys

    def _resolve_users(self, users: IdValues) -> pl.Series:
        # A user with only negative feedback has a list but no events; a user who has seen every item has no list.
        user_ids = resolve_ids(users, "user_id", self.bundle.lists["user_id"])
        return resolve_ids(user_ids, "user_id", self.bundle.users)

    def _resolve_k(self, k: int | None, default: int) -> int:
        if k is not None and not (isinstance(k, Integral) and k >= 1):
            raise InputError(f"k: expected an integer of at least 1, got {k!r}")
        return int(k or default)

    def _select_user_events(self, events: pl.DataFrame, user_ids: pl.Series) -> pl.DataFrame:
        """Validate `events`, and return the rows whose resolved `user_id` is in `user_ids`."""
        if not isinstance(events, pl.DataFrame) or "user_id" not in events.columns:
            actual = f"columns {events.columns}" if isinstance(events, pl.DataFrame) else type(events)
            raise InputError(
                f"events: expected a Polars DataFrame with the columns user_id and item_id, got {actual}"
            )
        events = events.with_columns(self._resolve_users(events["user_id"]))
        return events.filter(pl.col("user_id").is_in(user_ids.implode()))

    def _build_histories(
        self, lister: "Lister", user_ids: pl.Series, events: pl.DataFrame | None = None
    ) -> "Histories":
        from recmodels.serving.fold_in import build_histories

        return lister.scenario.widen_queries(build_histories(self.bundle.log, user_ids, events))

    def _add_labels(self, lists: pl.DataFrame) -> pl.DataFrame:
        """Append the column `release` to `lists`, and `title` if the catalogue has titles."""
        lists = lists.with_columns(release=pl.lit(self.release))
        if self._titles.is_empty():
            return lists
        indices, is_found = search_ids(lists["item_id"], self._titles["item_id"])
        return lists.with_columns(
            self._titles["title"].gather(pl.Series(indices).scatter(np.flatnonzero(~is_found), None))
        )


def _parse_filters(filters: dict[str, Any]) -> ListSettings | None:
    return ListSettings.parse(filters) if filters else None


@cache
def _get_first_process_id() -> int:
    """Return the id of the process that first loaded a release. A forked child inherits the cached value."""
    return os.getpid()


def _check_not_forked() -> None:
    if os.getpid() != _get_first_process_id():
        raise RecmodelsError(
            f"this process was forked from process {_get_first_process_id()} after recmodels.load(), and the "
            "thread pools of Polars and torch are not fork-safe: load the release only in the workers, or use "
            "the start method 'spawn'"
        )
