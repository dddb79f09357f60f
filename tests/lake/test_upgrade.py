"""Compatibility with a lake written by version 0.1.0 in /srv/shop, without its artifact cache.

It holds two releases, tuning results, and a stopped run that saved `k = 1` and `keep.releases = 1` in
`last_run.json`.
"""

import json
import shutil
from pathlib import Path

import pytest

import recmodels
from recmodels.lake.files import FORMAT, add_seal, hash_json
from tests.project import Project

FIXTURE_DIRECTORY = Path(__file__).with_name("version-0.1.0")
RUN_COMMAND = "run log --model ease --k 3 --output lists.csv --set data.catalogue=items.csv"


@pytest.fixture(params=["in place", "behind a symlink", "moved"])
def project(request, tmp_path):
    project = Project.create(tmp_path / "shop")
    project.add_day()
    project.add_day()
    shutil.copytree(FIXTURE_DIRECTORY / "lake", project.lake)
    shutil.copyfile(FIXTURE_DIRECTORY / "output.csv", project.output)
    if request.param == "behind a symlink":
        project.log.symlink_to(project.log.rename(project.directory / "exports"))
    if request.param != "moved":
        for path in project.dataset.directory.rglob("*.json"):
            if "/srv/shop" in (text := path.read_text()):
                values = json.loads(text.replace("/srv/shop", str(project.directory)))
                path.write_text(json.dumps(add_seal(values) if "seal" in values else values))
        source = project.log.resolve()
        name = f"{source.name}-{hash_json([str(source)])[:6]}"
        project.dataset.directory.rename(project.dataset.directory.with_name(name))
    return project


def test_legacy_lake_supports_load_publish_and_rollback(project):
    first, second = project.dataset.list_releases()
    assert len(recmodels.load(project.lake).recommend_for(["item-20"])) == 3
    assert "The live release: no events have arrived since" in project.run_cli("status")
    project.run_cli("clean")
    assert "the gate blocked" in project.run_cli(
        RUN_COMMAND.replace("log", "log/2024-01-01.csv", 1), exit_code=1
    )

    (third,) = project.publish_days(1, RUN_COMMAND)
    assert (third.manifest["format"], third.manifest["models"]["ease"]["l2"]) == (FORMAT, 77.0)
    project.assert_output_is_live()
    for expected in (second, first):
        project.run_cli("rollback")
        assert project.dataset.get_live_release() == expected
        project.assert_output_is_live()


def test_legacy_lake_supports_rollback_and_rerun_before_first_publish(project):
    first = project.dataset.list_releases()[0]
    project.run_cli("rollback")
    assert set(project.read_output()["release"]) == {first.name}
    project.run_cli("run --rerun publish")
    assert project.read_output()["rank"].max() == 3
    project.assert_output_is_live()


def test_legacy_release_supports_stock_refresh(project):
    sold_out = project.read_output()["item_id"][0]
    project.write_catalogue([sold_out])
    assert "Stock was refreshed" in project.run_cli("rollback")
    assert sold_out not in project.read_output()["item_id"]
    project.assert_output_is_live()
