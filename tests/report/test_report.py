import base64
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import polars as pl
import pytest

from recmodels.data.log import Log
from recmodels.report import (
    Report,
    RunOutcome,
    build_plots,
    format_leaderboard_markdown,
    render_page,
    render_report,
)
from recmodels.report.markdown import format_gate_markdown
from tests.browser import find_layout_faults

RUN_ID = "20240102T030405.000000Z"
USER = "<script>document.title = 'ran'</script>"
ITEM = '"><img src=x onerror="document.title = \'ran\'">'
TITLE = "**bold** [link](x) &amp; </li></ol><h1>{{ 7 * 7 }}"


@pytest.fixture
def report(build_result, sample_ndcg):
    default_fit = {"chosen": {}, "curve": [], "notes": [], "start": None}
    curve = [{"epoch": epoch, "ndcg": ndcg} for epoch, ndcg in ((1, 0.1), (2, 0.3), (3, 0.2))]
    counts = {"files": 2, "rows": 1234, "events": 1200, "users": 1, "items": 2, "first": None, "last": None}
    return Report(
        data=counts | {"columns": [f"log.csv: item = {ITEM}"], "dropped": {"a return": 33, "unreadable": 1}},
        split={"kind": "random", "events": {"train": 1000, "validation": 120, "test": 80}},
        results=[
            build_result(name, **{part: sample_ndcg(mean) for part in ("validation", "judged", "test")})
            for name, mean in (("lightgcn", 0.25), ("blend", 0.375))
        ],
        winner="blend",
        contender_count=2,
        verdict={"passed": False, "checks": [{"name": "Coverage", "outcome": "blocked", "detail": TITLE}]},
        log=Log.from_frame(pl.DataFrame({"user_id": [USER], "item_id": ["seen"]})),
        lists=pl.DataFrame({"user_id": [USER], "item_id": [ITEM], "rank": [1]}),
        catalogue=pl.DataFrame({"item_id": [ITEM], "title": [TITLE]}),
        rejected=pl.DataFrame({"file": ["log.csv"], "row": [7], "reason": [USER]}),
        fits={
            "lightgcn": default_fit
            | {
                "chosen": {"epochs": 2, "l2": 1, "trend": 0.5},
                "validated": ["trend"],
                "curve": curve,
                "notes": ["sampled 5 users"],
            },
            "blend": default_fit | {"feature_weights": {"lightgcn": 0.75, "trending": -0.25}},
        },
        refits={"lightgcn": default_fit | {"notes": ["sampled 5 users", "stopped early"]}},
        edges={"kind": "co-occurring", "edges": 40},
        timings=[
            SimpleNamespace(stage=stage, seconds=seconds, cached=cached)
            for stage, seconds, cached in (("train", 1.5, False), ("ingest", 4, True), ("train", 2, False))
        ],
    )


@pytest.fixture
def open_report(open_page, tmp_path):
    def open_report(report, **options):
        outcome = RunOutcome(dataset="shop", run=RUN_ID, status="blocked", verdict=report.verdict)
        (tmp_path / "report.html").write_text(render_page(outcome, render_report(report)), "utf-8")
        return open_page(tmp_path / "report.html", **options)

    return open_report


def get_section_text(page, section):
    return " ".join(page.inner_text(f"#{section}").split())


def test_report_escapes_ids_and_titles(open_report, report):
    page = open_report(report)
    assert page.title() == "shop: blocked"
    assert (page.locator("script, img, a").count(), page.locator("h1").count()) == (0, 1)
    assert page.locator("#samples bdi").all_inner_texts() == [USER, "seen", TITLE, ITEM]
    assert TITLE in get_section_text(page, "gate")
    assert TITLE in get_section_text(page, "outcome")
    assert ITEM in get_section_text(page, "data")
    assert f"log.csv, row 7 {USER}" in get_section_text(page, "data")


