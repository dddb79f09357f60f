from datetime import timedelta

import polars as pl
import pytest

import recmodels
from recmodels.data.sessions import is_session
from recmodels.errors import InputError, RecmodelsError
from recmodels.pipeline.graph import run_pipeline
from recmodels.settings import Settings
from tests.session_log import START, generate_sessions


@pytest.fixture
def publish_log(tmp_path):
    """Return a function that runs the pipeline on the `events` before `day`, and returns the live release."""

    def publish_log(events, day, *overrides):
        events.filter(pl.col("time") < START + timedelta(days=day)).write_csv(tmp_path / "log.csv")
        defaults = ["data.session=sid", 'models=["item-knn"]', "k=4"]
        run_pipeline(
            Settings.load(
                None, [*defaults, *overrides], sources=[tmp_path / "log.csv"], lake=tmp_path / "lake"
            )
        )
        return recmodels.load(tmp_path / "lake")

    return publish_log


def test_log_of_only_sessions_is_published_every_night_and_answers_histories(publish_log):
    events = generate_sessions().drop("user_id")
    releases = [publish_log(events, day + 0.125) for day in (8, 9, 10)]
    assert len({release.release for release in releases}) == 3
    assert releases[-1].model == "item-knn"
    items = releases[-1].recommend_for(["g3-0", "g3-1"])["item_id"]
    assert len(set(items) - {"g3-0", "g3-1"}) == 4
    assert items.str.starts_with("g3-").all()
    with pytest.raises(InputError, match="only anonymous sessions"):
        publish_log(events, 10.125, "scenarios.campaign.type=audience")


def test_sessions_are_in_no_stored_list_or_audience(publish_log):
    scenarios = [
        "scenarios.campaign.type=audience",
        "scenarios.reorder.type=buy-again",
        "lists.deny=['g0-0']",
    ]
    release = publish_log(generate_sessions(user_fraction=0.3), 10, *scenarios)
    for lists in (*map(release.lists, release.scenarios), release.recommend(k=5)):
        assert len(lists)
        assert not is_session(lists["user_id"]).any()
    session = release.bundle.users.filter(is_session(release.bundle.users))[0]
    assert release.recommend([session])["source"].to_list() == ["model"] * 4


def test_gate_accepts_new_sessions_and_logins_but_not_lost_users(publish_log):
    events = generate_sessions(user_fraction=0.6)
    publish_log(events, 8, "data.session=none")
    publish_log(events, 9)
    # Each anonymous visitor logs in on day 10, which renames all of their events.
    logins = events.filter(pl.col("time") < START + timedelta(days=9), pl.col("user_id").is_null()).unique(
        "sid"
    )
    logins = logins.with_columns(user_id="new-" + pl.col("sid"), time=START + timedelta(days=9.5))
    events = pl.concat([events, logins])
    publish_log(events, 10)
    is_new = pl.col("time") >= START + timedelta(days=10)
    with pytest.raises(RecmodelsError, match="Known users"):
        publish_log(events.with_columns(pl.when(~is_new).then("user_id")), 11)
