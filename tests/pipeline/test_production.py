"""The outputs and the saved settings change only on publish or rollback."""

import errno
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

from recmodels.settings import Settings
from recmodels.sinks import files as output_module
from tests.project import CONFIG, Project

COMMAND_WITHOUT_CONFIG = "run log --model popular --output lists.csv"


@pytest.mark.parametrize("flags", ["--no-publish", "--set publish=false", "--name other", "--set name=other"])
def test_dry_run_or_other_dataset_writes_only_explicit_output(project, flags):
    project.run_pipeline(flags)
    assert not project.output.exists()
    project.run_pipeline()
    expected = project.output.read_bytes()
    project.run_pipeline(f"{flags} --k 2 --output copy.csv")
    assert project.output.read_bytes() == expected
    assert pl.read_csv(project.directory / "copy.csv")["rank"].max() == 2


@pytest.mark.parametrize(
    "command",
    [
        "run --config shop.toml --no-publish --force --output lists.csv",
        "run --config shop.toml --name other --output link.csv",
        "run --config shop.toml --lake other",
        "run --config shop.toml --lake other --no-publish --output lists.csv",
        "run log/2024-01-01.csv --model popular --output lists.csv",
        "recommend user-1 --output lists.csv",
        "recommend user-1 --output link.csv",
        "recommend user-1 --output log/2024-01-01.csv",
        "recommend user-1 --output log/new.csv",
        "similar item-01 --output items.csv",
        "recommend --history today.csv --output today.csv",
        "recommend user-1 --output {release}/lists.parquet",
    ],
)
def test_command_refuses_to_overwrite_input_or_published_file(project, command):
    project.run_pipeline()
    (project.directory / "link.csv").symlink_to(project.output)
    shutil.copy(project.list_log_files()[0], project.directory / "today.csv")
    expected = project.read_files()
    assert "elsewhere" in project.run_cli(
        command.format(release=project.dataset.get_live_release().directory), exit_code=1
    )
    assert project.read_files() == expected


def test_query_overwrites_its_previous_output(project):
    project.run_pipeline()
    for k in (1, 2):
        project.run_cli(f"recommend user-1 -k {k} --output answer.csv")
        assert len(pl.read_csv(project.directory / "answer.csv")) == k


def test_earlier_source_directory_protects_log_files_but_allows_new_output(project):
    project.run_cli("run log --model popular")
    command = "run log/2024-01-01.csv --model popular --name other --output"
    assert "elsewhere" in project.run_cli(f"{command} log/2024-01-02.csv", exit_code=1)
    for _ in range(2):
        project.run_cli(f"{command} log/lists.csv")


def test_force_transfers_output_to_other_dataset(project):
    project.run_pipeline()
    project.run_pipeline("--name other --output lists.csv --k 2 --force")
    project.assert_output_is_live("other")
    assert "another dataset" in project.run_pipeline(exit_code=1)


@pytest.mark.parametrize("is_blocked", [False, True])
def test_stopped_or_blocked_run_saves_no_settings(project, is_blocked):
    project.publish_days(2)
    flags = "--k 1 --set keep.releases=1"
    project.run_blocked(flags) if is_blocked else project.run_pipeline(f"{flags} --until split")
    project.run_cli("clean")
    assert len(project.dataset.list_releases()) == 2
    project.run_cli("run --rerun publish")
    assert project.read_output()["rank"].max() == 3
    project.assert_output_is_live()


def test_rerun_after_rollback_uses_restored_settings(project):
    project.run_pipeline()
    project.run_pipeline("--k 1")
    project.run_cli("rollback")
    project.run_pipeline("--k 1")
    project.run_cli("run --rerun publish")
    assert project.read_output()["rank"].max() == 3


def test_rerun_before_first_release_requires_sources(project):
    project.run_pipeline("--until split --k 1")
    assert "no dataset with a release" in project.run_cli("run --rerun split", exit_code=1)
    assert Settings.load(str(project.config), lake=project.lake).select_rerun_settings().k == 3


