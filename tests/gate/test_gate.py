"""Tests of the gate's list, quality and catalogue checks."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from recmodels.data.catalogue import CATALOGUE_SCHEMA
from recmodels.data.log import Log
from recmodels.data.settings import DataSettings
from recmodels.gate import (
    GateSettings,
    LiveRelease,
    Proposal,
    format_block_reasons,
    get_expected_recall,
    run_catalogue_gate,
    run_gate,
)
from recmodels.scenarios.settings import ListSettings

IDS = [str(index) for index in range(100)]
LOG = Log.from_frame(pl.DataFrame({"user_id": IDS, "item_id": IDS}))
LISTS = pl.DataFrame({"user_id": IDS, "item_id": IDS[::-1], "rank": 1, "score": 1.0})
LIVE = LiveRelease(LOG, LISTS, 1, recall=0.3)
SINGLE_ITEM_LISTS = LISTS.with_columns(item_id=pl.lit("0"))


def run_default_gate(lists=LISTS, results=(), winner="ease", live=LIVE, **options):
    defaults = {"catalogue": CATALOGUE_SCHEMA.to_frame(), "data": DataSettings(), "filters": ListSettings()}
    proposal = Proposal(
        events=LOG, log=LOG, lists=lists, results=results, winner=winner, **defaults | options
    )
    return run_gate(proposal, live, GateSettings())


def get_outcome(name, *arguments, **options):
    verdict = run_default_gate(*arguments, **options)
    (check_outcome,) = (check["outcome"] for check in verdict["checks"] if check["name"] == name)
    assert verdict["passed"] == (check_outcome != "blocked")
    return check_outcome


def test_verdict_is_json_serializable_and_lists_block_reasons():
    assert run_default_gate()["passed"]
    verdict = json.loads(json.dumps(run_default_gate(LISTS.head(50))))
    assert (
        format_block_reasons(verdict)
        == "Filled lists: 50 of 100 users have a list, compared with 100% in the live release"
    )


def test_filled_lists_outcome_depends_on_empty_list_count():
    assert get_outcome("Filled lists") == "passed"
    assert get_outcome("Filled lists", LISTS.head(99)) == "reported"
    assert get_outcome("Filled lists", LISTS.clear(), live=None) == "blocked"


def test_list_checks_compare_with_refiltered_live_lists():
    live_with_half_lists, live_with_single_item = (
        replace(LIVE, refiltered_lists=lists) for lists in (LISTS.head(50), SINGLE_ITEM_LISTS)
    )
    assert get_outcome("Filled lists", LISTS.head(50), live=live_with_half_lists) == "reported"
    assert get_outcome("Filled lists", LISTS.head(20), live=live_with_half_lists) == "blocked"
    assert get_outcome("Coverage", SINGLE_ITEM_LISTS, live=live_with_single_item) == "passed"
    assert get_outcome("Coverage", SINGLE_ITEM_LISTS, live=live_with_half_lists) == "blocked"


@pytest.mark.parametrize("score", [np.nan, np.inf, -np.inf, None])
def test_finite_scores_blocks_non_finite_score(score):
    assert (
        get_outcome("Finite scores", LISTS.with_columns(score=pl.Series([*[1.0] * 99, score]))) == "blocked"
    )


def test_coverage_blocks_decrease_unless_consistent_with_evaluation(build_result, sample_ndcg):
    assert get_outcome("Coverage") == "passed"
    assert get_outcome("Coverage", SINGLE_ITEM_LISTS) == "blocked"
    assert get_outcome("Coverage", SINGLE_ITEM_LISTS, live=None) == "skipped"
    for item_count, recall, expected in ((1, 0.3, "reported"), (100, 0.3, "blocked"), (1, 0.05, "blocked")):
        assert (
            get_outcome(
                "Coverage", SINGLE_ITEM_LISTS, [build_result("ease", item_count, test=sample_ndcg(recall))]
            )
            == expected
        )


def test_coverage_compares_lists_at_common_length():
    longer_lists = pl.concat([SINGLE_ITEM_LISTS, LISTS.with_columns(pl.col("rank") + 1)])
    assert get_outcome("Coverage", SINGLE_ITEM_LISTS, live=LiveRelease(LOG, longer_lists, 2)) == "passed"


@pytest.mark.parametrize(
    ("ndcg", "user_count", "expected"),
    [(0.4, 400, "passed"), (0.15, 400, "blocked"), (0.15, 4, "passed"), (0.27, 20_000, "reported")],
    ids=["better", "large and significant", "large but not significant", "significant but small"],
)
def test_quality_blocks_only_large_significant_decrease(
    build_result, sample_ndcg, ndcg, user_count, expected
):
    winner, baseline = (
        build_result("ease", test=sample_ndcg(ndcg, user_count)),
        build_result("trending", test=sample_ndcg(0.3, user_count)),
    )
    assert get_outcome("Quality against trending", results=[winner, baseline]) == expected
    assert get_outcome("Quality against the live settings", results=[winner], incumbent=baseline) == expected


def test_quality_against_trending_uses_accepted_ratio(build_result, sample_ndcg):
    def build_results(ndcg):
        return [build_result("ease", test=sample_ndcg(ndcg)), build_result("trending", test=sample_ndcg(0.3))]

    assert get_outcome("Quality against trending", results=build_results(0.15), live=None) == "reported"
    for previous_release in (None, LIVE):  # a first release and a forced release
        live = replace(
            LIVE, checks=run_default_gate(results=build_results(0.15), live=previous_release)["checks"]
        )
        assert get_outcome("Quality against trending", results=build_results(0.13), live=live) == "reported"
        live = replace(LIVE, checks=run_default_gate(results=build_results(0.13), live=live)["checks"])
        assert get_outcome("Quality against trending", results=build_results(0.11), live=live) == "blocked"


def test_evaluation_blocks_unevaluated_model_on_smaller_log():
    assert get_outcome("Evaluation") == "reported"
    assert get_outcome("Evaluation", live=replace(LIVE, is_evaluated=True)) == "reported"
    assert get_outcome("Evaluation", live=replace(LIVE, log=LOG.concat(LOG), is_evaluated=True)) == "blocked"


def test_quality_uses_validation_without_test_part(build_result, sample_ndcg):
    results = [
        build_result("ease", judged=sample_ndcg(0.1)),
        build_result("trending", judged=sample_ndcg(0.3)),
    ]
    assert get_outcome("Quality against trending", results=results) == "blocked"
    assert get_outcome("Quality against trending", results=[build_result("ease")]) == "skipped"


def test_expected_recall_requires_time_split(build_result):
    winner = build_result("ease", judged=[0.9], test=[0.25, 0.75])
    assert (get_expected_recall(winner, "time"), get_expected_recall(winner, "random")) == (0.5, None)


STOCK_CATALOGUE = pl.DataFrame({"item_id": IDS, "title": "A title", "category": "Toys|Gifts"}).with_columns(
    available=pl.int_range(100) < 90
)
AVAILABLE_LISTS = LISTS.with_columns(item_id=pl.Series((IDS[:90] * 2)[:100]))
LIVE_WITH_STOCK = replace(LIVE, catalogue=STOCK_CATALOGUE, lists=AVAILABLE_LISTS)


@pytest.mark.parametrize(
    ("catalogue", "lists", "expected"),
    [
        (STOCK_CATALOGUE.with_columns(available=pl.int_range(100) >= 30), LISTS, set()),
        (STOCK_CATALOGUE.slice(2), AVAILABLE_LISTS, set()),
        (
            STOCK_CATALOGUE.head(5),
            AVAILABLE_LISTS,
            {"Catalogue titles", "Catalogue categories", "Catalogue availability"},
        ),
        (
            STOCK_CATALOGUE.with_columns(available=pl.lit(None, pl.Boolean)),
            AVAILABLE_LISTS,
            {"Catalogue availability"},
        ),
        (
            STOCK_CATALOGUE.with_columns(category=pl.lit(None, pl.String)),
            AVAILABLE_LISTS,
            {"Catalogue categories"},
        ),
        (STOCK_CATALOGUE.with_columns(available=pl.int_range(100) < 10), AVAILABLE_LISTS, {"Stock"}),
        (STOCK_CATALOGUE.head(90), LISTS, {"Stock"}),
    ],
    ids=[
        "restocked",
        "two removed",
        "truncated",
        "no stock",
        "no categories",
        "sold out",
        "sold-out rows missing",
    ],
)
def test_catalogue_checks_block_data_loss(catalogue, lists, expected):
    for verdict in (
        run_default_gate(lists, live=LIVE_WITH_STOCK, catalogue=catalogue),
        run_catalogue_gate(catalogue, lists, LIVE_WITH_STOCK, GateSettings()),
    ):
        assert {check["name"] for check in verdict["checks"] if check["outcome"] == "blocked"} == expected


def test_catalogue_check_ignores_disabled_column():
    catalogue = STOCK_CATALOGUE.with_columns(available=pl.lit(None, pl.Boolean))
    data = DataSettings(catalogue_available="none")
    assert run_default_gate(live=LIVE_WITH_STOCK, catalogue=catalogue, data=data)["passed"]


def test_filters_check_blocks_only_new_unknown_category():
    filters = ListSettings(deny_categories=["GIFTS", "Toy"])
    verdict = run_default_gate(catalogue=STOCK_CATALOGUE, filters=filters)
    assert "unknown category 'toy'; the nearest is 'toys'" in format_block_reasons(verdict)
    live = replace(LIVE, filters=filters)
    assert get_outcome("Filters", catalogue=STOCK_CATALOGUE, filters=filters, live=live) == "reported"
