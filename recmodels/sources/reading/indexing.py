"""Conversion of each parsed table's own indices to indices into the ids of the complete log."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from recmodels.data.histories import UNKNOWN, Array
from recmodels.data.log import Ids, find_indices
from recmodels.data.sessions import SESSION_PREFIX, is_session
from recmodels.errors import InputError
from recmodels.sources.reading.ids import MISSING_ID, find_placeholders, restore_ids
from recmodels.sources.reading.parsed_table import NO_ITEM, NO_USER, ParsedTable


def reindex_tables(tables: Sequence[ParsedTable]) -> Ids:
    """Return the sorted ids of all `tables`, and map each table's indices to them in place.

    An event without a user is attributed by its session. Events that still lack a user or an item are dropped.
    """
    users = _reindex_role(tables, "user")
    for user_id in users.filter(is_session(users)).head(1):
        name = next(table.name for table in tables if user_id in table.users["id"])
        raise InputError(
            f"{name}: the user id '{user_id}' starts with '{SESSION_PREFIX}', which is reserved for "
            "anonymous sessions; see data.session"
        )
    if any("session" in table.events.columns for table in tables):
        users = _attribute_sessions(tables, users)
    _drop_unknown(tables, "user", NO_USER)
    items = _reindex_role(tables, "item")
    _drop_unknown(tables, "item", NO_ITEM)
    return Ids(users, items)


def _reindex_role(tables: Sequence[ParsedTable], role: str) -> pl.Series:
    """Return the sorted ids of `role` in `tables`. A missing or placeholder id gets the index `UNKNOWN`."""
    ids_by_table = restore_ids([(table.name, getattr(table, role + "s")["id"]) for table in tables])
    concatenated = pl.concat(ids_by_table, rechunk=True).fill_null(MISSING_ID)
    ids = concatenated.filter(concatenated != MISSING_ID).unique().sort()
    offsets = np.cumsum([len(table_ids) for table_ids in ids_by_table])
    index_maps = np.split(find_indices(concatenated, ids), offsets[:-1])
    row_counts = np.zeros(len(ids) + 1, np.int64)  # `UNKNOWN` selects the last entry
    for table, index_map in zip(tables, index_maps, strict=True):
        np.add.at(row_counts, index_map[table.events[role].to_numpy()], 1)
    is_placeholder = find_placeholders(ids, pl.Series(row_counts[:-1]), is_user=role != "item")
    is_missing = np.append(is_placeholder.to_numpy(), True)
    for table, index_map in zip(tables, index_maps, strict=True):
        index_map[is_missing[index_map]] = UNKNOWN
        table.events = _map_indices(table.events, role, index_map)
        if role == "item":
            table.titles = _map_indices(table.titles, role, index_map)
    return ids


def _attribute_sessions(tables: Sequence[ParsedTable], users: pl.Series) -> pl.Series:
    """Set the `user` of the events that have only a `session`, and return the sorted ids of users and sessions.

    Such an event belongs to the user of its session if exactly one user occurs there, and otherwise to the session.
    """
    session_tables = [table for table in tables if "session" in table.events.columns]
    sessions = SESSION_PREFIX + _reindex_role(session_tables, "session")
    logins = pl.concat(table.events["session", "user"] for table in session_tables)
    logins = logins.filter(pl.min_horizontal("session", "user") != UNKNOWN).unique()
    logins = logins.filter(pl.col("session").is_unique())
    ids = pl.concat([users, sessions], rechunk=True).sort()
    user_map, session_map = (
        np.append(find_indices(keys, ids), np.int32(UNKNOWN)) for keys in (users, sessions)
    )
    session_map[logins["session"].to_numpy()] = user_map[logins["user"].to_numpy()]
    for table in tables:
        indices = user_map[table.events["user"].to_numpy()]
        if "session" in table.events.columns:
            indices = np.where(indices == UNKNOWN, session_map[table.events["session"].to_numpy()], indices)
        table.events = table.events.drop("session", strict=False).with_columns(user=indices)
    return ids


def _map_indices(frame: pl.DataFrame, column: str, index_map: Array) -> pl.DataFrame:
    """Apply `index_map` to `column`. It runs for every table, so it avoids the overhead of a Polars query."""
    indices = pl.Series(column, index_map[frame[column].to_numpy()])
    return frame.replace_column(frame.get_column_index(column), indices)


def _drop_unknown(tables: Sequence[ParsedTable], role: str, reason: str) -> None:
    for table in tables:
        if table.events[role].min() == UNKNOWN:
            table.drop_events(pl.col(role) == UNKNOWN, reason)
