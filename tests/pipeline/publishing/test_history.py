"""The history page after a clean-up and after a rollback."""

import re

from recmodels.pipeline.publishing import history


def list_statuses(dataset):
    return [entry["status"] for entry in dataset.read_record("history")["runs"]]


def test_history_survives_clean_without_dead_links(project):
    project.config.write_text(f"{project.config.read_text()}keep.reports = 1\n")
    _, live = project.publish_days(2)
    project.run_pipeline(), project.run_pipeline()
    last_page = project.dataset.list_reports()[-1]
    project.run_cli("clean --keep 1")
    expected = [f"{live.manifest['run']}.html", last_page.name]
    assert [path.name for path in project.dataset.list_reports()] == expected
    html = (project.dataset.reports / "history.html").read_text()
    assert sorted(set(re.findall(r'href="(.*?)"', html))) == expected
    assert list_statuses(project.dataset) == ["published", "published", "unchanged", "unchanged"]


def test_history_records_rollback_and_is_bounded(project, monkeypatch):
    monkeypatch.setattr(history, "MAX_HISTORY_ENTRIES", 2)
    project.publish_days(2)
    project.run_cli("rollback")
    assert list_statuses(project.dataset) == ["published", "rolled back"]
    assert "The live release is number 1" in (project.dataset.reports / "history.html").read_text()
