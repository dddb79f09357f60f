from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import IS_HISTORY, Log
from recmodels.data.sessions import SESSION_PREFIX, is_session
from recmodels.data.split import SplitSettings, split_log
from recmodels.evaluation.evaluator import _select_permitted_events, build_test_holdout
from tests.session_log import generate_sessions


def build_log(events):
    return Log.from_frame(events.with_columns(pl.col("user_id").fill_null(SESSION_PREFIX + pl.col("sid"))))


def split_sessions(log, **settings):
    return split_log(log, SplitSettings(**settings), seed=0, has_sessions=True)


def list_rows(histories, log):
    return [set(log.ids.items.gather(items)) for items in np.split(histories.items, histories.indptr[1:-1])]


def test_each_session_is_in_one_part_and_no_target_precedes_an_earlier_part():
    split = split_sessions(build_log(generate_sessions()))
    assert split.facts["kind"] == "session"
    assert split.facts["evaluable"]
    users = pl.concat(part.ids.users for part in (split.train, split.validation, split.test))
    assert users.is_unique().all()
    for earlier, later in ((split.train, split.validation), (split.validation, split.test)):
        end_time = earlier.events["time"].max()
        assert later.events["time"].min() < end_time  # a session spans the cutoff
        assert later.events.remove(pl.col(IS_HISTORY))["time"].min() > end_time


def test_holdout_has_the_first_half_of_a_session_as_history_and_the_rest_as_targets():
    # Sessions start every 4 hours, so none spans a cutoff.
    events = generate_sessions(days=60, daily_count=6)
    events = events.with_columns(
        time=pl.min("time").over("sid") + pl.duration(seconds=pl.int_range(pl.len()).over("sid"))
    )
    split = split_sessions(build_log(events), window_days=8.05)
    holdouts = {
        "validation": HoldoutSet.from_logs(split.train, split.validation, split.train.ids),
        "test": build_test_holdout(split.train, split.validation, split.test, keep_seen=False),
    }
    for name, holdout in holdouts.items():
        part = getattr(split, name)
        sessions = [
            events.filter(sid=user.removeprefix(SESSION_PREFIX))["item_id"] for user in part.ids.users
        ]
        sessions = [items.to_list() for items in sessions if len(items) > 1]
        assert len(holdout) == len(sessions) > 20
        middles = [(len(items) + 1) // 2 for items in sessions]
        expected = [
            (set(items[:middle]), set(items[middle:]))
            for items, middle in zip(sessions, middles, strict=True)
        ]
        actual = zip(
            list_rows(holdout.histories, split.train), list_rows(holdout.targets, split.train), strict=True
        )
        assert list(actual) == expected
        assert (holdout.histories.users == -1).all()
        assert holdout.histories.times.max() == holdout.histories.reference_time


def test_sessions_whose_events_have_one_time_are_still_evaluated():
    events = generate_sessions().with_columns(pl.min("time").over("sid"))
    assert split_sessions(build_log(events)).facts["kind"] == "session"


def test_identified_users_who_never_return_are_evaluated_like_sessions():
    log = build_log(generate_sessions().with_columns(user_id="sid"))
    assert split_sessions(log).facts["kind"] == "session"
    assert split_log(log, SplitSettings(), seed=0).facts["kind"] != "session"


@pytest.mark.parametrize(("user_fraction", "kind"), [(0.2, "session"), (0.8, "time")])
def test_default_split_follows_the_majority_of_the_traffic(user_fraction, kind):
    split = split_sessions(build_log(generate_sessions(user_fraction=user_fraction)))
    assert split.facts["kind"] == kind


def test_returning_user_keeps_the_history_from_train():
    split = split_sessions(build_log(generate_sessions(user_fraction=0.2)))
    events = split.validation.to_frame()
    returning = events.filter(pl.col("user_id").is_in(split.train.ids.users.implode()))
    assert len(returning)
    assert not returning[IS_HISTORY].any()


def test_only_users_get_stored_lists_unless_the_log_has_none(monkeypatch):
    mixed = build_log(generate_sessions(user_fraction=0.5))
    assert mixed.list_active_users(None).equals(mixed.remove_sessions().ids.users)
    assert not is_session(mixed.list_active_users(1)).any()
    monkeypatch.setattr("recmodels.data.log.MAX_LISTED_SESSIONS", 2)
    events = generate_sessions(days=2, daily_count=6)
    assert build_log(events).list_active_users(None).to_list() == ["session~10", "session~11"]


def test_list_filter_removes_targets_but_no_history():
    split = split_sessions(build_log(generate_sessions()))
    list_filter = SimpleNamespace(find_permitted=lambda item_ids: item_ids.str.ends_with("-0").to_numpy())
    events = _select_permitted_events(split.validation, list_filter).to_frame()
    assert events[IS_HISTORY].sum() == split.validation.events[IS_HISTORY].sum()
    assert events.remove(pl.col(IS_HISTORY))["item_id"].str.ends_with("-0").all()
