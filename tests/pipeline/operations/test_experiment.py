"""An experiment from the config to its result, through the command line."""

import json
import re

import polars as pl
import pytest

import recmodels
from recmodels.errors import RecmodelsError
from recmodels.experiments.assignment import assign_arms
from recmodels.experiments.timeline import Timeline
from tests.project import CONFIG
from tests.shop import ROOT

EXPERIMENT = """
[scenarios.reorder]
type = "buy-again"
output = "reorder.csv"

[scenarios.top]
type = "trending"
output = "top.csv"

[experiment]
name = "spring"
arms.short.settings = { models = ["item-knn"], k = 2, lists.deny = ["item-29"] }
arms.holdout = { share = 0.2, baseline = true }
"""
SIMPLE_EXPERIMENT = '[experiment]\nname = "spring"\narms.short.settings.k = 2\n'


def read_result(project, flags=""):
    return json.loads(project.run_cli(f"experiment --json {flags}"))


def test_each_user_gets_the_lists_of_a_run_with_the_settings_of_the_arm(project):
    flags_by_arm = {
        "control": "",
        "short": "--model item-knn --k 2 --set 'lists.deny=[\"item-29\"]'",
        "holdout": "--model trending",
    }
    expected = {}
    for arm, flags in flags_by_arm.items():
        project.run_pipeline(f"--no-publish --output {arm}.csv {flags}")
        expected[arm] = pl.read_csv(project.directory / f"{arm}.csv").drop("release")
    project.config.write_text(CONFIG + EXPERIMENT)
    project.run_pipeline()
    project.assert_output_is_live()
    release, lists = recmodels.load(project.lake), project.read_output()
    assert lists["arm"].equals(assign_arms(release.experiment, lists["user_id"]))
    assert lists.equals(lists.sort("user_id", "rank"))
    for arm, frame in expected.items():
        frame = frame.filter(assign_arms(release.experiment, frame["user_id"]) == arm)
        assert len(frame)
        assert lists.filter(arm=arm).drop("release", "arm").equals(frame)
    reorder = pl.read_csv(project.directory / "reorder.csv")
    assert "baseline" in reorder.filter(arm="holdout")["source"]
    assert "arm" not in pl.read_csv(project.directory / "top.csv").columns
    assert "Nothing has changed" in project.run_pipeline()

    users = lists["user_id"].unique(maintain_order=True).reverse()
    assert release.recommend().equals(release.lists())
    assert release.recommend(users)["user_id"].unique(maintain_order=True).equals(users)
    assert release.recommend(users, deny=[]).drop("score").equals(release.recommend(users).drop("score"))
    assert release.recommend([]).columns == lists.columns
    new_users = pl.Series("user_id", [f"new-{index}" for index in range(20)])
    history = new_users.to_frame().with_columns(item_id=pl.lit("item-20"))
    for frame in (release.recommend(new_users), release.recommend_for(history)):
        assert frame["arm"].equals(release.find_arms(frame["user_id"]))
        assert dict(frame.group_by("arm").agg(pl.max("rank")).rows()) == {
            "control": 3,
            "short": 2,
            "holdout": 3,
        }
    assert release.recommend_for(["item-20"])["arm"].to_list() == [None] * 3
    user, item = lists.filter(arm="short", source="model").row(0)[:2]
    assert release.explain(user, item)["contribution"].max() > 0  # under `popular`, every contribution is 0


def test_blocked_run_refilters_every_arm(project):
    project.config.write_text(CONFIG + SIMPLE_EXPERIMENT)
    project.run_pipeline()
    item = project.read_output().filter(arm="short")["item_id"].mode().min()
    project.write_catalogue(sold_out=[item])
    assert "Stock was refreshed" in project.run_blocked()
    release = recmodels.load(project.lake)
    for lists in (project.read_output(), release.recommend(deny=[])):
        assert set(lists["arm"]) == {"control", "short"}
        assert item not in lists["item_id"]


def test_erased_user_leaves_every_arm_and_the_result(project):
    project.config.write_text(CONFIG + SIMPLE_EXPERIMENT)
    project.run_pipeline()
    lists, user_count = project.read_output(), read_result(project)["arms"][1]["user_count"]
    user = lists.filter(arm="short")["user_id"][0]
    project.run_cli(f"forget {user}")
    assert project.read_output().equals(lists.remove(user_id=user))
    assert all(user not in arm.bundle.users for arm in recmodels.load(project.lake).arms.values())
    assert read_result(project)["arms"][1]["user_count"] == user_count - 1


