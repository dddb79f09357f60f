import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from recmodels.lake.artifacts import Lake, Recipe
from tests.shop import wait_until

RECIPE = Recipe("svd", {"rank": 2})
SUSPENDED_BUILDER_SCRIPT = """
import pathlib, signal, sys
from recmodels.lake.artifacts import Lake, Recipe

def build_after_suspend(output_directory):
    signal.raise_signal(signal.SIGSTOP)
    (output_directory / "value").write_text("a")
    return {"length": 1}

Lake(pathlib.Path(sys.argv[1])).get_or_build(Recipe("svd", {"rank": 2}), build_after_suspend)
"""


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


def create_builder(text):
    def write_value(output_directory):
        (output_directory / "value").write_text(text)
        return {"length": len(text)}

    return write_value


def test_get_or_build_builds_once_under_concurrent_calls(lake):
    with ThreadPoolExecutor(4) as executor:
        artifacts = list(executor.map(lambda text: lake.get_or_build(RECIPE, create_builder(text)), "abcd"))
    assert sorted(artifact.cached for artifact in artifacts) == [False, True, True, True]
    assert len({artifact.directory for artifact in artifacts}) == 1


def test_get_or_build_takes_over_lease_of_suspended_builder(lake, monkeypatch):
    monkeypatch.setattr("recmodels.lake.lease.HEARTBEAT_TIMEOUT_SECONDS", 0.5)
    with psutil.Popen([sys.executable, "-c", SUSPENDED_BUILDER_SCRIPT, lake.root]) as builder:
        try:
            wait_until(lambda: builder.status() == psutil.STATUS_STOPPED)
            artifact = lake.get_or_build(RECIPE, create_builder("a"))
        finally:
            builder.resume()
    assert (artifact.cached, builder.returncode) == (False, 0)
    assert lake.find_artifact(RECIPE.key).directory == artifact.directory


def test_get_or_build_keeps_lease_while_heartbeat_continues(lake, monkeypatch):
    monkeypatch.setattr("recmodels.lake.lease.HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr("recmodels.lake.lease.HEARTBEAT_TIMEOUT_SECONDS", 2)

    def build_after_delay(output_directory):
        time.sleep(3)
        return {}

    with ThreadPoolExecutor(2) as executor:
        artifacts = list(executor.map(lambda _: lake.get_or_build(RECIPE, build_after_delay), range(2)))
    assert sorted(artifact.cached for artifact in artifacts) == [False, True]


def test_downstream_key_depends_only_on_parent_content(lake):
    def get_child_key(parent):
        return Recipe("train", {}, {"svd": parent}).key

    first = lake.get_or_build(RECIPE, create_builder("a"))
    assert get_child_key(lake.get_or_build(Recipe("svd", {"rank": 3}), create_builder("a"))) == get_child_key(
        first
    )
    forced = lake.get_or_build(RECIPE, create_builder("b"), force=True)
    assert get_child_key(forced) != get_child_key(first)
    assert lake.find_artifact(RECIPE.key).directory == forced.directory
    assert (first.directory / "value").read_text() == "a"


@pytest.mark.parametrize(
    "corrupt_entry",
    [
        lambda directory, key: (directory / "value").write_text("b"),
        lambda directory, key: (directory / "value").unlink(),
        lambda directory, key: shutil.rmtree(directory),
        lambda directory, key: key.write_text(key.read_text()[:20]),
        lambda directory, key: key.write_text(key.read_text().replace('"length": 1', '"length": 9')),
    ],
)
def test_get_or_build_rebuilds_corrupt_artifact(lake, corrupt_entry):
    corrupt_entry(
        lake.get_or_build(RECIPE, create_builder("a")).directory, lake.root / "keys" / f"{RECIPE.key}.json"
    )
    rebuilt = lake.get_or_build(RECIPE, create_builder("a"))
    assert (rebuilt.cached, rebuilt.facts, (rebuilt.directory / "value").read_text()) == (
        False,
        {"length": 1},
        "a",
    )


def test_get_or_build_stores_nothing_on_build_error(lake):
    with pytest.raises(ZeroDivisionError):
        lake.get_or_build(
            RECIPE, lambda output_directory: create_builder("a")(output_directory) | {"mean": 1 / 0}
        )
    assert lake.find_artifact(RECIPE.key) is None
    assert not list(lake.root.glob("artifacts/*"))
