"""The shortcut for a run in which nothing has changed."""

import errno
import io
import os
import re
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest

from recmodels.errors import InputError
from recmodels.pipeline import graph, unchanged
from recmodels.pipeline.graph import run_pipeline
from recmodels.pipeline.unchanged import run_if_unchanged
from recmodels.settings import Settings


@pytest.fixture(autouse=True)
def publish_release(project):
    run_pipeline(load_settings(project))


def load_settings(project, *overrides):
    return Settings.load(str(project.config), overrides, lake=project.lake)


def try_shortcut(project, *overrides):
    return run_if_unchanged(load_settings(project, *overrides), io.StringIO())


def read_state(project):
    """Return the content of the project's files, except the lake's lock files."""
    return {path: content for path, content in project.read_files().items() if path.parent.name != "locks"}


def assert_shortcut_has_no_effect(project, *overrides):
    state, log = read_state(project), io.StringIO()
    assert run_if_unchanged(load_settings(project, *overrides), log) is None
    assert (read_state(project), log.getvalue()) == (state, "")


def test_shortcut_has_summary_and_messages_of_full_run(project, caplog):
    with caplog.at_level("INFO", "recmodels"):
        expected = run_pipeline(load_settings(project))
    expected_messages, log = caplog.messages, io.StringIO()
    summaries = run_if_unchanged(load_settings(project), log), expected.summary
    assert len({re.sub("Report: .*", "", summary) for summary in summaries}) == 1  # each run has its own page
    assert "Nothing has changed" in expected.summary
    assert log.getvalue().splitlines() == expected_messages != []


@pytest.mark.parametrize("corrupt", [os.remove, lambda path: path.write_text(path.read_text()[:-20])])
def test_shortcut_repairs_output(project, corrupt):
    corrupt(project.output)
    assert try_shortcut(project)
    project.assert_output_is_live()


def test_shortcut_checks_stale_days(project):
    since = (datetime.now(UTC) - timedelta(days=3)).isoformat()
    project.dataset.write_record("last_run", project.dataset.read_record("last_run") | {"since": since})
    assert try_shortcut(project, "stale_days=4")
    with pytest.raises(InputError, match="exceeds stale_days=2"):
        try_shortcut(project, "stale_days=2")


@pytest.mark.parametrize(
    "change",
    [
        lambda project: project.add_day(),
        lambda project: project.write_catalogue(sold_out=["item-29"]),
        lambda project: project.dataset.get_live_release().lists.write_text("corrupt"),
        lambda project: (project.write_catalogue(["item-29"]), project.log.rename(project.directory / "old")),
    ],
    ids=["new events", "new catalogue", "corrupt release", "missing log and new catalogue"],
)
def test_changed_file_needs_full_run(project, change):
    change(project)
    assert_shortcut_has_no_effect(project)


@pytest.mark.parametrize("override", ["k=4", "models=trending", "publish=false", "name=other"])
def test_changed_setting_needs_full_run(project, override):
    assert_shortcut_has_no_effect(project, override)


def test_cached_candidate_needs_full_run_for_gate(project):
    run_pipeline(load_settings(project, "k=4", "publish=false"))
    assert_shortcut_has_no_effect(project, "k=4")


def test_transient_error_needs_full_run_for_retries(project, monkeypatch):
    monkeypatch.setattr(
        "recmodels.sources.source.hash_prefix", Mock(side_effect=OSError(errno.EIO, "I/O error"))
    )
    project.write_catalogue(sold_out=["item-29"])
    assert_shortcut_has_no_effect(project)


def test_large_input_is_not_read_after_change(project, monkeypatch):
    monkeypatch.setattr(unchanged, "LARGE_INPUT_BYTES", 0)
    assert try_shortcut(project)
    monkeypatch.setattr(graph, "run_pipeline", Mock(side_effect=AssertionError))
    assert try_shortcut(project, "k=4") is None
    modification_time = datetime.now(UTC).timestamp() + 1
    os.utime(project.list_log_files()[0], (modification_time, modification_time))
    assert try_shortcut(project) is None
