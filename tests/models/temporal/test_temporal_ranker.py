from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
import pytest
import torch

from recmodels.data.histories import DAY
from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.data.split import SplitSettings, split_log
from recmodels.data.time_scales import TimeScales
from recmodels.models.popularity.trending import Trending, TrendingSettings
from recmodels.models.temporal.examples import EventTimeline, build_examples, rewind_events
from recmodels.models.temporal.model import TemporalRanker, TemporalRankerSettings
from recmodels.models.temporal.snapshot import MAX_DISTANCE, count_co_occurrences
from recmodels.ranking.model import FitContext
from recmodels.training.selection import validate_model
from tests.timed_log import generate_fading_items

CUTOFF_AGE = 5.0


@pytest.fixture(scope="module")
def events():
    frame = generate_fading_items(1, event_count=6000, user_count=200)
    is_purchase = np.random.default_rng(0).random(len(frame)) < 0.5
    return frame.with_columns(target=is_purchase, event=np.where(is_purchase, "buy", "view"))


def test_rewound_histories_equal_those_of_the_earlier_events(events):
    log = Log.from_frame(events)
    cutoff = log.reference_time - int(CUTOFF_AGE * DAY)
    actual = rewind_events(EventTimeline(log.list_events()).events, CUTOFF_AGE)
    expected = Log.from_frame(events.filter(pl.col("time").to_physical() <= cutoff)).to_histories(log.ids)
    assert actual.reference_time == cutoff
    assert expected.counts.max() > 1
    for name in ("indptr", "items", "counts", "times", "target_counts"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_features_at_a_cutoff_do_not_depend_on_later_events(events):
    log = Log.from_frame(events)
    scales = TimeScales.from_histories(log.to_histories(), 1)
    holdout = EventTimeline(log.list_events()).build_holdout(CUTOFF_AGE, 1, 200, has_new_users=False)

    def build_features(shuffled_age):
        """The features for fixed targets, after shuffling the items of the events younger than `shuffled_age`."""
        is_shuffled = pl.col("time").to_physical() > log.reference_time - int(shuffled_age * DAY)
        later = events.filter(is_shuffled).with_columns(pl.col("item_id").shuffle(0))
        timeline = EventTimeline(Log.from_frame(pl.concat([events.remove(is_shuffled), later])).list_events())
        past = rewind_events(timeline.recent_events, CUTOFF_AGE)
        queries = replace(
            holdout, histories=rewind_events(timeline.events.take(holdout.user_indices), CUTOFF_AGE)
        )
        return build_examples(past, queries, scales, seed=0).features

    expected = build_features(0)
    assert len(expected) > 30
    torch.testing.assert_close(build_features(CUTOFF_AGE), expected, atol=0, rtol=0)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(build_features(CUTOFF_AGE + 1), expected)


def test_targets_are_first_purchases_within_the_period(events):
    log = Log.from_frame(events)
    holdout = EventTimeline(log.list_events()).build_holdout(CUTOFF_AGE, 2, 1000, has_new_users=False)
    ages = (log.reference_time - pl.col("time").to_physical()) / DAY
    purchases = log.events.filter("target").group_by("user", "item").agg(pl.min("time"))
    expected = purchases.filter(ages.is_between(CUTOFF_AGE - 2, CUTOFF_AGE)).select("user", "item").rows()
    actual = zip(holdout.user_indices[holdout.targets.rows], holdout.targets.items, strict=True)
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("resolution", ["1s", "1d"])
def test_new_sessions_are_split_into_history_and_later_targets(events, resolution):
    events = events.with_columns(pl.col("time").dt.truncate(resolution))
    sessions = events.with_columns(user_id=pl.format("{} {}", "user_id", pl.col("time").dt.date()))
    timeline = EventTimeline(Log.from_frame(sessions.drop("target", "event")).list_events())
    holdout = timeline.build_holdout(CUTOFF_AGE, 3, 1000, has_new_users=True)
    assert len(holdout) > 50
    assert holdout.is_chronological
    assert holdout.histories.lengths.min() > 0
    assert holdout.histories.times.min() > holdout.histories.reference_time


def test_co_occurrences_equal_a_loop_over_pairs(events):
    histories = Log.from_frame(events.head(400).with_columns(pl.col("user_id").str.head(1))).to_histories()
    graph = np.zeros((histories.item_count,) * 2)
    for row in range(len(histories)):
        is_own = histories.rows == row
        entries = sorted(zip(histories.times[is_own] / DAY, histories.items[is_own], strict=True))
        for (index, (time, item)), (later_index, (later_time, later_item)) in combinations(
            enumerate(entries), 2
        ):
            if (distance := later_index - index) <= MAX_DISTANCE:
                weight = distance**-0.5 * (0.2 + 2 ** ((time - later_time) / 3))
                graph[item, later_item] += weight
                graph[later_item, item] += weight / 2
    scales = (graph.sum(1) + 5) ** -0.5
    actual = count_co_occurrences(histories, 3).toarray()
    np.testing.assert_allclose(actual, scales[:, None] * graph * scales, rtol=1e-4)


def test_ranker_beats_tuned_trending_on_a_fast_log():
    split = split_log(
        Log.from_frame(generate_fading_items(0.05)), SplitSettings(test=0), 0, horizon_days=0.025
    )
    selection, judged = HoldoutSet.from_logs(split.train, split.validation, split.train.ids).split_in_half()
    context = FitContext(
        split.train.to_histories(), {}, selection, None, split.train.list_events, horizon_days=0.025
    )
    ndcg = {}
    for model_class, settings in (
        (Trending, TrendingSettings()),
        (TemporalRanker, TemporalRankerSettings(users=2000)),
    ):
        model = model_class(settings, model_class.fit(settings, context).state)
        ndcg[model_class] = validate_model(model, judged)["ndcg"]
    assert ndcg[TemporalRanker] > 1.15 * ndcg[Trending]
