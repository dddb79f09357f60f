"""Splitting of a log into train, validation and test parts."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from recmodels.data.feedback import Kind, get_kinds, select_positives
from recmodels.data.histories import DAY, UNKNOWN, Array
from recmodels.data.k_core import select_k_core
from recmodels.data.log import Log
from recmodels.data.reference_time import get_reference_time
from recmodels.data.session_split import (
    assign_complete_sessions,
    has_mostly_new_visitors,
    mark_histories,
    move_histories,
)
from recmodels.data.time_scales import measure_turnover
from recmodels.errors import InputError
from recmodels.options import Options

TRAIN, VALIDATION, TEST = 0, 1, 2
MIN_RETURNING_USERS = 20
"""The minimum number of returning users for which a held-out part is usable for evaluation."""


class SplitSettings(Options):
    kind: Literal["time", "session", "per-user", "random", "last"] | None = None
    """The split method. The default is `time`, `session` if most visitors are new, or `random` without times."""
    test: float | None = Field(default=None, ge=0, lt=1)
    """The fraction held out for test: by default 0.2 (`per-user`) or 0.1 (`random`). 0 disables any test."""
    validation: float = Field(default=0.12, gt=0, lt=1)
    """The fraction of the non-test events that is held out for validation (`per-user`, `random`)."""
    window_days: float | None = Field(default=None, gt=0, le=36_500)
    """The length of each held-out window (`time`). By default it follows `horizon` and `window_users`."""
    window_users: int = Field(default=3000, ge=1)
    """A window grows past `horizon` until it has this many returning users, or reaches the items' turnover (`time`)."""


@dataclass(frozen=True)
class Split:
    """The positive events of each part. `validation` and `test` are empty if the log is too small to split."""

    train: Log
    validation: Log
    test: Log
    facts: dict[str, Any]
    """`kind`, `events`, `evaluable` and, where applicable, `fallback_from`, `cuts` and `window_days`."""


def split_log(
    log: Log,
    settings: SplitSettings,
    seed: int,
    test: Log | None = None,
    k_core: int = 1,
    keep_seen: bool = False,
    horizon_days: float = 1,
    has_sessions: bool = False,
) -> Split:
    """Split the classified `log`. If `test` is given, only the validation part is held out from `log`.

    A time split without returning users in validation falls back to a per-user split, then to a random split.
    """
    kind = settings.kind or ("time" if log.has_time else "random")
    if not settings.kind and has_sessions and log.has_time and has_mostly_new_visitors(log):
        kind = "session"
    if kind in ("time", "session", "last") and not log.has_time:
        raise InputError(
            f"split.kind = {kind} requires a time column; set data.time=COLUMN, or split.kind=random"
        )
    if test is not None:
        log, test = _remove_events(log, test), replace(test, negative_ratings=log.negative_ratings)

    def build_split(kind: str, min_user_count: int) -> Split:
        parts, facts = _assign_parts(log, kind, settings, seed, horizon_days, has_test=test is not None)
        train = select_k_core(select_positives(log.filter_events(parts == TRAIN)), k_core)
        validation = select_positives(log.filter_events(parts == VALIDATION))
        test_part = select_positives(log.filter_events(parts == TEST) if test is None else test)
        facts["events"] = {"train": len(train), "validation": len(validation), "test": len(test_part)}
        if kind == "session":
            validation = mark_histories(validation, [train])
            test_part = mark_histories(test_part, [train, validation])
        user_count = _count_returning_users(*move_histories(train, validation), keep_seen)
        facts["evaluable"] = user_count >= min_user_count
        return Split(train, validation, test_part, facts)

    requested = build_split(kind, 1)
    if kind not in ("time", "session") or requested.facts["evaluable"]:
        return requested
    for fallback_kind in ("per-user", "random") if _has_ordered_histories(log) else ("random",):
        fallback = build_split(fallback_kind, MIN_RETURNING_USERS)
        if fallback.facts["evaluable"]:
            return replace(fallback, facts=fallback.facts | {"fallback_from": kind})
    return requested


