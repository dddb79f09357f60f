"""The merge step: combines parsed tables into one log, and counts each dropped row by reason."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from recmodels.data.classification import classify_log, quarantine_events
from recmodels.data.histories import UNKNOWN
from recmodels.data.log import TIME, VALUE_COLUMNS, Log
from recmodels.data.settings import NO_COLUMN, DataSettings
from recmodels.errors import InputError
from recmodels.sources.catalogue import build_catalogue
from recmodels.sources.entities import EntityTable
from recmodels.sources.reading.event_types import encode_event_types
from recmodels.sources.reading.filtering import (
    COPY_COUNT,
    count_copies,
    deduplicate_events,
    filter_events,
    select_window,
)
from recmodels.sources.reading.ids import MIN_SAMPLE_SIZE
from recmodels.sources.reading.indexing import reindex_tables
from recmodels.sources.reading.parsed_table import NO_USER, ParsedTable, build_unreadable_error
from recmodels.sources.reading.table import INCOMPLETE
from recmodels.sources.reading.time_formats import resolve_time_formats
from recmodels.sources.users import build_users


def merge_parsed_tables(
    parsed_directories: Sequence[Path],
    entity_tables: Mapping[str, EntityTable],
    settings: DataSettings,
    output_directory: Path,
) -> dict[str, Any]:
    """Merge the tables in `parsed_directories` into `output_directory`, and return the ingestion facts."""
    names = [os.fsdecode((directory / "source.txt").read_bytes()) for directory in parsed_directories]
    files = list(dict.fromkeys(names))
    paths_by_file = [sorted(directory.glob("table-*")) for directory in parsed_directories]
    tables = [ParsedTable.load(path) for paths in paths_by_file for path in paths]
    tables.sort(key=lambda table: table.name)
    row_count = sum(table.row_count for table in tables)
    if not row_count:
        raise InputError(f"{_format_files(files)}: the log is empty")

    ids = reindex_tables(tables)
    tables = [_join_segments(*segments) for _, segments in groupby(tables, lambda table: table.name)]
    _check_user_column(tables)
    resolve_time_formats(tables, settings.day_first)
    rejected = _collect_rejected_rows(tables, settings.max_unreadable)
    dropped = Counter({"unreadable": rejected.height})
    for table in tables:
        filter_events(table, settings)
        dropped.update(table.dropped)

    log = Log(ids, _take_events(tables)).sort_events()
    log = deduplicate_events(log)
    dropped["a repeat of another row"] = row_count - dropped.total() - len(log)
    log, quarantined, quarantine_facts = quarantine_events(log, settings)
    dropped["quarantined as misdated"] = quarantined.height
    log = select_window(log, settings)
    dropped["too early for data.since"] += row_count - dropped.total() - len(log)
    dropped_counts = dict(sorted((+dropped).items()))
    if not len(log):
        causes = "; ".join(f"{reason}: {count:,}" for reason, count in dropped_counts.items())
        raise InputError(f"{_format_files(files)}: the log is empty, since every row was dropped ({causes})")

    titles = pl.concat([table.titles for table in tables]).remove(item=UNKNOWN)
    titles = titles.select(ids.items.gather(titles["item"]).alias("item_id"), "title", "count")
    catalogue, notes = build_catalogue(log.ids.items, titles, settings, entity_tables.get("catalogue"))
    users, user_notes = build_users(log.ids.users, entity_tables.get("users"))
    notes += user_notes
    rejected = pl.concat([rejected, *map(_label_rejected_rows, entity_tables.values())])
    log, feedback_notes = classify_log(log, settings)
    notes += _collect_table_notes(tables, rejected) + feedback_notes + quarantine_facts.pop("notes")
    if not log.has_time and settings.time != NO_COLUMN:
        notes.append("Found no times. If the log has a time column, set it with data.time")

    log.save(output_directory / "log")
    for name, frame in (("catalogue", catalogue), ("users", users), ("rejected", rejected)):
        (output_directory / name).mkdir(parents=True, exist_ok=True)
        frame.rechunk().write_parquet(output_directory / name / f"{name}.parquet")
    if quarantined.height:
        quarantined.write_parquet(output_directory / "rejected" / "quarantined.parquet")

    first_time = last_time = None
    if log.has_time:
        first_time, last_time = log.events.select(first=pl.min("time"), last=pl.max("time")).row(0)
    event_types = sorted({name for table in tables for name in table.event_types})
    empty_files = [file for file, paths in zip(names, paths_by_file, strict=True) if not paths]
    empty_file_notes = sorted(f"{Path(file).name}: empty" for file in empty_files)
    return (
        {
            "files": len(files),
            "rows": row_count,
            "events": len(log),
            "users": len(log.ids.users),
            "items": len(log.ids.items),
            "first": first_time and first_time.isoformat(),
            "last": last_time and last_time.isoformat(),
            "columns": [*_describe_columns(tables), *empty_file_notes, *notes],
            "dropped": dropped_counts,
        }
        | quarantine_facts
        | ({"event_types": event_types} if settings.target_events else {})
    )


def _join_segments(*segments: ParsedTable) -> ParsedTable:
    """Join the reindexed `segments` of a table that was read incrementally, so that checks see it as one."""
    if len(segments) == 1:
        return segments[0]
    frames: dict[str, Any] = {
        name: pl.concat([getattr(segment, name) for segment in segments], how="diagonal")
        for name in ("events", "titles", "rejected")
    }
    return replace(
        segments[0],
        **frames,
        notes=[note for segment in segments for note in segment.notes],
        event_types=[name for segment in segments for name in segment.event_types],
        row_count=sum(segment.row_count for segment in segments),
        dropped=sum((Counter(segment.dropped) for segment in segments), Counter[str]()),
    )


def _check_user_column(tables: Sequence[ParsedTable]) -> None:
    """Raise `InputError` if the detected user column is mostly empty beside a visitor column, or is a row id."""
    row_count = sum(table.row_count for table in tables)
    anonymous_count = sum(table.dropped.get(NO_USER, 0) for table in tables)
    for table in tables:
        if table.visitor_column and 2 * anonymous_count > row_count:
            column = shlex.quote(table.visitor_column)
            raise InputError(
                f"{table.name}: {anonymous_count:,} of {row_count:,} rows have no user ({table.columns}). "
                f"To include anonymous visitors, set data.session={column}, or data.user={column} to store "
                "their lists; to drop them, set the current column with data.user"
            )
    is_row_id = (table.has_spare_columns and table.users.height == table.events.height for table in tables)
    if all(is_row_id) and max(table.events.height for table in tables) > MIN_SAMPLE_SIZE:
        raise InputError(
            f"{tables[0].name}: the first column of this headerless table has no repeated value, "
            "so it is not a user column. "
            "Set the column positions, from 1, with data.user and data.item"
        )


def _collect_rejected_rows(tables: Sequence[ParsedTable], max_fraction: float) -> pl.DataFrame:
    """Return the unreadable rows (file, row, reason) of `tables`.

    Raises `InputError` if they exceed `max_fraction` of all rows, or both that fraction and half of one table.
    """
    affected_tables = [table for table in tables if table.rejected.height] or tables[:1]
    invalid = [(table, table.rejected.remove(reason=INCOMPLETE)) for table in affected_tables]
    worst, worst_rows = max(invalid, key=lambda pair: pair[1].height / max(pair[0].row_count, 1))
    invalid_count = sum(rows.height for _, rows in invalid)
    is_over_limit = invalid_count > max_fraction * sum(table.row_count for table in tables)
    if is_over_limit or worst_rows.height > max(max_fraction, 0.5) * worst.row_count:
        raise build_unreadable_error(worst.name, worst_rows, worst.row_count, worst.columns, max_fraction)
    return pl.concat(map(_label_rejected_rows, affected_tables))


def _label_rejected_rows(table: ParsedTable | EntityTable) -> pl.DataFrame:
    return table.rejected.select(pl.lit(table.name).alias("file"), pl.all())


def _take_events(tables: Sequence[ParsedTable]) -> pl.DataFrame:
    """Concatenate the events of `tables`, and clear them there so that only one copy stays in memory."""
    events = pl.concat([count_copies(table.events) for table in tables], how="diagonal")
    for table in tables:
        table.events = table.events.clear()
    value_columns = [
        name for name in (*VALUE_COLUMNS, COPY_COUNT) if name in events.columns and events[name].count()
    ]
    events = events.select("user", "item", *value_columns)
    if "event" in value_columns:
        events = encode_event_types(events)
    return events.cast({"time": TIME}) if "time" in value_columns else events


def _collect_table_notes(tables: Sequence[ParsedTable], rejected: pl.DataFrame) -> list[str]:
    """Return the first column-order guess, the first three truncated rows, and the distinct notes of `tables`."""
    guess_notes = [table.guess_note for table in tables if table.guess_note]
    truncated_rows = rejected.filter(reason=INCOMPLETE).head(3).rows()
    truncation_notes = [f"{file}, row {row}: {reason}" for file, row, reason in truncated_rows]
    distinct_notes = dict.fromkeys(note for table in tables for note in table.notes)
    return [*guess_notes[:1], *truncation_notes, *distinct_notes]


def _describe_columns(tables: Sequence[ParsedTable]) -> list[str]:
    """Return one line for each distinct column selection in `tables`, with the files that use it."""
    files_by_columns = defaultdict(list)
    for table in tables:
        files_by_columns[table.columns].append(Path(table.name).name)
    return [f"{_format_files(files)}: {columns}" for columns, files in files_by_columns.items()]


def _format_files(files: Sequence[str]) -> str:
    return files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1} more"
