"""Query histories: the events stored in a release, merged with the events that a caller supplies."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from recmodels.data.feedback import Kind, get_kinds, select_positives
from recmodels.data.histories import UNKNOWN, Histories
from recmodels.data.log import TIME, VALUE_COLUMNS, Ids, Log, cast_value_column, find_indices
from recmodels.data.lookup import resolve_ids, select_sorted_rows, to_id_series
from recmodels.errors import InputError
from recmodels.options import format_unknown_name

ANONYMOUS_USER_ID = ""
"""The user id of a history without a `user_id` column. Ingestion never produces this id."""


def parse_history(history: pl.DataFrame | Iterable[str | int] | str | int, log: Log) -> pl.DataFrame:
    """Validate `history`, and return `user_id`, `item_id` and any `VALUE_COLUMNS`, with ids resolved in `log`.

    `kind` and `quantity` are kept only if ingestion classified the frame. `event` is used only if `log` has
    event types.
    """
    if not isinstance(history, pl.DataFrame):
        history = to_id_series(history, "item_id").to_frame()
    if history.schema.get("kind") != VALUE_COLUMNS["kind"]:
        history = history.drop("kind", "quantity", strict=False)
    elif "weight" in history.columns:
        history = history.with_columns(pl.when(pl.col("kind").is_null()).then("weight"))
    _validate_columns(history)
    history = _classify_events(history, log)
    user_ids = history["user_id"] if "user_id" in history.columns else [ANONYMOUS_USER_ID] * len(history)
    return history.select(
        resolve_ids(user_ids, "user_id", log.all_users),
        resolve_ids(history["item_id"], "item_id", log.ids.items),
        *(cast_value_column(history[name]) for name in VALUE_COLUMNS if name in history.columns),
    )


def _classify_events(history: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Set `event` and `target` by the types of `log`. An event without a type has its most frequent target type."""
    if not log.event_types:
        return history.drop("event", "target", strict=False)
    names = history.get_column("event", default=pl.Series([None] * len(history)))
    is_ingested = names.dtype == pl.Enum and history.schema.get("target") == pl.Boolean
    names = names.cast(pl.String).str.strip_chars().str.to_lowercase()
    if not is_ingested:
        for name in names.filter(~names.is_in(log.event_types)).head(1):
            raise InputError(f"history: {format_unknown_name('event', name, log.event_types)}")
        history = history.with_columns(target=names.is_in(log.target_types).fill_null(True))
        names = names.fill_null(log.target_types[0]) if log.target_types else names
    return history.with_columns(event=names.cast(pl.Enum(log.event_types), strict=False))


def _validate_columns(history: pl.DataFrame) -> None:
    if "item_id" not in history.columns:
        raise InputError(f"history: there is no column item_id among {', '.join(history.columns)}")
    if "time" in history.columns and history["time"].dtype not in (pl.Datetime, pl.Date, pl.Null):
        raise InputError(
            f"history: column 'time' must have type Date or Datetime, got {history['time'].dtype}"
        )
    for name in {"rating", "weight"} & set(history.columns):
        values = history[name].drop_nulls()
        invalid_values = values.filter(~values.is_finite()) if values.dtype.is_numeric() else values
        if len(invalid_values):
            raise InputError(
                f"history: column '{name}' must contain finite numbers, got {invalid_values[0]!r}"
            )
        if name == "weight" and len(values) and (values <= 0).any():
            raise InputError(f"history: column 'weight' must be greater than 0, got {values.min()!r}")


def build_histories(log: Log, user_ids: pl.Series, new_events: pl.DataFrame | None = None) -> Histories:
    """Return one history for each of the distinct `user_ids`, from the events in `log` and `new_events`."""
    user_indices = find_indices(user_ids, log.ids.users)
    stored_rows = select_sorted_rows(log.events, "user", pl.Series(user_indices[user_indices != UNKNOWN]))
    events = Log(log.ids, stored_rows).to_frame()
    exclusions = select_sorted_rows(log.exclusions, "user_id", user_ids)
    if new_events is not None:
        events = _merge_events(events, new_events, log.reference_time, log.negative_ratings)
        if (events["kind"] != Kind.POSITIVE.value).any():
            query_log = select_positives(Log.from_frame(events)).add_exclusions(exclusions)
            events, exclusions = query_log.to_frame(), query_log.exclusions
    # Indexing by the release's items, unlike `Log.from_frame`, saves a single query several Polars calls.
    ids = Ids(user_ids.sort(), log.ids.items)
    value_columns = [name for name in VALUE_COLUMNS if name in log.events.columns]
    indices = {
        "user": find_indices(events["user_id"], ids.users),
        "item": find_indices(events["item_id"], ids.items),
    }
    indexed_events = pl.DataFrame(indices).hstack([events[name] for name in value_columns])
    indexed_events = indexed_events.filter(indices["item"] != UNKNOWN).sort("user", *value_columns)
    histories = Log(ids, indexed_events, exclusions=exclusions).to_histories(log.ids)
    return replace(histories.take(find_indices(user_ids, ids.users)), reference_time=log.reference_time)


def list_new_item_exclusions(log: Log, events: pl.DataFrame) -> pl.DataFrame | None:
    """Return the exclusions by `events` of items that `log` lacks, like `Log.exclusions`; None without such items."""
    is_new = find_indices(events["item_id"], log.ids.items) == UNKNOWN
    if not is_new.any():
        return None
    is_negative = get_kinds(events, log.negative_ratings) == Kind.NEGATIVE.value
    is_target = events.get_column("target", default=pl.Series([True]))
    pairs = events.select("user_id", "item_id", negative=is_negative).filter(
        pl.Series(is_new) & (is_target | is_negative)
    )
    return pairs.group_by("user_id", "item_id").max()


def _merge_events(
    stored_events: pl.DataFrame,
    new_events: pl.DataFrame,
    reference_time: int | None,
    negative_ratings: tuple[float, float] | None,
) -> pl.DataFrame:
    """Return `stored_events` with a `kind` column, followed by the `new_events` that duplicate no stored row."""
    kinds = get_kinds(new_events, negative_ratings)
    new_events = pl.concat([stored_events.clear(), new_events], how="diagonal")
    new_events = new_events.select(*stored_events.columns, kinds)
    key_columns = ["user_id", "item_id", "kind"]
    key_columns += [name for name in ("target", "event") if name in stored_events.columns]
    if reference_time is not None:
        # Events without a time follow `reference_time` in input order, one microsecond apart.
        default_times = (pl.int_range(1, pl.len() + 1).over("user_id") + reference_time).cast(TIME)
        new_events = new_events.with_columns(pl.col("time").fill_null(default_times))
        key_columns.append("time")
    if stored_events.is_empty():
        return new_events
    stored_events = stored_events.with_columns(kind=pl.lit(Kind.POSITIVE.value, pl.UInt8))
    return pl.concat(
        [stored_events, new_events.join(stored_events, on=key_columns, how="anti", nulls_equal=True)]
    )