def _assign_parts(
    log: Log, kind: str, settings: SplitSettings, seed: int, horizon_days: float, has_test: bool
) -> tuple[Array, dict[str, Any]]:
    """Return `TRAIN`, `VALIDATION` or `TEST` for each event of `log`, and facts for the report."""
    default_fraction = 0.2 if kind == "per-user" else 0.1
    test_fraction = 0.0 if has_test else default_fraction if settings.test is None else settings.test
    facts: dict[str, Any] = {"kind": kind}
    if kind in ("time", "session"):
        cutoffs, window_facts = _find_cutoffs(
            log, settings, horizon_days, 2 if test_fraction else 1, counts_new_users=kind == "session"
        )
        facts |= window_facts
        parts = np.zeros(len(log), np.int8)
        for cutoff in cutoffs:
            parts += (log.events["time"].to_physical() > cutoff).to_numpy()
        if "basket" in log.events.columns:
            # A basket that spans a cutoff belongs to the later part, so no part contains a later event.
            basket_parts = np.zeros(len(log), np.int8)
            np.maximum.at(basket_parts, log.basket_indices, parts)
            parts = basket_parts[log.basket_indices]
        if kind == "session":
            parts = assign_complete_sessions(log, parts)
        facts["cuts"] = [datetime.fromtimestamp(cutoff / 1e6, UTC).isoformat() for cutoff in cutoffs]
    elif kind == "last":
        parts = _assign_last_baskets(log, part_count=2 if test_fraction else 1)
    elif kind == "per-user":
        parts = _assign_parts_per_user(log, settings.validation, test_fraction)
    else:
        parts = _assign_parts_randomly(log, settings.validation, test_fraction, seed)
    if not (parts == TRAIN).any():
        parts[:] = TRAIN
    return parts, facts


def _remove_events(log: Log, test: Log) -> Log:
    """Return `log` without the events that equal a `test` event in user, item and time.

    If either log has no times, `log` is unchanged, since a duplicate is indistinguishable from a repeat
    purchase.
    """
    if not (log.has_time and test.has_time):
        return log
    is_duplicate = test.contains_events(log.reindex_events(test.ids), ["user", "item", "time"])
    if is_duplicate.all():
        raise InputError(
            f"test: the test set contains all {len(log):,} events of the log, so the train part is empty"
        )
    return log.filter_events(~is_duplicate)


def _count_returning_users(train: Log, validation: Log, keep_seen: bool) -> int:
    """Count the users of `train` who have a target item in `validation`."""
    targets = validation.select_targets().reindex_events(train.ids).lazy().remove(user=UNKNOWN)
    if not keep_seen:
        targets = targets.join(train.select_targets().events.lazy(), on=["user", "item"], how="anti")
    return targets.select(pl.col("user").n_unique()).collect().item()


def _has_ordered_histories(log: Log) -> bool:
    """Return whether most users with multiple events have more than one distinct time."""
    users = log.events.group_by("user").agg(pl.len(), ordered=pl.first("time") != pl.last("time"))
    return 2 * users["ordered"].sum() > (users["len"] > 1).sum()


def _assign_parts_per_user(log: Log, validation_fraction: float, test_fraction: float) -> Array:
    """Assign each event to a part by its index in the user's history. Each user keeps at least one train event.

    The events of a basket share their mean index. Equal dates without a time of day do not imply a basket.
    """
    events = log.events.select("user", index=pl.int_range(pl.len()).over("user"))
    length, history_index = pl.len().over("user"), pl.col("index")
    if "basket" in log.events.columns or _has_times_of_day(log):
        events = events.with_columns(basket=log.basket_indices)
        is_first_basket = pl.col("basket") == pl.min("basket").over("user")
        history_index = pl.when(is_first_basket).then(0).otherwise(history_index.mean().over("basket"))
    before_test = (length * (1 - test_fraction) + 1e-9).floor().clip(lower_bound=1)
    before_validation = (before_test * (1 - validation_fraction) + 1e-9).floor().clip(lower_bound=1)
    part = (history_index >= before_validation).cast(pl.Int8) + (history_index >= before_test).cast(pl.Int8)
    return events.select(part).to_series().to_numpy(writable=True)


