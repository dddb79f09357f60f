"""A validated event log. An id is a string from the input; an index is an offset into the sorted ids."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from recmodels.data.cell_parsing import mask_cells
from recmodels.data.event_order import sort_by_user_and_time
from recmodels.data.histories import (
    CANCELLED,
    DAY,
    NEGATIVE,
    NO_TIME,
    REPEAT_EVENT,
    UNKNOWN,
    Array,
    Histories,
)
from recmodels.data.lookup import search_ids, select_sorted_rows
from recmodels.data.reference_time import get_reference_time
from recmodels.data.sessions import is_session

TIME = pl.Datetime("us", "UTC")
VALUE_COLUMNS = pl.Schema(
    {
        "time": TIME,
        "kind": pl.UInt8(),
        "target": pl.Boolean(),
        "event": pl.String(),
        "basket": pl.UInt64(),
        "rating": pl.Float32(),
        "weight": pl.Float32(),
        "quantity": pl.Float32(),
        "revenue": pl.Float64(),
    }
)
"""The optional columns of an event.

`target` and `event` exist only with `data.target_events`. In a log, `event` is an Enum of `Log.event_types`.
`basket` is a hash of the id in the column `data.basket`. `revenue` exists only with `data.price`.
"""
IS_HISTORY = "is_history"
"""A boolean column that only the held-out parts of a `session` split have."""
EXCLUSIONS_SCHEMA = pl.Schema({"user_id": pl.String, "item_id": pl.String, "negative": pl.Boolean})
SORT_PARTITION_ROWS = 250_000
"""The approximate number of events per sorted partition."""
MAX_LISTED_SESSIONS = 1000


@dataclass(frozen=True)
class Ids:
    """The distinct user and item ids of a log, sorted."""

    users: pl.Series
    items: pl.Series

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.users.rename("user_id").to_frame().write_parquet(directory / "users.parquet")
        self.items.rename("item_id").to_frame().write_parquet(directory / "items.parquet")

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls(*(_read_parquet(directory / f"{name}.parquet").to_series() for name in ("users", "items")))


@dataclass(frozen=True)
class Log:
    """Events with the columns `user` and `item` (Int32 indices) and any of `VALUE_COLUMNS`.

    Rows are sorted by user, time and a hash of the pair's ids. The order of events with equal times is therefore
    independent of the input row order and of the lexical order of the ids.
    """

    ids: Ids
    events: pl.DataFrame
    negative_ratings: tuple[float, float] | None = None
    """The interval [low, high) of the ratings that are negative feedback."""
    exclusions: pl.DataFrame = field(default_factory=EXCLUSIONS_SCHEMA.to_frame)
    """The pairs that `select_positives` removed, sorted by user. Their ids need not be in `ids`."""

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Self:
        """Build a log from `frame`, which has the string columns `user_id` and `item_id` and any `VALUE_COLUMNS`.

        `event` is ignored without `target`. `basket` may hold ids of any type.
        """
        ids = Ids(frame["user_id"].unique().sort(), frame["item_id"].unique().sort())
        events = frame.select(
            pl.Series("user", find_indices(frame["user_id"], ids.users)),
            pl.Series("item", find_indices(frame["item_id"], ids.items)),
            *(
                cast_value_column(frame[name])
                for name in VALUE_COLUMNS
                if name in frame.columns and (name != "event" or "target" in frame.columns)
            ),
        )
        return cls(ids, events).sort_events()

    def sort_events(self) -> Self:
        other_columns = [name for name in VALUE_COLUMNS if name != "time" and name in self.events.columns]
        hash_pairs = _build_pair_hasher(self.ids, seed=0)
        partitions = [
            sort_by_user_and_time(events, lambda tied: [pl.Series("tie", hash_pairs(tied)), *other_columns])
            for events in _partition_by_user(self.events, len(self.ids.users))
        ]
        return replace(self, events=pl.concat(partitions, rechunk=False))

    def __len__(self) -> int:
        return self.events.height

    @property
    def has_time(self) -> bool:
        return "time" in self.events.columns

    @property
    def event_types(self) -> tuple[str, ...]:
        """The sorted names of the event types; empty unless `data.target_events` is set."""
        dtype = self.events.schema.get("event")
        return tuple(dtype.categories) if isinstance(dtype, pl.Enum) else ()

    @cached_property
    def target_types(self) -> tuple[str, ...]:
        """The `event_types` whose events are targets, most frequent first."""
        if not self.event_types:
            return ()
        counts = self.events["event"].filter(self.events["target"]).drop_nulls().value_counts()
        return tuple(counts.sort("count", "event", descending=[True, False])["event"])

    @property
    def is_target(self) -> Array:
        """Whether each event is a target; shape (events,)."""
        has_flags = "target" in self.events.columns
        return self.events["target"].to_numpy() if has_flags else np.ones(len(self), bool)

    @cached_property
    def basket_indices(self) -> Array:
        """The basket of each event; shape (events,). Baskets are numbered from 0, by user and then by start time.

        A basket is one user's events with one `basket` or, where there is none, with one time.
        """
        keys = self.events.select("user", *(["time"] if self.has_time else []))
        if "basket" not in self.events.columns:
            return _number_runs(keys)
        keys = keys.with_columns(self.events["basket"])
        if self.has_time:
            start_time = pl.min("time").over("user", "basket")
            keys = keys.with_columns(
                time=pl.when(pl.col("basket").is_null()).then("time").otherwise(start_time)
            )
        order = keys.select(pl.arg_sort_by(keys.columns, nulls_last=True)).to_series().to_numpy()
        indices = np.empty(len(self), np.int32)
        indices[order] = _number_runs(keys[order])
        return indices

    @cached_property
    def reference_time(self) -> int | None:
        """The reference time, in microseconds."""
        if not self.has_time or not len(self):
            return None
        return get_reference_time(self.events["time"].to_physical().to_numpy())

    @cached_property
    def lengths(self) -> Array:
        """The number of events of each user; shape (users,)."""
        users = pl.int_range(len(self.ids.users) + 1, dtype=pl.Int32, eager=True)
        return np.diff(self.events["user"].search_sorted(users, side="left").to_numpy().astype(np.int64))

    @cached_property
    def is_regular_user(self) -> Array:
        """False for probable bots (over 1,000 events and over 100 times the median), which would skew statistics."""
        return self.lengths <= max(1000, 100 * np.median(self.lengths) if len(self) else 0)

    @cached_property
    def all_users(self) -> pl.Series:
        """The sorted ids of the users with events or exclusions."""
        if self.exclusions.is_empty():
            return self.ids.users
        return pl.concat([self.ids.users, self.exclusions["user_id"].unique()]).unique().sort()

    @cached_property
    def is_session_user(self) -> Array:
        """Whether each user is an anonymous session; shape (users,)."""
        return is_session(self.ids.users).to_numpy()

    def list_active_users(self, days: float | None) -> pl.Series:
        """Return the sorted ids of the users with an event in the `days` before the reference time; all for None.

        These users get stored lists, so sessions are excluded. A log of only sessions has its latest
        `MAX_LISTED_SESSIONS` instead, which gives the gate and the report lists to check.
        """
        users = self.all_users
        if days is not None and self.reference_time is not None:
            is_recent = pl.col("time").to_physical() >= self.reference_time - int(days * DAY)
            users = self.ids.users.gather(self.events.filter(is_recent)["user"].unique().sort())
        if not self.is_session_user.all():
            return users.filter(~is_session(users))
        last_events = self.events[self.lengths.cumsum() - 1]
        latest = last_events.sort("time" if self.has_time else "user", "user").tail(MAX_LISTED_SESSIONS)
        return users.filter(users.is_in(self.ids.users.gather(latest["user"]).implode()))

    def remove_sessions(self) -> Self:
        """Return the log without the events of anonymous sessions."""
        if not self.is_session_user.any():
            return self
        return self.filter_events(np.repeat(~self.is_session_user, self.lengths))

    def to_frame(self) -> pl.DataFrame:
        """Return the events with string ids; the inverse of `from_frame`."""
        users, items = self.ids.users.gather(self.events["user"]), self.ids.items.gather(self.events["item"])
        return self.events.select(users.alias("user_id"), items.alias("item_id"), pl.exclude("user", "item"))

    def hash_pairs(self, seed: int) -> Array:
        """Return a uniform 64-bit hash for each event, which depends only on its user id, item id and `seed`."""
        return _build_pair_hasher(self.ids, seed)(self.events)

    def filter_events(self, mask: Array | pl.Series | pl.Expr) -> Self:
        """Return a log of the events where `mask` is true, reindexed to the ids that remain."""
        events = self.events.filter(pl.Series(mask) if isinstance(mask, np.ndarray) else mask)
        remaining_ids = []
        for name, ids in (("user", self.ids.users), ("item", self.ids.items)):
            is_present = np.zeros(len(ids), bool)
            is_present[events[name].to_numpy()] = True
            if not is_present.all():
                new_indices = pl.Series(name, np.cumsum(is_present, dtype=np.int32) - 1)
                events = events.with_columns(new_indices.gather(events[name]))
            remaining_ids.append(ids.filter(is_present))
        return replace(self, ids=Ids(*remaining_ids), events=events)

    def select_targets(self) -> Self:
        """Return a log of the target events. It keeps `ids`, so a user or an item may have no events."""
        if "target" not in self.events.columns:
            return self
        return replace(self, events=self.events.filter("target"))

    def add_exclusions(self, added: pl.DataFrame) -> Self:
        """Return the log with the exclusions `added` merged in. For a duplicate pair, `negative` takes precedence."""
        pairs = pl.concat([self.exclusions, added]).group_by("user_id", "item_id").agg(pl.max("negative"))
        return replace(self, exclusions=pairs.sort("user_id", "item_id"))

    def select_users(self, users: pl.Series) -> Self:
        """Return a log of the events and exclusions of `users`, a sorted series of ids."""
        indices = find_indices(users, self.ids.users)
        is_selected = np.zeros(len(self.ids.users), bool)
        is_selected[indices[indices != UNKNOWN]] = True
        selected = self if is_selected.all() else self.filter_events(np.repeat(is_selected, self.lengths))
        return replace(selected, exclusions=self._select_exclusions(users))

    def select_histories(self, users: pl.Series, ids: Ids) -> Histories:
        """Return a history for each of the sorted `users` (empty without events), in the indices of `ids`."""
        if self.ids.users.equals(users):
            return self.to_histories(ids)
        own_indices = find_indices(users, self.ids.users)
        events = select_sorted_rows(self.events, "user", pl.Series(own_indices))
        rows = np.zeros(len(self.ids.users), np.int32)
        rows[own_indices[own_indices != UNKNOWN]] = np.flatnonzero(own_indices != UNKNOWN)
        events = events.with_columns(user=rows[events["user"].to_numpy()])
        return replace(
            self, ids=Ids(users, self.ids.items), events=events, exclusions=self._select_exclusions(users)
        ).to_histories(ids)

    def _select_exclusions(self, users: pl.Series) -> pl.DataFrame:
        if self.exclusions.is_empty():
            return self.exclusions
        return self.exclusions.filter(pl.col("user_id").is_in(users.implode()))

    def contains_events(self, events: pl.DataFrame, columns: Sequence[str]) -> Array:
        """Return whether each of `events`, from `reindex_events(self.ids)`, equals an own event in `columns`."""
        # Both sides are sorted by user, so joins of matching user ranges keep the hash tables small.
        first_users = self.events["user"].gather_every(SORT_PARTITION_ROWS).unique().sort()
        own_ranges, other_ranges = (
            pairwise([*users.search_sorted(first_users, "left"), len(users)])
            for users in (self.events["user"], events["user"].cum_max())  # the maximum skips `UNKNOWN`
        )
        is_contained = np.zeros(len(events), bool)
        for (own_start, own_stop), (start, stop) in zip(own_ranges, other_ranges, strict=True):
            own_events = self.events[own_start:own_stop]
            matches = events[start:stop].with_row_index(offset=start).join(own_events, columns, "semi")
            is_contained[matches["index"].to_numpy()] = True
        return is_contained

    def count_item_users(self) -> Array:
        """Return the number of distinct users of each item; shape (items,)."""
        indptr = np.append(0, self.lengths.cumsum())
        items = self.events["item"].to_numpy(writable=True)
        pairs = sp.csr_array(
            (np.ones(len(self), bool), items, indptr), (len(indptr) - 1, len(self.ids.items))
        )
        pairs.sum_duplicates()
        return np.bincount(pairs.indices, minlength=len(self.ids.items))

    def concat(self, other: Self) -> Self:
        """Return a log with the events and exclusions of `self` and `other`."""
        ids = Ids(
            pl.concat([self.ids.users, other.ids.users]).unique().sort(),
            pl.concat([self.ids.items, other.ids.items]).unique().sort(),
        )
        frames = [log.reindex_events(ids) for log in (self, other)]
        if self.event_types != other.event_types:
            event_dtype = pl.Enum(sorted({*self.event_types, *other.event_types}))
            frames = [frame.cast({pl.selectors.enum(): event_dtype}) for frame in frames]
        events = pl.concat(frames, how="diagonal")
        if "target" in events.columns:
            events = events.with_columns(pl.col("target").fill_null(True))
        return replace(self, ids=ids, events=events).add_exclusions(other.exclusions).sort_events()

    def reindex_events(self, ids: Ids) -> pl.DataFrame:
        """Return the events in the indices of `ids`, with `UNKNOWN` for an id that is not in `ids`."""
        return self.events.with_columns(
            user=find_indices(self.ids.users, ids.users)[self.events["user"].to_numpy()],
            item=find_indices(self.ids.items, ids.items)[self.events["item"].to_numpy()],
        )

    def to_histories(self, ids: Ids | None = None) -> Histories:
        """Return a history for each user of this log, in the indices of `ids`. Items not in `ids` are dropped."""
        ids = ids or self.ids
        items = find_indices(self.ids.items, ids.items)[self.events["item"].to_numpy()]
        pairs = self.events["user"].to_numpy().astype(np.int64) * len(ids.items) + items
        known_rows = np.flatnonzero(items != UNKNOWN)
        order = known_rows[np.argsort(pairs[known_rows], kind="stable")]
        pairs = pairs[order]
        pair_starts = np.flatnonzero(np.diff(pairs, prepend=-1))

        def reduce_pairs(ufunc: np.ufunc, column: pl.Expr) -> Array:
            values = self.events.select(column).to_series().to_numpy()
            return ufunc.reduceat(values[order], pair_starts)

        counts = np.diff(pair_starts, append=len(pairs)).astype(np.int32)
        weights, times, ratings = np.ones(len(pair_starts), np.float32), None, None
        if "weight" in self.events.columns:
            weights = reduce_pairs(np.maximum, pl.col("weight").fill_null(1))
        if self.has_time:
            times = reduce_pairs(np.maximum, pl.col("time").to_physical())
        if "rating" in self.events.columns:
            rating_counts = reduce_pairs(np.add, pl.col("rating").is_not_null().cast(pl.Float32))
            rating_sums = reduce_pairs(np.add, pl.col("rating").fill_null(0))
            ratings = rating_sums / np.where(rating_counts, rating_counts, np.nan)
        return Histories(
            users=find_indices(self.ids.users, ids.users),
            indptr=np.searchsorted(pairs[pair_starts], np.arange(len(self.ids.users) + 1) * len(ids.items)),
            items=items[order[pair_starts]],
            item_count=len(ids.items),
            weights=weights,
            counts=counts,
            times=times,
            ratings=ratings,
            reference_time=self.reference_time,
            exclusions=self._build_exclusion_matrix(ids),
            repeat_events=self._list_repeat_events(order, counts, times),
            **self._summarize_event_types(reduce_pairs),
        )

    def _list_repeat_events(self, order: Array, counts: Array, last_times: Array | None) -> Array | None:
        """Return `Histories.repeat_events`. `order` sorts the events by entry, of which each has `counts`."""
        if last_times is None or len(order) == len(counts):
            return None
        is_repeated = counts > 1
        indices = order[np.repeat(is_repeated, counts)]
        events = np.empty(len(indices), REPEAT_EVENT)
        times = self.events["time"].to_physical().to_numpy()[indices]
        events["lag"] = np.repeat(last_times[is_repeated], counts[is_repeated]) - times
        events["type"], events["is_target"] = -1, self.is_target[indices]
        if self.event_types:
            events["type"] = (
                self.events["event"].to_physical().cast(pl.Int16).fill_null(-1).to_numpy()[indices]
            )
        return events

    def list_events(self) -> Histories:
        """Return histories with one entry per event. A pair's events are consecutive, with `counts` 1, 2, 3, ...

        `target_counts` and `type_counts` describe the entry's own event, so they are 0 or 1.
        """
        pairs = self.events["user"].to_numpy().astype(np.int64) << 32 | self.events["item"].to_numpy()
        order = np.argsort(pairs, kind="stable")
        values = self.events.drop("user", "target", "event", "basket", "revenue", IS_HISTORY, strict=False)
        columns = {column.name: column.to_physical().to_numpy()[order] for column in values}
        is_first = np.diff(pairs[order], prepend=-1) != 0
        indices = np.arange(len(self), dtype=np.int32)
        return Histories(
            users=np.arange(len(self.ids.users)),
            indptr=np.append(0, self.lengths.cumsum()),
            items=columns["item"],
            item_count=len(self.ids.items),
            weights=np.nan_to_num(columns.get("weight", np.ones(len(self), np.float32)), nan=1),
            counts=indices - np.maximum.accumulate(indices * is_first) + 1,
            times=columns.get("time"),
            ratings=columns.get("rating"),
            reference_time=self.reference_time,
            **self._summarize_event_types(
                lambda _, column: self.events.select(column).to_series().to_numpy()[order]
            ),
        )

    def _summarize_event_types(self, reduce_entries: Callable[[np.ufunc, pl.Expr], Array]) -> dict[str, Any]:
        """Return the target and type fields of `Histories`. `reduce_entries` aggregates each entry's events."""

        def count_events(mask: pl.Expr) -> Array:
            return reduce_entries(np.add, mask.cast(pl.Int32)).astype(np.int32, copy=False)

        def find_last_times(mask: pl.Expr) -> Array:
            times = pl.when(mask).then(pl.col("time").to_physical()).otherwise(NO_TIME)
            return reduce_entries(np.maximum, times)

        fields: dict[str, Any] = {"event_types": self.event_types}
        type_masks = [pl.col("event").eq_missing(name) for name in self.event_types]
        for name, summarize in {"counts": count_events, "times": find_last_times}.items():
            if "target" in self.events.columns and (self.has_time or name == "counts"):
                fields[f"target_{name}"] = summarize(pl.col("target"))
                if type_masks:
                    fields[f"type_{name}"] = np.column_stack([summarize(mask) for mask in type_masks])
        return fields

    def _build_exclusion_matrix(self, ids: Ids) -> sp.csr_array | None:
        if self.exclusions.is_empty():
            return None
        rows = find_indices(self.exclusions["user_id"], self.ids.users)
        items = find_indices(self.exclusions["item_id"], ids.items)
        is_known = (rows != UNKNOWN) & (items != UNKNOWN)
        values = np.where(self.exclusions["negative"].to_numpy(), NEGATIVE, CANCELLED).astype(np.int8)
        return sp.csr_array(
            (values[is_known], (rows[is_known], items[is_known])), (len(self.ids.users), len(ids.items))
        )

    def save(self, directory: Path) -> None:
        self.ids.save(directory)
        # Level 1 is written and read twice as fast as the default level, and is a fifth larger.
        self.events.rechunk().write_parquet(directory / "events.parquet", compression_level=1)
        if not self.exclusions.is_empty():
            self.exclusions.rechunk().write_parquet(directory / "exclusions.parquet")
        if self.negative_ratings:
            bounds = pl.DataFrame(
                [self.negative_ratings], {"low": pl.Float64, "high": pl.Float64}, orient="row"
            )
            bounds.write_parquet(directory / "negative_ratings.parquet")

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls.from_files({path.name: path for path in directory.iterdir()})

    @classmethod
    def from_files(cls, files: Mapping[str, Path | bytes]) -> Self:
        """Build a log from `files`, which maps the file names that `save` writes to paths or contents."""
        frames = {name: _read_parquet(files[f"{name}.parquet"]) for name in ("users", "items", "events")}
        log = cls(Ids(frames["users"].to_series(), frames["items"].to_series()), frames["events"])
        if "exclusions.parquet" in files:
            log = replace(log, exclusions=_read_parquet(files["exclusions.parquet"]).rechunk())
        if "negative_ratings.parquet" in files:
            log = replace(log, negative_ratings=_read_parquet(files["negative_ratings.parquet"]).row(0))
        return log