def test_report_sections_contain_expected_values(open_report, report):
    page = open_report(report)
    assert page.locator(".tiles b").all_inner_texts() == ["blend", "0.3750", "1,200", "1"]
    assert page.locator("#leaderboard td.name").all_inner_texts() == ["blend", "lightgcn"]
    assert page.locator("svg:visible").count() == 3
    for section, expected in (
        ("leaderboard", "blend 0.3750 ± 0.02"),
        ("history", "321 to 400 items 80 users"),
        ("bias", "blend 100 37.5% 0.500 50.0%"),
        ("training", "lightgcn 0.750 trending -0.250"),
        ("summary", "blend chosen on validation among 2 models"),
        ("training", "Chosen on validation: epochs = 2; trend = 0.5 Not searched in this fit: l2 = 1"),
        ("training", "lightgcn sampled 5 users lightgcn, on all events stopped early"),
        ("training", "40 edges come from co-occurrence"),
        ("data", "read from 2 files 1,234 dropped in total (2.8%) 34 a return 33 unreadable 1 kept 1,200"),
        ("time", "train 3.50 ingest cached 4.00"),
    ):
        assert expected in get_section_text(page, section)


def test_single_candidate_and_single_epoch_are_not_called_chosen(open_report, report):
    fit = report.fits["lightgcn"] | {"validated": [], "curve": [{"epoch": 2, "ndcg": 0.3}]}
    text = open_report(replace(report, contender_count=1, fits={"lightgcn": fit})).inner_text("main")
    assert "chosen on validation" not in text.lower()
    assert "Not searched in this fit: epochs = 2" in text


@pytest.mark.parametrize("layout", ["phone", "desktop", "print"])
def test_long_names_and_titles_fit_the_layout(open_report, report, layout):
    long_name = "shop_models.experiments.sequential:LongModelName"
    results = [replace(report.results[0], name=long_name), report.results[1]]
    catalogue = report.catalogue.with_columns(title=pl.lit(300 * "W"))
    fits = {long_name: report.fits["lightgcn"], "blend": report.fits["blend"]}
    page = open_report(replace(report, results=results, catalogue=catalogue, fits=fits), layout=layout)
    assert find_layout_faults(page) == []


def test_gate_markdown_escapes_user_text(report):
    expected = (
        r"| **blocked** | Coverage | \*\*bold\*\* \[link\](x) \&amp; \</li\>\</ol\>\<h1\>{{ 7 \* 7 }} |"
    )
    assert format_gate_markdown(report.verdict).splitlines()[2:] == [expected]


def test_report_renders_without_evaluation_or_lists(open_report, report, build_result):
    empty_report = replace(
        report, results=[build_result("blend")], fits={}, lists=report.lists.clear(), catalogue=None
    )
    page = open_report(empty_report)
    assert "Not evaluated" in get_section_text(page, "leaderboard")
    assert "No eligible items to recommend" in get_section_text(page, "samples")
    assert build_plots(empty_report) == []


def test_plot_renders_single_user_with_zero_ndcg(open_report, report, build_result):
    page = open_report(replace(report, results=[build_result("blend", validation=[0], judged=[0])]))
    assert "validation NDCG@20" in page.text_content("#leaderboard .wide svg")


def test_plot_markers_match_axis_ticks(report):
    images = {plot.key: base64.b64decode(plot.uri.partition(",")[2]) for plot in build_plots(report)}
    assert list(images) == ["quality", "history", "curves"]
    image = ElementTree.fromstring(images["quality"])
    ticks = {label.text: float(label.get("x")) for label in image.findall("{*}text")}
    marker_positions = [float(marker.get("cx")) for marker in image.findall("{*}circle")]
    values = [0.3 * (marker - ticks["0"]) / (ticks["0.3"] - ticks["0"]) for marker in marker_positions]
    assert values == pytest.approx([0.375, 0.25], abs=0.001)


def test_markdown_leaderboard_marks_winner(build_result):
    results = [build_result("svd", validation=[0.25] * 2), build_result("ease", validation=[0.5] * 2)]
    assert format_leaderboard_markdown(results, "ease").splitlines()[:3] == [
        "| model | validation NDCG@20 | recall | precision | hit rate | MRR | coverage |",
        "| :-- | --: | --: | --: | --: | --: | --: |",
        "| **ease** (winner) | 0.5000 ± 0.0000 | 0.5000 | 0.5000 | 0.5000 | 0.5000 | 0.5000 |",
    ]


def test_report_and_gate_import_neither_torch_nor_prefect():
    script = "import sys, recmodels.report; print({'torch', 'prefect'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