def _has_times_of_day(log: Log) -> bool:
    """Return whether the times are finer than dates, which are at least 23 hours apart in any time zone."""
    if not log.has_time:
        return False
    return bool((log.events["time"].to_physical().unique().sort().diff() < DAY * 23 // 24).any())


def _assign_last_baskets(log: Log, part_count: int) -> Array:
    """Hold out each user's last `part_count` baskets with a target, one per part, except a user's first basket.

    Any other event is in the part of the latest such basket that does not start after it.
    """
    is_positive = (get_kinds(log.events, log.negative_ratings) == Kind.POSITIVE.value).to_numpy()
    users, baskets = log.events["user"].to_numpy(), log.basket_indices
    first_baskets = np.full(len(log.ids.users), len(log), np.int32)
    np.minimum.at(first_baskets, users[is_positive], baskets[is_positive])
    is_candidate = is_positive & log.is_target & (baskets > first_baskets[users])
    parts = np.zeros(len(log), np.int8)
    for part in range(part_count, TRAIN, -1):
        last_baskets = np.full(len(log.ids.users), UNKNOWN, np.int32)
        np.maximum.at(last_baskets, users[is_candidate], baskets[is_candidate])
        is_held_out = (last_baskets[users] != UNKNOWN) & (baskets >= last_baskets[users])
        parts[is_held_out & (parts == TRAIN)] = part
        is_candidate &= ~is_held_out
    return parts


def _assign_parts_randomly(log: Log, validation_fraction: float, test_fraction: float, seed: int) -> Array:
    """Assign each event to a part by a hash of its (user, item) pair, which is stable as the log grows.

    An event with a `basket` is assigned by a hash of that instead.
    """
    hashes = log.hash_pairs(seed + 1)
    if "basket" in log.events.columns:
        baskets = log.events["basket"]
        basket_hashes = (log.ids.users.hash().gather(log.events["user"]) ^ baskets).hash(seed + 1)
        hashes = np.where(baskets.is_null().to_numpy(), hashes, basket_hashes.to_numpy())
    uniform_hashes = hashes / 2.0**64
    return (uniform_hashes < test_fraction + (1 - test_fraction) * validation_fraction).astype(np.int8) + (
        uniform_hashes < test_fraction
    )


def _find_cutoffs(
    log: Log, settings: SplitSettings, horizon_days: float, window_count: int, counts_new_users: bool
) -> tuple[list[int], dict[str, float]]:
    """Return the time before each held-out window, in microseconds. An event at a cutoff is in the earlier part.

    The windows last `horizon_days`, but hold at most 10% of the events each. They grow further to reach
    `settings.window_users`, until the items have turned over. There are none if no length gives `MIN_RETURNING_USERS`.
    """
    all_times = log.events["time"].to_physical()
    first_times = all_times.gather(np.cumsum(log.lengths) - log.lengths).to_numpy()
    is_regular = np.repeat(log.is_regular_user, log.lengths)
    times = all_times.to_numpy()[is_regular]
    event_count = len(times)
    median_time = np.quantile(times, 0.5, method="higher")
    reference_time = get_reference_time(times)
    ages = (reference_time - times).clip(min=0) / DAY
    turnover_days = measure_turnover(ages, log.events["item"].to_numpy()[is_regular])
    facts = {"horizon_days": horizon_days, "turnover_days": turnover_days}
    is_recent = times >= median_time
    user_indices = np.arange(len(first_times), dtype=np.int32)
    users = np.repeat(user_indices, log.lengths * log.is_regular_user)[is_recent]
    times, is_target = times[is_recent], log.is_target[is_regular][is_recent]

    def compute_cutoffs(window_days: float) -> list[int]:
        return [reference_time - int(window_days * DAY) * window for window in range(window_count, 0, -1)]

    if settings.window_days:
        return compute_cutoffs(settings.window_days), facts | {"window_days": settings.window_days}
    selected_cutoffs: list[int] = []
    for window_days in _list_window_lengths(horizon_days, _has_times_of_day(log)):
        cutoffs = compute_cutoffs(window_days)
        held_out = np.flatnonzero(times > cutoffs[0])
        is_too_large = len(held_out) > 0.1 * window_count * event_count
        is_too_long = window_days > max(horizon_days, turnover_days)
        if cutoffs[0] < median_time or (selected_cutoffs and (is_too_large or is_too_long)):
            break
        held_out = held_out[is_target[held_out]]
        held_out_users, held_out_times = users[held_out], times[held_out]
        user_counts = []
        for start, stop in pairwise([*cutoffs, reference_time]):
            is_in_window = (held_out_times > start) & (held_out_times <= stop)
            is_returning = first_times[held_out_users] <= start
            if counts_new_users:  # their own first events are their history
                is_returning |= log.lengths[held_out_users] > 1
            user_counts.append(np.count_nonzero(np.bincount(held_out_users[is_in_window & is_returning])))
        if min(user_counts) >= MIN_RETURNING_USERS:
            selected_cutoffs, facts["window_days"] = cutoffs, window_days
        if min(user_counts) >= settings.window_users and window_days >= horizon_days:
            break
    return selected_cutoffs, facts


def _list_window_lengths(horizon_days: float, has_times_of_day: bool) -> list[float]:
    """Return ascending lengths in days: `horizon_days`, and a geometric series of whole minutes, hours and days."""
    steps = np.unique(np.round(1.2 ** np.arange(60)))
    if not has_times_of_day:
        return np.union1d(steps, np.ceil(horizon_days)).tolist()
    return np.unique([*steps[steps < 60] / 1440, *steps[steps < 24] / 24, *steps, horizon_days]).tolist()
