"""The lake and the outputs are no more readable than the log."""

import os
import stat
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from recmodels.papers.reproduction import run_experiments
from tests.project import CONFIG, Project

OTHER_ID, GROUP_ID = 61001, 61002
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its uid or a file's owner")


@pytest.fixture
def project():
    """A project in a directory with mode 0o755; other accounts cannot enter pytest's `tmp_path`."""
    umask = os.umask(0o022)
    with TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield Project.create(Path(directory))
    os.umask(umask)


@contextmanager
def switch_account(gid=OTHER_ID):
    groups, previous_gid = os.getgroups(), os.getgid()
    os.setgroups([])
    os.setresgid(gid, gid, previous_gid)
    os.setresuid(OTHER_ID, OTHER_ID, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(previous_gid, previous_gid, previous_gid)
        os.setgroups(groups)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def list_world_readable_data(directory):
    """Return the lake's non-empty world-readable files, except journals, which contain only hashes."""
    names = ("artifacts", "checkpoints", "datasets", "keys", "reports")
    files = [path for name in names for path in (directory / name).rglob("*") if path.is_file()]
    assert files
    return [path for path in files if path.stat().st_size and get_mode(path) & stat.S_IROTH]


@pytest.mark.parametrize("private_name", ["log/2024-01-03.csv", "log", "items.csv"])
def test_private_input_makes_lake_and_outputs_private(project, private_name):
    private = project.directory / private_name
    private.chmod(get_mode(private) & 0o700)
    project.run_pipeline("--no-publish --output dry.csv")
    project.run_pipeline()
    project.run_cli("recommend --output query.csv")
    assert (get_mode(project.lake), list_world_readable_data(project.lake)) == (0o700, [])
    assert {get_mode(project.directory / name) for name in ("dry.csv", "lists.csv", "query.csv")} == {0o600}


def test_run_experiments_restricts_lake_for_private_log(shop):
    shop.log_file.chmod(0o600)
    run_experiments(
        "biinfgcn", shop.load_settings("biinfgcn.epochs=1"), shop.directory / "results", 1, ["order"]
    )
    assert list_world_readable_data(shop.lake) == []


def test_public_log_makes_lake_and_output_public(project):
    project.run_pipeline()
    paths = (project.lake, project.dataset.get_live_release().lists, project.output)
    assert [get_mode(path) for path in paths] == [0o755, 0o644, 0o644]


def test_existing_lake_is_restricted_except_user_directories(project):
    project.config.write_text(f"lake = '.'\n{CONFIG}")
    notes = project.directory / "reports" / "shop" / "notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("public")
    project.run_pipeline()
    project.add_day().chmod(0o600)
    project.run_pipeline()
    assert list_world_readable_data(project.directory) == [notes]
    assert {get_mode(path) for path in (project.directory, notes.parent, notes.parent.parent)} == {0o755}


@needs_root
def test_lists_are_readable_only_by_group_of_log(project):
    for file in project.list_log_files():
        os.chown(file, -1, GROUP_ID)
        file.chmod(0o640)
    project.run_pipeline()
    files = (project.output, project.dataset.get_live_release().lists)
    with switch_account(GROUP_ID):
        assert all(file.read_bytes() for file in files)
    with switch_account():
        assert not any(os.access(file, os.R_OK) for file in files)


@needs_root
def test_replaced_output_keeps_owner_group_and_mode(project):
    project.run_pipeline()
    os.chown(project.output, OTHER_ID, GROUP_ID)
    project.output.chmod(0o640)
    for line in ("run --config shop.toml --k 2", "rollback"):
        project.run_cli(line)
        status = project.output.stat()
        assert (status.st_uid, status.st_gid, get_mode(project.output)) == (OTHER_ID, GROUP_ID, 0o640)


@needs_root
@pytest.mark.parametrize("owner", [0, OTHER_ID])
def test_status_scores_read_only_lake(project, owner):
    project.publish_days(2)
    project.add_day()
    expected = project.run_cli("status")
    assert "40 events since" in expected
    project.run_cli("clean")
    for path in (project.lake, *project.lake.rglob("*")):
        os.chown(path, owner, owner)
        path.chmod(get_mode(path) & 0o555)
    with switch_account():
        assert project.run_cli("status") == expected
