"""Reading of the users table: the attributes of each user, such as country and age."""

import polars as pl

from recmodels.data.attributes import USERS_SCHEMA
from recmodels.data.settings import DataSettings
from recmodels.errors import InputError
from recmodels.sources.entities import (
    EntityTable,
    collect_entries,
    collect_rejected_rows,
    name_attributes,
    remove_totals_rows,
)
from recmodels.sources.reading.columns import NAME_PATTERNS, ColumnRole, format_columns, select_columns
from recmodels.sources.reading.table import PARSE_ERROR, ROW, Table
from recmodels.sources.reading.truncation import read_with_truncation_check
from recmodels.sources.source import FileOptions, Source

_ID_PATTERNS = (NAME_PATTERNS["user"][0], "id", *NAME_PATTERNS["user"][1:])


def build_users(user_ids: pl.Series, table: EntityTable | None) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows of the users `table` sorted by id, and notes for the user. `user_ids` are the log's."""
    if table is None:
        return USERS_SCHEMA.to_frame(), []
    users = remove_totals_rows(table.entries, user_ids)
    if users.is_empty():
        raise InputError(f"{table.name}: the users table is empty")
    match_count = int(user_ids.is_in(users["user_id"].implode()).sum())
    if not match_count:
        raise InputError(
            f"{table.name}: none of the user ids (such as '{users['user_id'][0]}') matches a user of the log "
            f"(such as '{user_ids[0]}'). Set the id column with data.users_user=COLUMN"
        )
    return users, table.describe_matches(match_count, len(user_ids), "users")


def read_users_table(source: Source, settings: DataSettings) -> EntityTable:
    """Read `source` into one entry per user."""
    role = ColumnRole("user", settings.users_user, "data.users_user=", required=True, patterns=_ID_PATTERNS)
    options = FileOptions(settings.users_encoding or settings.encoding, "data.users_encoding")
    with source.open_reader(options) as open_tables:
        tables = open_tables([role])
        if not tables:
            return EntityTable(source.name, USERS_SCHEMA.to_frame())
        # A sheet of events also has a user column, so prefer a sheet without an item column.
        table = min(tables, key=lambda table: bool(ColumnRole("item").find_candidates(table.columns)))
        role_indices = select_columns(table, [role], {"user": [0]} if table.sample else {})
        batches = read_with_truncation_check(table, range(len(table.columns)), role_indices.values())
        entries = collect_entries(table, batches, role_indices, "user")
    columns = format_columns(table, role_indices)
    rejected = collect_rejected_rows(table, entries, columns, settings.max_unreadable)
    entries = entries.filter(pl.col(PARSE_ERROR).is_null(), pl.col("user").is_not_null())
    names = name_attributes(table, role_indices.values(), USERS_SCHEMA.names())
    _check_no_conflicts(table, entries.filter(pl.col("user").is_duplicated()), names)
    users = entries.group_by(user_id="user").agg(pl.col(list(names)).first(ignore_nulls=True))
    return EntityTable(source.name, users.rename(names).sort("user_id"), columns, rejected)


def _check_no_conflicts(table: Table, entries: pl.DataFrame, names: dict[str, str]) -> None:
    """Raise `InputError` if one user has two values in a column of `entries`. `names` maps keys to headers."""
    for key, name in names.items():
        values = entries.select("user", ROW, key).drop_nulls().unique(["user", key], keep="first")
        conflicts = values.filter(pl.col("user").is_duplicated()).sort("user", ROW).head(2).rows()
        if conflicts:
            (user_id, first_row, first_value), (_, second_row, second_value) = conflicts
            raise InputError(
                f"{table.name}: the user '{user_id}' has two values of '{name}': '{first_value[:60]}' in row "
                f"{first_row} and '{second_value[:60]}' in row {second_row}. Keep one row for each user"
            )
