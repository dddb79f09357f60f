"""Allowances in the data checks for the ways in which anonymous sessions change between valid logs."""

from dataclasses import replace

import numpy as np
import polars as pl

from recmodels.data.log import Log
from recmodels.data.lookup import is_in_sorted
from recmodels.gate.live import TIME_MICROSECONDS, LiveRelease


def apply_logins(live: LiveRelease, events: Log) -> LiveRelease:
    """Return `live` with each session that `events` attributes to a user renamed to that user.

    Such a session is absent from `events`, where one user has gained all of its items and times.
    """
    sessions = live.log.ids.users.filter(live.log.is_session_user)
    absent_sessions = sessions.filter(~is_in_sorted(sessions, events.ids.users))
    if absent_sessions.is_empty() or not (live.log.has_time and events.has_time):
        return live
    session_events = live.log.select_users(absent_sessions).to_frame().rename({"user_id": "session"})
    gained_events = live.select_new_events(events.remove_sessions()).to_frame()
    logins = (
        session_events["session", "item_id", "time"]
        .unique()
        .with_columns(event_count=pl.len().over("session"))
        .join(gained_events["user_id", "item_id", "time"].unique(), ["item_id", "time"])
        .filter(pl.len().over("session", "user_id") == pl.col("event_count"))
        .group_by("session")
        .agg(pl.min("user_id"))
    )
    if logins.is_empty():
        return live
    is_renamed = live.log.ids.users.is_in(logins["session"].implode()).to_numpy()
    other_events = live.log.filter_events(np.repeat(~is_renamed, live.log.lengths))
    return replace(live, log=other_events.concat(Log.from_frame(session_events.join(logins, "session"))))


def remove_backfilled_sessions(new_events: Log, live: LiveRelease) -> Log:
    """Return `new_events` without the sessions' events in the time range of `live`, as `data.session` first adds."""
    if live.log.reference_time is None or not new_events.has_time or not new_events.is_session_user.any():
        return new_events
    is_anonymous = pl.Series(np.repeat(new_events.is_session_user, new_events.lengths))
    return new_events.filter_events(TIME_MICROSECONDS.gt(live.log.reference_time) | ~is_anonymous)