def test_unchanged_run_saves_retention_settings(project):
    project.publish_days(3, "run --config shop.toml --set keep.releases=1")
    assert "Nothing has changed" in project.run_pipeline("--set keep.releases=2")
    project.run_cli("clean")
    assert len(project.dataset.list_releases()) == 2


def test_config_without_dataset_does_not_shorten_retention(project):
    project.publish_days(2)
    (project.directory / "other.toml").write_text("keep.releases = 1\n")
    project.run_cli("clean --config other.toml")
    assert len(project.dataset.list_releases()) == 2


@pytest.mark.parametrize("command", ["run --config shop.toml", COMMAND_WITHOUT_CONFIG])
@pytest.mark.parametrize("repair", ["rollback --to 1", "run --rerun publish"])
def test_one_off_output_does_not_replace_regular_output(project, command, repair):
    project.publish_days(2, command)
    (project.directory / "temporary").mkdir()
    project.run_cli(f"{command} --k 2 --output temporary/once.csv")
    shutil.rmtree(project.directory / "temporary")
    project.run_cli(repair)
    project.assert_output_is_live()


def test_publish_with_one_off_output_updates_configured_output(project):
    project.run_pipeline()
    project.run_pipeline("--k 2 --output once.csv")
    project.assert_output_is_live()
    assert (project.directory / "once.csv").read_bytes() == project.output.read_bytes()


@pytest.mark.parametrize("command", ["run --config shop.toml", COMMAND_WITHOUT_CONFIG])
@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_copied_or_moved_project_uses_only_its_own_files(project, tmp_path, command, transfer):
    first, _ = project.publish_days(2, command)
    other_project = Project(Path(transfer(project.directory, tmp_path / "nested" / "other")))
    expected = project.read_files()
    other_project.run_cli("rollback")
    assert set(other_project.read_output()["release"]) == {first.name}
    with other_project.add_day().open("a") as file:
        file.write("new-user,item-01,2024-01-13 13:00:00\n")
    other_project.run_cli("run --rerun publish")
    assert "new-user" in other_project.read_output()["user_id"]
    other_project.publish_days(1, command)
    other_project.assert_output_is_live()
    assert project.read_files() == expected


def test_external_output_is_kept_by_moved_project_but_not_by_copy(project, tmp_path):
    output = tmp_path / "served.csv"
    command = f"run --config shop.toml --output {output}"
    first, _ = project.publish_days(2, command)
    expected = output.read_bytes()
    copied_project = Project(shutil.copytree(project.directory, tmp_path / "nested" / "copy"))
    copied_project.run_cli("rollback")
    assert "another dataset" in copied_project.run_cli(command, exit_code=1)
    assert output.read_bytes() == expected
    Project(project.directory.rename(tmp_path / "nested" / "moved")).run_cli("rollback")
    assert set(pl.read_csv(output)["release"]) == {first.name}


def test_moved_lake_keeps_original_output_paths(project, tmp_path):
    first, _ = project.publish_days(2)
    project.run_cli(f"rollback --lake {project.lake.rename(tmp_path / 'data_lake')}")
    assert set(project.read_output()["release"]) == {first.name}


