"""The pages of real runs, one per outcome, and their history page, in Chromium."""

import re
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest

from recmodels.pipeline import graph
from tests.browser import LAYOUTS, find_layout_faults
from tests.project import Project

EXPECTED_TEXTS = {
    "published": ["Published: the new lists are live", "number 2 (popular), published by this run"],
    "unchanged": ["Unchanged: there was nothing to publish", "number 2 (popular), published on"],
    "blocked": [
        "Blocked: the new",
        "number 2",
        "Cause Surviving pairs: the log",
        "Next step Compare the log",
        "force",
    ],
    "dry run": ["Dry run: nothing was published", "number 2", "The gate would let these lists go live"],
    "failed": [
        "Failed",
        "number 2",
        "Cause",
        "bad.csv: 1 of 1 rows",
        "'<b>soon</b>' is not a time",
        "Next step",
    ],
    "stopped": ["Stopped early", "stop after split"],
    "unfinished": ["Unfinished", "number 2", "check the memory limit"],
    "forced": [
        "Forced: the new lists are live",
        "number 3 (popular), published by this run",
        "Surviving",
        "rollback",
    ],
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A project after a first release and a run with each outcome, with the path of each outcome's page."""
    project = Project.create(tmp_path_factory.mktemp("outcomes") / "project")
    project.run_pipeline()
    project.publish_days(1)
    project.run_pipeline()
    project.run_blocked()
    project.run_pipeline("--no-publish --k 4")
    (project.directory / "bad.csv").write_text("user_id,item_id,time\nu,i,<b>soon</b>\n")
    project.run_pipeline("log bad.csv", exit_code=1)
    project.run_pipeline("--until split")
    with patch.object(graph, "select_model", Mock(side_effect=KeyboardInterrupt)):
        project.run_pipeline("--rerun train", exit_code=130)
    project.run_pipeline(f"{project.list_log_files()[0]} --force")
    paths = dict(zip(EXPECTED_TEXTS, project.dataset.list_reports()[1:], strict=True))
    return SimpleNamespace(project=project, paths=paths, history=project.dataset.reports / "history.html")


def get_text(page, selector):
    return " ".join(page.inner_text(selector).split())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("status", EXPECTED_TEXTS)
def test_page_opens_with_outcome(runs, open_page, status, layout):
    page = open_page(runs.paths[status], layout)
    assert page.title() == f"shop: {status}"
    assert page.locator("section").first.get_attribute("id") == "outcome"
    assert [text for text in EXPECTED_TEXTS[status] if text not in get_text(page, "#outcome")] == []
    assert page.locator("#live").bounding_box()["y"] < 300
    assert find_layout_faults(page) == []


def test_only_published_is_green_and_only_blocked_and_failed_are_red(runs, open_page):
    colours = {
        status: open_page(path).locator("#outcome h2").evaluate("heading => getComputedStyle(heading).color")
        for status, path in runs.paths.items()
    }
    assert [status for status in colours if colours[status] == colours["published"]] == ["published"]
    assert [status for status in colours if colours[status] == colours["failed"]] == ["blocked", "failed"]


def test_page_prints_on_a4(runs, open_page):
    pdf = open_page(runs.paths["published"], "print").pdf(prefer_css_page_size=True)
    sizes = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", pdf)
    assert {(round(float(width)), round(float(height))) for width, height in sizes} == {(595, 842)}


def test_outcome_is_followed_by_comparison_and_dated_samples(runs, open_page):
    page = open_page(runs.paths["published"])
    section_ids = page.locator("section").evaluate_all("sections => sections.map(section => section.id)")
    assert section_ids[:3] == ["outcome", "comparison", "changes"]
    assert re.search(r"release 1 On the same \d+ users", get_text(page, "#comparison"))
    assert "40 events arrived" in get_text(page, "#comparison")
    assert "of the entries are new to their list" in get_text(page, "#changes")
    assert re.search(r"2024-01-\d\d Title of item-", get_text(page, "#samples"))


def test_release_stores_its_page_without_links(runs, open_page):
    expected = get_text(open_page(runs.paths["forced"]), "#outcome")
    page = open_page(runs.project.dataset.get_live_release().report)
    assert (get_text(page, "#outcome"), page.locator("nav a").count()) == (expected, 0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_history_has_four_plots(runs, open_page, layout):
    page = open_page(runs.history, layout)
    titles = page.locator("section:has(svg:visible) h2").all_inner_texts()
    assert titles == ["Quality", "Coverage", "Events", "Run time"]
    assert "The live release is number 3" in get_text(page, "#outcome")
    assert find_layout_faults(page) == []


def test_history_links_each_report_and_back(runs, open_page):
    page = open_page(runs.history)
    assert page.locator("#runs .badge").all_inner_texts() == [*reversed(EXPECTED_TEXTS), "published"]
    for status in ("blocked", "failed"):
        page.locator(f"#runs tr:has(.{status}) a").click()
        assert page.url == runs.paths[status].as_uri()
        page.get_by_role("link", name="History").click()
    assert page.locator("#runs a").count() == 1 + len(runs.paths)


def test_history_plots_event_counts_to_scale(runs, open_page):
    """The runs that reached the gate had 400, 440, 40 (blocked) and 40 events. The dry run is not plotted."""
    chart = open_page(runs.history).locator("#events .wide")
    get_heights = "(elements, name) => elements.map(element => +element.getAttribute(name))"
    bottom, *_, top = chart.locator("line").evaluate_all(get_heights, "y1")
    maximum = int(chart.locator("text[text-anchor=end]").last.text_content())
    *heights, _legend = chart.locator("circle").evaluate_all(get_heights, "cy")
    counts = [maximum * (bottom - height) / (bottom - top) for height in heights]
    assert counts == pytest.approx([400, 440, 40, 40], abs=0.5)
