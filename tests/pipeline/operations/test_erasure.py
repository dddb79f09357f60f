"""`recmodels forget`, checked by decoding every file that the lake and the outputs consist of."""

import json
import re
import shutil
from itertools import pairwise

import polars as pl
import pytest
from safetensors.numpy import load_file

import recmodels
from recmodels.data.log import Log
from recmodels.lake.erased import ErasedUsers
from recmodels.lake.releases import Dataset
from recmodels.pipeline.operations.erasure import hold_entire_erased_lake, hold_erased_lake
from recmodels.scenarios.scenario import ScenarioContext, list_item_ids
from recmodels.scenarios.types.similar_items import SimilarItems
from tests.decoding import find_files_with
from tests.fixtures.scenarios import ScenarioProject
from tests.killed_command import run_until_killed
from tests.project import Project
from tests.shop import ROOT


def read_all_lists(dataset):
    return {path: pl.read_parquet(path) for path in dataset.directory.rglob("lists.parquet")}


def assert_only_user_is_removed(lists_before, dataset, user_id):
    for path, lists in read_all_lists(dataset).items():
        before = lists_before[path]
        assert lists.equals(before.remove(user_id=user_id) if "user_id" in before.columns else before), path
    assert read_all_lists(dataset).keys() == lists_before.keys()
    assert all(release.is_intact() for release in dataset.list_releases())


def find_sample_user(release):
    return re.search(r"<bdi>(user-\d+)</bdi>", release.report.read_text())[1]


def test_user_is_in_no_file_after_erasure_rollback_and_a_later_run(tmp_path):
    project = ScenarioProject.create(tmp_path / "project")
    rules = '[lists]\nwhere = ["region = user.home"]\nfrequency_cap = {count = 1, releases = 1}\n'
    project.config.write_text(project.config.read_text().replace('"audience"', '"audience"\nk = 60') + rules)
    project.run_pipeline()
    user_id, outputs = (
        find_sample_user(project.dataset.get_live_release()),
        ["lists.csv", "mail.csv", "campaign.csv"],
    )
    with project.add_day().open("a") as file:
        file.write(f"mug-red,mug-red,{user_id}\n{user_id},rug-red,2093-01-01\n")  # rejected, and quarantined
    project.run_pipeline("--output once.jsonl")
    locations = [
        project.lake,
        *(project.directory / name for name in [*outputs, "reorder.csv", "once.jsonl"]),
    ]
    names = {path.name for path in find_files_with(user_id, *locations)}
    assert names >= {
        "users.arrows",
        "rejected.parquet",
        "quarantined.parquet",
        "listings.parquet",
        "report.html",
        *outputs,
    }
    lists_before, csv_before = read_all_lists(project.dataset), project.output.read_text().splitlines()
    events_before = Log.load(project.dataset.get_live_release().directory / "log").to_frame()

    text = project.run_cli(f"forget {user_id}")
    assert "of which the live release held 1" in text and str(project.log) in text and "Prefect" in text
    assert find_files_with(user_id, *locations) == []
    assert_only_user_is_removed(lists_before, project.dataset, user_id)
    assert project.output.read_text().splitlines() == [
        line for line in csv_before if f"{user_id}," not in line
    ]
    release = recmodels.load(project.lake)
    log, catalogue = release.bundle.log, release.bundle.catalogue
    assert log.to_frame().equals(events_before.remove(user_id=user_id))
    assert set(release.recommend(user_id)["source"]) <= {"trending"}
    assert user_id not in release.recommend(k=200, scenario="campaign")["user_id"]
    stored_state = load_file(release.bundle.directory / "scenarios/page/fit/state.safetensors")
    expected_state = SimilarItems.fit(ScenarioContext(log, catalogue, list_item_ids(log, catalogue), None))
    assert list_groups(stored_state) == list_groups(expected_state)

    project.write_catalogue(sold_out=["mug-red"])
    assert "Stock was refreshed" in project.run_cli("rollback")
    assert find_files_with(user_id, *locations) == []
    project.add_day()
    assert "Published release" in project.run_pipeline()
    assert find_files_with(user_id, *locations) == []


def list_groups(state):
    bounds = state["indptr"].tolist()
    return sorted(sorted(state["indices"][start:stop]) for start, stop in pairwise(bounds))


@pytest.mark.parametrize("fixture", ["tests/serving/format-1", "tests/lake/version-0.1.0/lake"])
def test_release_of_an_earlier_format(fixture, tmp_path):
    project = Project(tmp_path)
    shutil.copytree(ROOT / fixture, project.lake, ignore=shutil.ignore_patterns("folded-in.parquet"))
    live, lists_before = project.dataset.get_live_release(), read_all_lists(project.dataset)
    user_id, release = find_sample_user(live), recmodels.load(project.lake)
    other_users = release.bundle.users.filter(release.bundle.users != user_id)
    expected, report, format_number = (
        release.recommend(other_users, release.k + 1),
        live.report.read_text(),
        live.manifest["format"],
    )
    project.run_cli(f"forget {user_id}")
    assert find_files_with(user_id, project.lake) == []
    assert_only_user_is_removed(lists_before, project.dataset, user_id)
    assert live.manifest["format"] == format_number
    assert live.report.read_text().count("<h3>User") == report.count("<h3>User") - 1
    for path in live.directory.rglob("state.safetensors"):
        assert len(load_file(path).get("user_own", other_users)) == len(other_users)
    actual = recmodels.load(project.lake).recommend(other_users, release.k + 1)
    assert len(actual.join(expected, ["user_id", "item_id"])) > 0.98 * len(expected)