def test_gate_blocks_a_challenger_and_passes_a_baseline(shop):
    shop.run_pipeline("models=ease")
    experiment = ["models=ease", "experiment.name=spring"]
    with pytest.raises(RecmodelsError, match="Arm empty, Filled lists"):
        shop.run_pipeline(*experiment, "experiment.arms.empty.settings.lists.allow=[]")
    with pytest.raises(RecmodelsError, match="Arm weak, Quality against the live settings"):
        shop.run_pipeline(*experiment, "experiment.arms.weak.settings.models=popular")
    assert len(shop.dataset.list_releases()) == 1
    shop.run_pipeline(*experiment, "experiment.arms.weak.settings.models=popular", force=True)
    shop.add_day()
    shop.run_pipeline(
        *experiment, "experiment.arms.weak.settings.models=popular", "experiment.arms.old.baseline=true"
    )
    assert set(pl.read_csv(shop.output)["arm"]) == {"control", "weak", "old"}


def test_result_skips_rollbacks_and_restarts_after_a_change(project):
    assert "Published" in project.run_pipeline()
    assert "has published no experiment" in project.run_cli("experiment", exit_code=1)
    project.config.write_text(CONFIG + SIMPLE_EXPERIMENT)
    project.publish_days(1)
    project.run_cli("rollback")
    assert "arm" not in project.read_output().columns
    assert "was rolled back" in project.run_cli("experiment", exit_code=1)
    project.publish_days(2)
    project.run_cli("clean --keep 1")
    day_path = project.add_day()
    result = read_result(project)
    assert result["days"] == 2
    assert result["notes"] == ["Events do not count for 1 of 3 releases, which were rolled back."]

    events = pl.read_csv(project.log / "*.csv", try_parse_dates=True).with_columns(
        day=pl.col("time").dt.day()
    )
    users = (
        events.group_by("user_id")
        .agg(entry=pl.min("day").clip(12), last=pl.max("day"))
        .filter(pl.col("entry") <= 13)
    )
    users = users.with_columns(recmodels.load(project.lake).find_arms(users["user_id"]))
    expected = users.group_by("arm").agg(pl.len(), (pl.col("last") > pl.col("entry")).mean())
    assert {(arm["name"], arm["user_count"], arm["means"]["conversion"]) for arm in result["arms"]} == set(
        expected.rows()
    )
    assert [arm["user_count"] for arm in read_result(project, day_path)["arms"]] == [
        arm["user_count"] for arm in result["arms"]
    ]

    project.run_pipeline("--set experiment.arms.short.share=0.3")
    result = read_result(project)
    assert (result["days"], result["arms"][0]["means"]) == (0, {"conversion": 0})
    assert "have changed" in result["notes"][0]
    project.config.write_text(CONFIG)
    project.publish_days(1)
    project.add_day()
    text = project.run_cli("experiment --experiment spring")
    assert "1.0 days of events" in text
    assert "The live release does not have this experiment." in text
    assert len(Timeline.from_dataset(project.dataset).list_experiments()) == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("arms.b.settings.data.since=-3d", "arms.b.settings: an arm cannot override 'data'"),
        ("arms.b.settings.lists.expiry_column=end", "an arm cannot override 'expiry_column'"),
        ("arms.b.settings.scenarios.top.k=3", "scenarios.top: expected a configured scenario"),
        ("arms.b.settings.k=0", "arms.b.settings: k: Input should be greater"),
        ("arms.b.settings.ease.l3=1", "arms.b.settings: ease: unknown setting 'l3'"),
        ("arms.control.share=0.5", "remove arms.control"),
        ("arms.b.share=0.8", "shares sum to 1"),
        ("arms.holdout.settings.k=1", "either 'settings' or 'baseline = true'"),
        ("metric=revenue", "requires data.price"),
    ],
)
def test_invalid_experiment_is_rejected(project, override, message):
    project.config.write_text(CONFIG + EXPERIMENT)
    assert message in project.run_pipeline(f"--set experiment.{override}", exit_code=1)


def test_documented_example_runs(project):
    page = (ROOT / "docs" / "experiments.md").read_text()
    for path in project.list_log_files():
        pl.read_csv(path).with_columns(price=2.5).write_csv(path)
    project.config.write_text(CONFIG + re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    for command in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        text = project.run_cli(command.partition("#")[0].removeprefix("recmodels "))
    assert re.search(r"arm +share +users +conversion +lift +revenue +lift", text)
