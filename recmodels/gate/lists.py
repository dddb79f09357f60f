"""Checks of the new lists: users with a list, finite scores and item coverage."""

import polars as pl

from recmodels.data.log import Log
from recmodels.evaluation.results import Result
from recmodels.gate.live import LiveRelease
from recmodels.gate.settings import GateSettings
from recmodels.gate.verdict import Check, build_check


def check_filled_lists(
    lists: pl.DataFrame, log: Log, live: LiveRelease | None, settings: GateSettings, active_days: float | None
) -> Check:
    """Block if `lists` is empty, or if the share of users with a list decreased by more than `max_drop`."""
    name = "Filled lists"
    user_count = len(log.list_active_users(active_days))
    filled_count = lists["user_id"].n_unique()
    if not filled_count:
        detail = f"the lists of all {user_count:,} users are empty: every item is seen, denied or unavailable"
        return build_check(name, "blocked", detail)
    detail = f"{filled_count:,} of {user_count:,} users have a list"
    if live:
        live_share = live.comparable_lists["user_id"].n_unique() / len(
            live.log.list_active_users(active_days)
        )
        if filled_count / user_count < (1 - settings.max_drop) * live_share:
            return build_check(
                name, "blocked", f"{detail}, compared with {live_share:.0%} in the live release"
            )
    return build_check(name, "passed" if filled_count == user_count else "reported", detail)


def check_finite_scores(lists: pl.DataFrame, name: str = "Finite scores") -> Check:
    """Block if any score in `lists` is NaN, infinite or null."""
    if invalid_count := len(lists) - lists["score"].is_finite().sum():
        return build_check(name, "blocked", f"{invalid_count:,} of {len(lists):,} scores are not finite")
    return build_check(name, "passed", f"all {len(lists):,} scores are finite")


def check_coverage(
    lists: pl.DataFrame, winner: Result | None, live: LiveRelease | None, settings: GateSettings
) -> Check:
    """Block if `lists` has fewer than `collapse` times the distinct items of the live lists.

    The decrease is only reported if `winner` had similar coverage and sufficient recall in evaluation.
    """
    name = "Coverage"
    total_item_count = _count_items(lists)
    if live is None or lists.is_empty():
        return build_check(
            name, "skipped", f"coverage is {total_item_count:,} items; no comparison is possible"
        )
    max_rank = lists.select(pl.max("rank")).item()
    item_count = total_item_count if max_rank <= live.k else _count_items(lists, live.k)
    live_item_count = _count_items(live.comparable_lists, min(live.k, max_rank))
    detail = f"coverage is {item_count:,} items, compared with {live_item_count:,} in the live release"
    # Under `active_days`, a day with few users has few lists, which hold fewer items.
    list_ratio = min(1, _count_lists(lists) / max(_count_lists(live.comparable_lists), 1))
    if item_count >= settings.collapse * live_item_count * list_ratio:
        return build_check(name, "passed", detail)
    if winner and (quality := winner.test or winner.judged):
        evaluated_item_count = quality.bias["items_listed"]
        is_consistent = total_item_count >= settings.collapse * evaluated_item_count
        recall_upper_bound = quality.estimate_metric("recall", settings.confidence).high
        if is_consistent and recall_upper_bound >= (live.recall or 0) / 2:
            return build_check(
                name, "reported", f"{detail}, consistent with {evaluated_item_count:,} in evaluation"
            )
    return build_check(name, "blocked", detail)


def _count_lists(lists: pl.DataFrame) -> int:
    return int((lists["rank"] == 1).sum())


def _count_items(lists: pl.DataFrame, max_rank: int | None = None) -> int:
    """Count the distinct items in `lists` up to `max_rank`. Their 64-bit hashes count faster than the strings."""
    hashes = lists["item_id"].hash()
    return (hashes if max_rank is None else hashes.filter(lists["rank"] <= max_rank)).n_unique()