@pytest.mark.parametrize(
    ("rename", "next_command"),
    [
        ("/.replacements/00002", "run --config shop.toml"),
        ("Z -> {releases}/00002", "rollback"),  # between the two renames of the live release
        ("lists.csv", "forget user-57"),
    ],
)
def test_killed_erasure_is_completed_by_the_next_command(project, rename, next_command):
    project.publish_days(2)
    rename = rename.format(releases=project.dataset.directory / "releases")
    run_until_killed(project, "forget user-57", f"rename:{rename}")
    assert find_files_with("user-57", project.lake, project.output)
    assert len(recmodels.load(project.lake).recommend("user-1")) == 3
    project.run_cli(next_command)
    remaining = find_files_with("user-57", project.directory)
    assert [path for path in remaining if path.parent != project.log] == []
    assert all(release.is_intact() for release in project.dataset.list_releases())
    project.assert_output_is_live()


def test_gate_passes_after_most_users_are_erased_from_a_file(project):
    project.config.write_text(f'{project.config.read_text()}[scenarios.mail]\ntype = "personalized"\n')
    for _ in range(10):
        project.add_day()
    project.run_pipeline()
    (project.directory / "ids.txt").write_text(
        "\ufeff" + "".join(f"user-{index}\r\n\r\n" for index in range(45))
    )
    assert "users to erase: 45, of which the live release held 45" in project.run_cli("forget --file ids.txt")
    project.publish_days(1)
    assert set(project.read_output()["user_id"]) == {f"user-{index}" for index in range(45, 60)}
    files = project.read_files()
    assert "already erased" in project.run_cli("forget --file ids.txt")
    assert project.read_files() == files


def test_anonymous_events_of_the_users_sessions_do_not_return(project):
    project.config.write_text(f'{project.config.read_text()}data.session = "visit"\n')
    header = "user_id,visit,item_id,time\n"
    (project.log / "a.csv").write_text(
        f"{header},early,item-01,2024-01-10 13:00\n,other,item-01,2024-01-10 13:00\n"
    )
    (project.log / "b.csv").write_text(
        f"{header},late,item-02,2024-01-10 14:00\n77.0,late,item-03,2024-01-10 14:01\n"
        "77.0,early,item-04,2024-01-10 14:02\n"
    )
    for path in project.log.glob("2024*"):
        pl.read_csv(path).with_columns(visit=None).write_csv(path)
    project.run_pipeline()
    assert len(recmodels.load(project.lake).bundle.log.to_frame().filter(user_id="77")) == 4
    project.run_cli("forget 77")
    project.run_pipeline()
    users = recmodels.load(project.lake).bundle.users
    assert users.filter(~users.str.starts_with("user-")).to_list() == ["session~other"]


def test_other_datasets_keep_their_users_and_their_cache(project):
    project.run_pipeline()
    project.run_pipeline("--name other --since 2024-01-02 --no-publish")
    assert "choose one with `name`: other, shop" in project.run_cli("forget user-57", exit_code=1)
    assert "other datasets (other)" in project.run_cli("forget user-57 --config shop.toml")
    assert find_files_with("user-57", project.lake / "artifacts")
    project.run_cli("forget user-57 --all-datasets")
    assert find_files_with("user-57", project.lake) == []


def test_checkpoints_are_deleted_and_permissions_are_kept(project):
    [release] = project.publish_days(1)
    key = next(project.lake.glob("keys/train-*")).stem
    (checkpoint := project.lake / "checkpoints" / f"{key}.cold.safetensors").parent.mkdir(exist_ok=True)
    checkpoint.touch()
    for path in (release.lists, release.directory / "log", release.directory, project.output):
        path.chmod(0o750)
    modes = {
        path: path.stat().st_mode
        for path in (*release.directory.rglob("*"), release.directory, project.output)
    }
    project.run_cli("forget user-57")
    assert not checkpoint.exists()
    assert {path: path.stat().st_mode for path in modes} == modes


def test_corruption_never_brings_a_user_back(project):
    old, live = project.publish_days(2)
    live.lists.write_bytes(live.lists.read_bytes()[:-1])
    assert "is corrupt, so it cannot be rewritten" in project.run_cli("forget user-57", exit_code=1)
    project.run_cli("rollback")
    assert f"Deleted release {live.name}" in project.run_cli("forget user-57")
    assert Dataset(project.lake, "shop").list_releases() == [old]
    record_path = project.dataset.directory / "erased.json"
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | {"hashes": []}))
    assert "erased users could return" in project.run_pipeline(exit_code=1)


def test_mistyped_lake_is_refused_and_not_created(project):
    assert "holds no dataset" in project.run_cli("forget user-57 --all-datasets", exit_code=1)
    assert not project.lake.exists()


def test_interrupted_erasure_is_completed_under_a_lock_that_outlasts_a_run(project):
    project.run_pipeline()
    ErasedUsers().add_ids(["user-57"]).save(project.dataset)
    (leftover := project.lake / f".draft-{'0' * 32}").mkdir()
    (leftover / "events").write_text("user-57")
    with hold_entire_erased_lake(project.lake), hold_erased_lake(project.dataset):
        assert find_files_with("user-57", project.lake, project.output) == []
