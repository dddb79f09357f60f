"""Stock refreshes after failed runs, blocked runs and rollbacks."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

import recmodels
from tests.project import ITEMS


def mark_top_item_unavailable(project):
    item = project.read_output()["item_id"].mode().min()
    project.write_catalogue([item])
    return item


def assert_is_refiltered(project, source, sold_out):
    """Assert that the live release has the model of `source`, and full lists without `sold_out`."""
    live, lists = project.dataset.get_live_release(), project.read_output()
    project.assert_output_is_live()
    assert sold_out not in lists["item_id"]
    assert sold_out not in recmodels.load(project.lake).recommend(["unknown"], k=len(ITEMS))["item_id"]
    assert len(lists) == 3 * lists["user_id"].n_unique()
    for key in ("gate", "recall", "chains", "previous", "fingerprint"):
        assert live.manifest[key] == source.manifest[key]


@pytest.mark.parametrize("fault", ["truncated", "unreadable", "missing", "stale"])
def test_failed_run_refreshes_stock(project, fault):
    (source,) = project.publish_days(1)
    sold_out = mark_top_item_unavailable(project)
    if fault == "truncated":
        for file in project.list_log_files()[1:]:
            file.unlink()
    elif fault == "unreadable":
        project.list_log_files()[0].write_text("invalid\n")
    elif fault == "missing":
        shutil.rmtree(project.log)
    else:
        since = (datetime.now(UTC) - timedelta(days=3)).isoformat()
        project.dataset.write_record("last_run", project.dataset.read_record("last_run") | {"since": since})
    assert "Stock was refreshed" in project.run_pipeline("--k 1 --set stale_days=2", exit_code=1)
    assert_is_refiltered(project, source, sold_out)
    assert "Stock" not in project.run_pipeline("--set stale_days=2", exit_code=1)
    assert len(project.dataset.list_releases()) == 2


@pytest.mark.parametrize("flags", ["--no-publish", "--until split"])
def test_failed_dry_run_or_stopped_run_skips_stock_refresh(project, flags):
    releases = project.publish_days(1)
    mark_top_item_unavailable(project)
    project.run_pipeline(f"absent.csv {flags}", exit_code=1)
    assert project.dataset.list_releases() == releases


def test_invalid_catalogue_skips_stock_refresh(project):
    releases = project.publish_days(1)
    project.write_catalogue(ITEMS)
    assert "Stock was not refreshed" in project.run_blocked()
    assert project.dataset.list_releases() == releases


@pytest.mark.parametrize("is_catalogue_missing", [False, True])
def test_rollback_does_not_restore_sold_out_items(project, is_catalogue_missing):
    (first,) = project.publish_days(1)
    sold_out = mark_top_item_unavailable(project)
    project.publish_days(1)
    if is_catalogue_missing:
        project.catalogue.unlink()
    project.run_cli("rollback")
    assert_is_refiltered(project, first, sold_out)


def test_rollback_persists_through_stock_changes_and_clean(project):
    first, second, third = project.publish_days(3)
    project.run_cli("rollback")
    for sold_out in ITEMS[-4:]:
        project.write_catalogue([sold_out])
        assert "Stock was refreshed" in project.run_pipeline()
        assert_is_refiltered(project, second, sold_out)
    assert "Nothing has changed" in project.run_pipeline()
    project.run_cli("clean --keep 3")
    assert {first, second, third} < set(project.dataset.list_releases())
    project.publish_days(1)
    for source in (second, first):
        project.run_cli("rollback")
        assert_is_refiltered(project, source, sold_out)
