"""Filtering and deduplication of parsed events."""

import operator

import numpy as np
import polars as pl

from recmodels.data.feedback import Kind
from recmodels.data.log import TIME, Log
from recmodels.data.settings import DataSettings
from recmodels.errors import InputError
from recmodels.sources.reading.parsed_table import ParsedTable

COPY_COUNT = "copy_count"


def filter_events(table: ParsedTable, settings: DataSettings) -> None:
    """Apply `returns`, `negative_feedback`, `min_rating`, `since` and `before` to `table`, in place."""
    if "kind" in table.events.columns:
        _apply_feedback_settings(table, settings)
    for setting, column, is_excluded, reason in (
        ("min_rating", "rating", operator.lt, "rated too low"),
        ("since", "time", operator.lt, "too early"),
        ("before", "time", operator.ge, "too late"),
    ):
        limit = getattr(settings, setting)
        if limit is None or table.events.is_empty():
            continue
        if column not in table.events.columns:
            raise InputError(
                f"{table.name}: data.{setting} requires a {column} column; set data.{column}=COLUMN"
            )
        if isinstance(limit, str):
            continue  # A window depends on the complete log; see `select_window`.
        if column == "time":
            mask = is_excluded(pl.col(column).cast(TIME), pl.lit(limit).dt.convert_time_zone("UTC"))
        elif settings.negative_feedback:
            continue  # Low ratings stay in the log, as negative feedback.
        else:
            mask = is_excluded(pl.col(column), pl.lit(limit, pl.Float32))
        table.drop_events(mask, f"{reason} for data.{setting}")


def select_window(log: Log, settings: DataSettings) -> Log:
    """Return `log` without the events before `settings.since`, if that counts back from the reference time."""
    if not isinstance(settings.since, str) or log.reference_time is None:
        return log
    return log.filter_events(pl.col("time").to_physical() >= settings.resolve_since(log.reference_time))


def _apply_feedback_settings(table: ParsedTable, settings: DataSettings) -> None:
    """Drop returns if `settings.returns` is `drop`, and clear the `kind` of events that count as positives."""
    is_reversal = pl.col("kind") >= Kind.RETURN.value
    returns = settings.returns or ("cancel" if settings.negative_feedback else "keep")
    if returns == "drop":
        table.drop_events(is_reversal, "a return")
    keeps_kind = pl.when(is_reversal).then(returns == "cancel").otherwise(settings.negative_feedback)
    table.events = table.events.with_columns(kind=pl.when(keeps_kind).then("kind"))
    if "weight" in table.events.columns:
        table.drop_events(pl.col("kind").is_null() & (pl.col("weight") == 0), "an event of weight 0")


def count_copies(events: pl.DataFrame) -> pl.DataFrame:
    """Add `COPY_COUNT` to the `events` of one table, if it has targets: how often each non-target row occurs.

    Where times are coarse, equal views in one file are separate events. Equal rows in two files are an overlap.
    """
    if "target" not in events.columns:
        return events
    is_counted = ~pl.col("target") & (pl.col("kind").is_null() if "kind" in events.columns else True)
    copy_count = pl.len().over(_list_key_columns(events))
    return events.with_columns(pl.when(is_counted).then(copy_count).otherwise(1).alias(COPY_COUNT))


def deduplicate_events(log: Log) -> Log:
    """Keep one event per (user, item, time, kind, event type, basket), with the maximum rating, weight and quantity.

    `log` must be in history order, in which duplicates are adjacent and the highest rating is last. The revenue
    is that of the last duplicate. An event with a `COPY_COUNT` is kept that many times.
    """
    key_columns = pl.col(_list_key_columns(log.events))
    is_last = log.events.select(pl.any_horizontal(key_columns.ne_missing(key_columns.shift(-1)))).to_series()
    if is_last.all():
        return Log(log.ids, log.events.drop(COPY_COUNT, strict=False)).filter_events(is_last)
    starts = is_last.shift(1, fill_value=True).arg_true().to_numpy()
    maxima = [
        pl.Series(name, np.fmax.reduceat(log.events[name].to_numpy(), starts), nan_to_null=True)
        for name in ("weight", "quantity", COPY_COUNT)
        if name in log.events.columns
    ]
    log = log.filter_events(is_last)
    events = log.events.with_columns(maxima)
    if COPY_COUNT in events.columns:
        events = events[np.repeat(np.arange(len(events)), events[COPY_COUNT].to_numpy())].drop(COPY_COUNT)
    return Log(log.ids, events)


def _list_key_columns(events: pl.DataFrame) -> list[str]:
    """Return the columns of `events` that are equal in duplicates."""
    amount_columns = ("rating", "weight", "quantity", "revenue", COPY_COUNT)
    return [name for name in events.columns if name not in amount_columns]
