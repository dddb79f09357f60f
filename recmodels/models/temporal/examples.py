"""Training examples from past cut-off times: features from the events up to each, and targets from those after it."""

from dataclasses import replace

import numpy as np
import torch

from recmodels.data.histories import DAY, Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.data.time_scales import TimeScales
from recmodels.models.temporal.features import SnapshotFeatures
from recmodels.models.temporal.snapshot import MAX_ENTRIES, build_snapshot, find_max_age
from recmodels.ranking.examples import Examples
from recmodels.ranking.filters import ItemFilter
from recmodels.ranking.retrieval import get_block_size, split_rows

CANDIDATE_COUNT, POSITIVE_COUNT, HEAD_COUNT, TAIL_COUNT = 300, 4, 6, 30
MAX_PERIODS = 24
"""The cut-offs span at most this many target periods or turnovers."""


class EventTimeline:
    """The events of a log, from which it rebuilds the histories at any earlier time."""

    def __init__(self, events: Histories) -> None:
        """`events` is the result of `Log.list_events`."""
        if events.target_counts is not None:
            totals = np.append(0, events.target_counts.cumsum())
            running_counts = totals[1:] - totals[np.arange(1, len(totals)) - events.counts]
            is_first_target = (events.target_counts > 0) & (running_counts == 1)
            events = replace(events, target_counts=running_counts)
        else:
            is_first_target = events.counts == 1
        self.events = replace(events, repeat_events=None, exclusions=None)
        self.first_targets = self.events.filter_entries(is_first_target)
        self.first_ages = events.first_ages
        self.max_cutoff_age = find_max_age(events, MAX_ENTRIES)
        self.recent_events = self.events.filter_entries(events.ages <= find_max_age(events, 3 * MAX_ENTRIES))

    def list_cutoff_ages(self, scales: TimeScales, count: int) -> list[float]:
        """Up to `count` evenly spaced ages in days. Unless the log is too short, a whole target period follows each."""
        periods = scales.target_days + MAX_PERIODS * max(scales.target_days, scales.turnover_days)
        oldest = min(float(np.quantile(self.events.ages, 0.75)), self.max_cutoff_age, periods)
        return np.unique(np.linspace(min(scales.target_days, oldest / 2), oldest, count)).tolist()

    def build_holdout(
        self, age: float, period_days: float, user_count: int, has_new_users: bool
    ) -> HoldoutSet:
        """The histories at the cut-off `age` of up to `user_count` users, and their first targets after it.

        With `has_new_users`, the users are those who start after the cut-off, and half their events are history.
        """
        ages = self.first_targets.ages
        future = self.first_targets.filter_entries((ages < age) & (ages >= age - period_days))
        is_known = self.first_ages >= age
        is_eligible = ~is_known & (future.lengths > 1) if has_new_users else is_known & (future.lengths > 0)
        rows = np.random.default_rng(len(future.items)).permutation(np.flatnonzero(is_eligible))[:user_count]
        histories, targets = rewind_events(self.events.take(rows), age), future.take(rows)
        if has_new_users:
            # The events of one order share a time, so a seeded draw breaks ties.
            draws = np.random.default_rng(0).random(len(targets.items))
            positions = (
                np.lexsort((draws, -targets.ages, targets.rows)).argsort() - targets.indptr[targets.rows]
            )
            is_history = positions < targets.lengths[targets.rows] // 2
            histories = replace(targets.filter_entries(is_history), reference_time=histories.reference_time)
            targets = targets.filter_entries(~is_history)
        return HoldoutSet(histories, targets, targets.lengths, rows)


def rewind_events(events: Histories, age: float) -> Histories:
    """The histories `age` days before the reference time, with each pair's latest event by then as its entry."""
    is_past = events.ages >= age
    is_superseded = np.zeros(len(is_past), bool)
    is_superseded[:-1] = is_past[1:] & (np.diff(events.items) == 0) & (np.diff(events.rows) == 0)
    reference_time = events.reference_time and events.reference_time - round(age * DAY)
    return replace(events.filter_entries(is_past & ~is_superseded), reference_time=reference_time)


@torch.no_grad()
def build_examples(past: Histories, holdout: HoldoutSet, scales: TimeScales, seed: int) -> Examples | None:
    """A sample of the candidates of `holdout`, with features from the snapshot of `past`; None without targets."""
    snapshot = build_snapshot(past, scales, seed)
    builder = SnapshotFeatures({name: torch.from_numpy(array) for name, array in snapshot.items()})
    # The log's later items have indices, but a list at the cut-off could not have held them.
    item_filter = ItemFilter(forbidden=torch.from_numpy(past.item_degrees == 0))
    blocks = split_rows(np.arange(len(holdout)), get_block_size(past.item_count))
    candidates = torch.cat(
        [
            builder.build_first_stage(block).retrieve(block, CANDIDATE_COUNT, item_filter).items
            for block in map(holdout.histories.take, blocks)
        ]
    )
    rows = torch.arange(len(holdout))[:, None].expand_as(candidates)
    examples = Examples.from_holdout(holdout, candidates, {"row": rows})
    if not len(examples.targets):
        return None
    examples = examples.limit_positives(POSITIVE_COUNT, seed).subsample(
        seed, HEAD_COUNT, TAIL_COUNT, POSITIVE_COUNT
    )
    histories = holdout.histories.take(examples.features["row"][:, 0].numpy())
    return replace(examples, features=builder.build_features(histories, examples.items))
