"""Which runs have a page, and how its comparison with the live release is computed."""

import io
from collections import Counter
from unittest.mock import Mock

import pytest

from recmodels.data.log import Log
from recmodels.locations.secrets import redact_url, reveal_url
from recmodels.pipeline import graph
from recmodels.pipeline.operations.maintenance import clean_lake
from recmodels.pipeline.publishing import page, releasing
from recmodels.pipeline.unchanged import run_if_unchanged
from recmodels.settings import Settings


@pytest.fixture
def reports(monkeypatch):
    """The `Report` of each run that reaches the gate."""
    reports, build_report = [], releasing.build_report
    monkeypatch.setattr(
        releasing, "build_report", lambda *arguments: reports.append(build_report(*arguments)) or reports[-1]
    )
    return reports


def read_last_page(dataset):
    return dataset.list_reports()[-1].read_text()


def read_pairs(split, part):
    return set(Log.load((split / part).directory).to_frame().select("user_id", "item_id").rows())


def test_live_fit_is_scored_on_this_runs_test_users(shop, reports):
    first = shop.run_pipeline("models=trending")
    shop.add_day(), shop.add_day()
    split = shop.run_pipeline("models=trending").selection.split

    live_fit = first.selection.fits[0]
    item_scores = live_fit.load_model("cpu").state["item_scores"].tolist()
    scores = Counter(dict(zip(Log.load(live_fit.log.directory).ids.items, item_scores, strict=True)))
    seen = read_pairs(split, "train") | read_pairs(split, "validation")
    targets, recalls = read_pairs(split, "test") - seen, []
    for user in {user for user, _ in targets} & {user for user, _ in seen}:
        listed = [item for item, _ in scores.most_common() if (user, item) not in seen][:5]
        items = {item for other, item in targets if other == user}
        recalls.append(len(items.intersection(listed)) / len(items))
    quality = reports[-1].live.quality
    assert (quality.user_count, quality.is_refit) == (len(recalls), False)
    assert quality.metrics["recall"].live == pytest.approx(sum(recalls) / len(recalls))


def test_live_blend_is_compared_after_clean(shop, reports):
    overrides = "models=blend", 'blend.members=["svd", "trending"]'
    shop.run_pipeline(*overrides)
    clean_lake(shop.load_settings())
    shop.add_day()
    shop.run_pipeline(*overrides)
    assert reports[-1].live.quality.metrics["ndcg"].live > 0


def test_live_fit_that_has_seen_the_test_part_is_not_scored(shop, reports):
    shop.run_pipeline("models=popular")
    shop.run_pipeline("models=popular", "split.window_days=9")
    assert reports[-1].live.quality is None
    shop.run_pipeline("split.window_days=12", force=True)
    assert reports[-1].live.quality.is_refit


def test_rerun_of_unused_stage_publishes_nothing(project):
    (live,) = project.publish_days(1)
    project.add_day()
    assert "No model of this run uses the stage svd" in project.run_cli("run --rerun svd")
    assert project.dataset.list_releases() == [live]
    assert "nothing was rerun or published" in read_last_page(project.dataset)
    assert "Published release" in project.run_cli("run --rerun svd --rerun publish")


def test_missing_source_and_refused_output_have_pages(project):
    project.run_pipeline()
    project.run_pipeline("absent.csv", exit_code=1)
    assert "absent.csv: no such file" in read_last_page(project.dataset)
    project.run_pipeline("--output lists.xml", exit_code=1)
    assert "must end in" in read_last_page(project.dataset)


def test_unexpected_error_has_page_without_secrets(shop, monkeypatch):
    url = reveal_url(redact_url("postgresql://shop:hunter2-password@127.0.0.1/shop"))
    monkeypatch.setattr(graph, "select_model", Mock(side_effect=RuntimeError(f"cannot reach {url}")))
    with pytest.raises(RuntimeError):
        shop.run_pipeline()
    assert "RuntimeError: cannot reach postgresql://shop:***@" in read_last_page(shop.dataset)


def test_unwritable_page_does_not_fail_published_run(project, monkeypatch, caplog):
    monkeypatch.setattr(page, "update_history", Mock(side_effect=OSError("disk full")))
    assert "Published release" in project.run_pipeline()
    assert "was not written: disk full" in caplog.text


def test_abandoned_shortcut_writes_no_page(project):
    project.run_pipeline()
    project.add_day()
    assert run_if_unchanged(Settings.load(str(project.config), lake=project.lake), io.StringIO()) is None
    assert len(project.dataset.read_record("history")["runs"]) == len(project.dataset.list_reports()) == 1
