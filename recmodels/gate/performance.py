"""Metrics of a release's lists on the events that arrived after its publication."""

from dataclasses import asdict
from typing import Any

from recmodels.data.feedback import select_positives
from recmodels.data.log import Log
from recmodels.evaluation.results import Result
from recmodels.evaluation.significance import estimate_mean
from recmodels.gate.live import TIME_MICROSECONDS, LiveRelease


def get_expected_recall(winner: Result, split_kind: str) -> float | None:
    """Return the held-out recall of `winner`, or None unless `split_kind` is "time".

    Other splits do not estimate recall on future events.
    """
    quality = winner.test or winner.judged
    return quality.estimate_metric("recall").mean if quality and split_kind == "time" else None


def measure_live_performance(live: LiveRelease, log: Log) -> dict[str, Any]:
    """Evaluate the lists of `live` on the new positives in `log`.

    The result has `k`, the counts `events` and `users`, and `expected_recall`. If `users` is positive, it also
    has `recall`, `ndcg` and `hit_rate`, each with `mean`, `low` and `high`.
    """
    events = select_positives(log)
    if events.has_time and live.log.has_time:  # Backfilled events do not test a prediction.
        events = events.filter_events(live.log.reference_time <= TIME_MICROSECONDS)
    events = live.select_new_events(events)
    user_metrics = live.compute_list_metrics(events)
    performance: dict[str, Any] = {
        "k": live.k,
        "events": len(events),
        "users": len(user_metrics.get("hits", ())),
        "expected_recall": live.recall,
    }
    if user_metrics:
        for name in ("recall", "ndcg", "hit_rate"):
            performance[name] = asdict(estimate_mean(user_metrics[name]))
    return performance


def format_live_performance(performance: dict[str, Any]) -> str:
    """Format the result of `measure_live_performance` as one line."""
    if not performance["events"]:
        return "no events have arrived since publication"
    prefix = f"{performance['events']:,} events since publication"
    if not performance["users"]:
        return f"{prefix}, none of which is a target of a known user"
    recall, expected_recall = performance["recall"], performance["expected_recall"]
    interval = f"{recall['low']:.4f} to {recall['high']:.4f}"
    if expected_recall is not None:
        interval += f"; expected {expected_recall:.4f}"
    return (
        f"{prefix}; for {performance['users']:,} returning users, "
        f"recall@{performance['k']} {recall['mean']:.4f} ({interval}), "
        f"NDCG {performance['ndcg']['mean']:.4f}, hit rate {performance['hit_rate']['mean']:.1%}"
    )
