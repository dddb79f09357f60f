"""Dropping erased users from ingested data, before it is stored in the lake."""

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recmodels.data.log import Log
from recmodels.data.sessions import SESSION_PREFIX
from recmodels.lake.artifacts import Artifact, Recipe
from recmodels.lake.erased import ErasedUsers
from recmodels.lake.files import read_json
from recmodels.pipeline.run import Run
from recmodels.sources.reading.ids import MISSING_ID
from recmodels.sources.reading.parsed_table import ParsedTable

DROP_REASON = "an erased user"
SESSIONS_FILE = "erased-sessions.json"
"""In a parsed table's directory, the salted hashes of the sessions in which an erased user logged in."""


def get_or_build_without_erased_users(
    run: Run, recipe: Recipe, build_artifact: Callable[[Path], dict[str, Any]]
) -> Artifact:
    """Call `run.get_or_build_artifact`, and filter the parsed tables and the users table that the build writes."""
    erased = ErasedUsers.read(run.dataset)
    if not erased:
        return run.get_or_build_artifact(recipe, build_artifact)

    def build_and_filter(output_directory: Path) -> dict[str, Any]:
        facts = build_artifact(output_directory)
        for directory in sorted(output_directory.rglob("table-*/")):
            _filter_table(directory, erased)
        if session_hashes := _read_session_hashes(recipe):
            facts |= _filter_log(output_directory / "log", replace(erased, hashes=session_hashes))
        for path in output_directory.glob("users/users.parquet"):
            users = pl.read_parquet(path.read_bytes())
            users.filter(~erased.match_ids(users["user_id"])).write_parquet(path)
        for path in output_directory.glob("rejected/rejected.parquet"):
            _redact_reasons(pl.read_parquet(path.read_bytes()), erased).write_parquet(path)
        return erased.redact_messages(facts)

    return run.get_or_build_artifact(add_erased_digest(run, recipe), build_and_filter)


def add_erased_digest(run: Run, recipe: Recipe) -> Recipe:
    """Return `recipe` with a cache key that depends on the dataset's erased users."""
    erased = ErasedUsers.read(run.dataset)
    return replace(recipe, settings=[recipe.settings, erased.digest]) if erased else recipe


def _filter_table(directory: Path, erased: ErasedUsers) -> None:
    """Rewrite a parsed table without the erased users, and without the anonymous events of their sessions."""
    table, sessions = ParsedTable.load(directory), replace(erased, hashes=frozenset())
    is_dropped = erased.match_ids(table.users["id"]).gather(table.events["user"])
    if "session" in table.events.columns:
        session_ids = (SESSION_PREFIX + table.sessions["id"]).gather(table.events["session"])
        sessions = sessions.add_ids(session_ids.filter(is_dropped).unique())
        is_anonymous = (table.users["id"] == MISSING_ID).gather(table.events["user"])
        is_erased_session = replace(erased, hashes=erased.hashes | sessions.hashes).match_ids(session_ids)
        is_dropped |= is_anonymous & is_erased_session
    table.drop_events(is_dropped, DROP_REASON)
    table.events, table.users = _remove_unused_ids(table.events, "user", table.users)
    if "session" in table.events.columns:
        table.events, table.sessions = _remove_unused_ids(table.events, "session", table.sessions)
    table.rejected = _redact_reasons(table.rejected, erased)
    table.notes, table.guess_note = erased.redact_messages([table.notes, table.guess_note])
    shutil.rmtree(directory)
    table.save(directory)
    if sessions:
        (directory / SESSIONS_FILE).write_text(json.dumps(sorted(sessions.hashes)))


def _remove_unused_ids(
    events: pl.DataFrame, role: str, ids: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    is_used = np.bincount(events[role].to_numpy(), minlength=len(ids)) > 0
    new_indices = pl.Series(role, np.cumsum(is_used, dtype=np.int32) - 1)
    return events.with_columns(new_indices.gather(events[role])), ids.filter(pl.Series(is_used))


def _read_session_hashes(recipe: Recipe) -> frozenset[str]:
    parents = recipe.parents.values()
    paths = [
        parent.directory / name for parent in parents for name in parent.checksums if SESSIONS_FILE in name
    ]
    return frozenset(value for path in paths for value in read_json(path))


def _filter_log(directory: Path, sessions: ErasedUsers) -> dict[str, int]:
    """Drop `sessions` from a merged log, which has their anonymous events from other files. Returns new facts."""
    if not directory.is_dir():
        return {}
    log = Log.load(directory)
    log = log.filter_events(~sessions.match_ids(log.ids.users).gather(log.events["user"]))
    shutil.rmtree(directory)
    log.save(directory)
    return {"events": len(log), "users": len(log.ids.users)}


def _redact_reasons(rejected: pl.DataFrame, erased: ErasedUsers) -> pl.DataFrame:
    """A reason quotes the unreadable cell, which is a user id if the row's columns are shifted."""
    reasons = rejected["reason"].unique()
    if reasons.is_empty():
        return rejected
    return rejected.with_columns(pl.col("reason").replace(reasons, erased.redact_messages(reasons.to_list())))
