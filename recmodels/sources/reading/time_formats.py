"""Resolution of ambiguous time formats from the time columns of all tables."""

from collections.abc import Sequence
from datetime import UTC, datetime

import polars as pl

from recmodels.data.time_parsing import MAX_AMBIGUOUS_TIME, SECOND, convert_numeric_dates
from recmodels.errors import InputError
from recmodels.sources.reading.parsed_table import ParsedTable

_TIME, _MONTH_FIRST = pl.col("time"), pl.col("month_first")
_DAY_FIRST_HINT = "Select the order with data.day_first=true or data.day_first=false"


def resolve_time_formats(tables: Sequence[ParsedTable], day_first: bool | None) -> None:
    """Resolve the times of `tables` in place, so that either all events have one time or none has any."""
    _resolve_date_order([table for table in tables if "month_first" in table.events.columns], day_first)
    timed_tables = [table for table in tables if _has_times(table)]
    if timed_tables:
        _resolve_numeric_dates(timed_tables)
    for table in tables:
        if not timed_tables:
            table.events = table.events.drop("time", strict=False)
        elif "time" not in table.events.columns and table.events.height:
            raise InputError(
                f"{table.name}: the table has no time column, but {timed_tables[0].name} has one. "
                "Set the time column with data.time, or ignore all times with data.time=none"
            )
        elif "row" in table.events.columns:
            table.reject_events(_TIME.is_null(), "the time is missing")
        table.events = table.events.drop("row", strict=False)


def _has_times(table: ParsedTable) -> bool:
    return "time" in table.events.columns and table.events["time"].count() > 0


def _resolve_date_order(tables: Sequence[ParsedTable], day_first: bool | None) -> None:
    """Resolve the day/month order of `tables` in place.

    The order is `day_first` if set, else the order inferred from the table's own dates, else the order on
    which the other tables agree.
    """
    inferred_orders = [_infer_day_first(table) if day_first is None else day_first for table in tables]
    orders = set(inferred_orders) - {None}
    for table, order in zip(tables, inferred_orders, strict=True):
        if order is None and len(orders) != 1:
            _check_dates_unambiguous(table)
        order = True in orders if order is None else order
        # Batches without ambiguous dates have null `month_first` and `row`.
        time = _TIME if order else pl.when(pl.col("row").is_null()).then(_TIME).otherwise(_MONTH_FIRST)
        table.reject_events(
            time.is_null() & _TIME.fill_null(_MONTH_FIRST).is_not_null(), "the day and month are swapped"
        )
        table.events = table.events.with_columns(time=time).drop("month_first")


def _infer_day_first(table: ParsedTable) -> bool | None:
    """Return True if `table` has dates that are valid only day first, False if only month first, else None."""
    unresolved = table.events.drop_nulls("row")
    day_first_rows = unresolved.filter(_TIME.is_not_null(), _MONTH_FIRST.is_null())["row"]
    month_first_rows = unresolved.filter(_TIME.is_null(), _MONTH_FIRST.is_not_null())["row"]
    if len(day_first_rows) and len(month_first_rows):
        raise InputError(
            f"{table.name}: row {day_first_rows[0]} has the day first, "
            f"but row {month_first_rows[0]} has the month first. {_DAY_FIRST_HINT}"
        )
    return len(day_first_rows) > 0 if len(day_first_rows) or len(month_first_rows) else None


def _check_dates_unambiguous(table: ParsedTable) -> None:
    ambiguous = table.events.filter(_TIME != _MONTH_FIRST).select("row", _TIME, _MONTH_FIRST)
    for row, *times in ambiguous.head(1).rows():
        dates = " or ".join(f"{datetime.fromtimestamp(time // SECOND, UTC):%d %B %Y}" for time in times)
        raise InputError(f"{table.name}, row {row}: the date is ambiguous: {dates}. {_DAY_FIRST_HINT}")


def _resolve_numeric_dates(tables: Sequence[ParsedTable]) -> None:
    """Reinterpret small numeric times in `tables` as calendar dates, in place, if most of them are dates."""
    times = pl.concat([table.events["time"] for table in tables])
    small_times = times.filter(times.is_between(1, MAX_AMBIGUOUS_TIME)).unique()
    dates = convert_numeric_dates(small_times)
    if not dates.equals(small_times):
        invalid_times = small_times.filter(dates.is_null()).implode()
        for table in tables:
            for time in table.events.filter(_TIME.is_in(invalid_times))["time"].head(1):
                raise InputError(
                    f"{table.name}: the time {time // SECOND} is not a valid date, unlike the other numeric times"
                )
            table.events = table.events.with_columns(_TIME.replace(small_times, dates))