@pytest.mark.parametrize("command", ["run --config shop.toml --k 2", "rollback"])
def test_failed_output_write_keeps_live_pointer(project, monkeypatch, command):
    releases, expected = project.publish_days(2), project.output.read_bytes()

    def fail_write(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(output_module, "write_frame", fail_write)
    assert "lists.csv" in project.run_cli(command, exit_code=1)
    assert (project.dataset.list_releases(), project.dataset.get_live_release()) == (releases, releases[-1])
    assert project.output.read_bytes() == expected


def test_failed_output_rename_is_reported_and_repaired_by_next_run(project, monkeypatch):
    project.run_pipeline()
    replace = Path.replace

    def fail_on_output(source, target):
        if target == project.output:
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        return replace(source, target)

    with monkeypatch.context() as patches:
        patches.setattr(Path, "replace", fail_on_output)
        message = project.run_pipeline("--k 2", exit_code=1)
    assert (
        f"{project.dataset.get_live_release().name} is live, but {project.output} still contains older lists"
        in message
    )
    project.run_pipeline("--k 2")
    project.assert_output_is_live()


def test_id_unsafe_for_csv_fails_before_publish(project):
    (live,) = project.publish_days(1)
    with project.add_day().open("a") as file:
        file.write("@anna,item-01,2024-01-12 13:00:00\n")
    assert "Parquet" in project.run_pipeline(exit_code=1)
    assert project.dataset.list_releases() == [live]
    project.assert_output_is_live()


@pytest.mark.parametrize("flags", ["--output lists.csv", ""])
def test_expanded_glob_continues_same_dataset(project, flags):
    def expand_glob(count):
        return f"run {' '.join(map(str, project.list_log_files()[:count]))} --model popular {flags}"

    project.run_cli(expand_glob(9))
    project.run_cli(expand_glob(10))
    assert "the gate blocked" in project.run_cli(expand_glob(1), exit_code=1)
    assert len(project.dataset.list_releases()) == 2


@pytest.mark.parametrize("flags", ["--output lists.csv", ""])
def test_retargeted_symlink_continues_same_dataset(project, flags):
    link, command = project.directory / "latest.csv", f"run latest.csv --model popular {flags}"
    pl.concat(map(pl.read_csv, project.list_log_files())).write_csv(project.directory / "full.csv")
    link.symlink_to("full.csv")
    project.run_cli(command)
    link.unlink()
    link.symlink_to(project.list_log_files()[0])
    assert "the gate blocked" in project.run_cli(command, exit_code=1)


def test_renamed_source_continues_dataset_of_its_output(project):
    project.run_cli(COMMAND_WITHOUT_CONFIG)
    project.log.rename(project.directory / "renamed")
    assert "Nothing has changed" in project.run_cli(COMMAND_WITHOUT_CONFIG.replace("log", "renamed"))


def test_shared_source_with_different_outputs_creates_two_datasets(project):
    project.run_cli("run log/2024-01-01.csv log/2024-01-02.csv --model popular --output first.csv")
    project.run_cli("run log/2024-01-01.csv log/2024-01-03.csv --model popular --output second.csv")
    assert len(list(project.lake.glob("datasets/*/live.json"))) == 2


@pytest.mark.parametrize("file", ["lists.parquet", "manifest.json", "log/events.parquet", "../../live.json"])
def test_corrupt_live_release_is_replaced_only_after_gate_comparison(project, file):
    _, live = project.publish_days(2)
    (live.directory / file).write_bytes(b"[1]")
    assert "Surviving pairs" in project.run_blocked()
    project.publish_days(1)
    project.assert_output_is_live()


def test_corrupt_sole_release_blocks_new_data_until_forced(project):
    (live,) = project.publish_days(1)
    live.lists.write_bytes(b"")
    assert "no intact release to compare with" in project.run_blocked()
    project.add_day()
    project.run_pipeline("--force")
    project.assert_output_is_live()


@pytest.mark.parametrize("file", [".DS_Store", "model/Thumbs.db", "report.html"])
def test_extra_file_or_edited_report_keeps_gate_comparisons(project, file):
    (live,) = project.publish_days(1)
    (live.directory / file).write_text("not from recmodels")
    assert "Surviving pairs" in project.run_blocked()


def test_clean_in_project_directory_removes_only_lake_files(project):
    project.config.write_text(f"lake = '.'\n{CONFIG}")
    names = [f"artifacts/{32 * 'a'}/model.pkl", "datasets/a/releases/1-Z/a", "datasets/a/releases/2-Z/a"]
    for name in names:
        (project.directory / name).parent.mkdir(parents=True)
        (project.directory / name).write_text("user data")
    expected = project.read_files()
    project.lake = project.directory
    project.publish_days(2)
    project.run_cli("clean --config shop.toml --keep 1")
    assert expected.items() <= project.read_files().items()
    assert len(project.dataset.list_releases()) == 1