def find_indices(keys: pl.Series, ids: pl.Series) -> Array:
    """Return the index of each of `keys` in the sorted `ids`, or `UNKNOWN` if it is absent."""
    if keys is ids or (len(keys) == len(ids) and keys.equals(ids)):
        return np.arange(len(ids), dtype=np.int32)
    if ids.is_empty() or keys.is_empty():
        return np.full(len(keys), UNKNOWN, np.int32)
    indices, is_found = search_ids(keys, ids)
    return np.where(is_found, indices.astype(np.int32), np.int32(UNKNOWN))


def cast_value_column(values: pl.Series) -> pl.Series:
    """Convert `values`, which is named after one of `VALUE_COLUMNS`, to its type in a log."""
    if values.name == "event" and values.dtype != pl.Enum:
        names = values.cast(pl.String)
        return names.cast(pl.Enum(names.drop_nulls().unique().sort()))
    if values.name == "basket" and values.dtype != pl.UInt64:
        return mask_cells(values.cast(pl.String).hash(), values.is_not_null())
    return values if values.name == "event" else values.cast(VALUE_COLUMNS[values.name])


def _number_runs(keys: pl.DataFrame) -> Array:
    """Return the index of each row's run of consecutive equal rows in `keys`."""
    is_run_start = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
    return keys.select(is_run_start.cum_sum().cast(pl.Int32) - 1).to_series().to_numpy()


