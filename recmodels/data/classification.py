"""Ingestion rules that depend on the complete log: rating scale inference and quarantine of misdated events."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from recmodels.data.feedback import LOWEST_RATING, Kind, get_kinds, infer_negative_ratings
from recmodels.data.histories import DAY
from recmodels.data.log import Log
from recmodels.data.reference_time import find_quarantine_start
from recmodels.data.revenue import clear_cancelled_revenue
from recmodels.data.settings import DataSettings


def classify_log(log: Log, settings: DataSettings) -> tuple[Log, list[str]]:
    """Return `log` with `negative_ratings` set, and notes that count its negative events and returns."""
    log, notes = replace(log, events=clear_cancelled_revenue(log.events)), []
    if settings.negative_feedback and "rating" in log.events.columns:
        if settings.min_rating is None:
            log = replace(log, negative_ratings=infer_negative_ratings(log.events["rating"]))
        else:
            log = replace(log, negative_ratings=(LOWEST_RATING, settings.min_rating))
        if log.negative_ratings:
            notes.append(
                f"Ratings under {log.negative_ratings[1]:g} are negative feedback; see data.min_rating"
            )
        else:
            notes.append("The ratings have no bounded scale, so all are positives; see data.min_rating")
    kinds = get_kinds(log.events, log.negative_ratings)
    if negative_count := (kinds == Kind.NEGATIVE.value).sum():
        notes.append(f"Negative feedback, never listed for its user: {negative_count:,} events")
    if reversal_count := (kinds >= Kind.RETURN.value).sum():
        notes.append(f"Returns and cancellations, which cancel their purchases: {reversal_count:,} events")
    if session_count := np.count_nonzero(log.is_session_user):
        event_count = log.lengths[log.is_session_user].sum()
        notes.append(f"Anonymous sessions, counted as users: {session_count:,}, with {event_count:,} events")
    if settings.target_events:
        target_count = np.count_nonzero(log.is_target & (kinds == Kind.POSITIVE.value).to_numpy())
        notes.append(
            f"Targets ({', '.join(settings.target_events)}): {target_count:,} of {len(log):,} events"
        )
    return log, notes


def quarantine_events(log: Log, settings: DataSettings) -> tuple[Log, pl.DataFrame, dict[str, Any]]:
    """Return `log` without its misdated events, a frame of those events, and facts for the artifact.

    The facts hold `notes` and, if any event is quarantined, `expires` (Unix seconds). The rule depends on the
    system clock, so a cached result is valid only until `expires`.
    """
    clock_time, start = time.time_ns() // 1000, None
    if log.has_time and len(log):
        times = log.events["time"].to_physical()
        start = find_quarantine_start(times.to_numpy(), clock_time, settings.max_gap_days)
    if start is None:
        return log, pl.DataFrame(), {"notes": []}
    quarantined = log.filter_events(times >= start).to_frame()
    note = (
        f"Quarantined {quarantined.height:,} events from {np.datetime64(start // DAY, 'D')} on, which are in "
        "the future or long after all other events; to keep them, increase data.max_gap_days"
    )
    return (
        log.filter_events(times < start),
        quarantined,
        {"notes": [note], "expires": (clock_time // DAY + 1) * 86_400},
    )