def _build_pair_hasher(ids: Ids, seed: int) -> Callable[[pl.DataFrame], Array]:
    users, items = ids.users.hash(2 * seed).rechunk(), ids.items.hash(2 * seed + 1).rechunk()
    return lambda events: (users.gather(events["user"]) ^ items.gather(events["item"])).hash(seed).to_numpy()


def _partition_by_user(events: pl.DataFrame, user_count: int) -> Iterator[pl.DataFrame]:
    """Yield `events` partitioned by ascending ranges of user indices, to bound the memory of sorting."""
    if events.height <= SORT_PARTITION_ROWS:
        yield events
        return
    users_per_range = 1 + user_count * SORT_PARTITION_ROWS // events.height
    ranges = defaultdict(list)
    for batch in events.iter_slices(16 * SORT_PARTITION_ROWS):
        keyed_batch = batch.rechunk().with_columns(range=pl.col("user") // users_per_range)
        for range_key, frame in keyed_batch.partition_by("range", as_dict=True, include_key=False).items():
            ranges[range_key].append(frame)
    for range_key in sorted(ranges):
        yield pl.concat(ranges.pop(range_key), rechunk=True)


def _read_parquet(path: Path | bytes) -> pl.DataFrame:
    return pl.read_parquet(path, glob=False)
