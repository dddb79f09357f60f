import pytest

from recmodels.evaluation.selection import select_winner


def test_select_winner_ignores_test_part(build_result, sample_ndcg):
    ease = build_result("ease", validation=sample_ndcg(0.201), test=sample_ndcg(0.01))
    svd = build_result("svd", validation=sample_ndcg(0.2), test=sample_ndcg(0.5))
    assert select_winner([svd, ease]) == "ease"
    assert select_winner([svd, ease], ["svd"]) == "svd"


@pytest.mark.parametrize(("judged", "winner"), [(0.1, "blend"), (0.21, "blend"), (0.3, "ease")])
def test_select_winner_prefers_blend_unless_significantly_worse_on_judged_users(
    build_result, sample_ndcg, judged, winner
):
    other_ndcg = 0.5 if winner == "blend" else 0.01
    blend = build_result("blend", validation=sample_ndcg(0.2), judged=sample_ndcg(0.2), test=sample_ndcg(0.2))
    ease = build_result(
        "ease", validation=sample_ndcg(other_ndcg), judged=sample_ndcg(judged), test=sample_ndcg(other_ndcg)
    )
    assert select_winner([blend, ease]) == winner
    assert select_winner([blend, ease], ["blend"]) == "blend"


def test_select_winner_applies_bonferroni_correction(build_result):
    blend = build_result("blend", judged=[0.5] * 100)
    slightly_better = build_result("ease", judged=[0.4225, 0.6225] * 50)
    others = [build_result(name, judged=[0.1] * 100) for name in ("svd", "lfm", "lda", "cmf", "popular")]
    assert select_winner([blend, slightly_better]) == "ease"
    assert select_winner([blend, slightly_better, *others]) == "blend"


def test_select_winner_returns_best_model_that_outperforms_blend(build_result, sample_ndcg):
    means = {"blend": 0.1, "svd": 0.3, "ease": 0.4}
    assert (
        select_winner([build_result(name, judged=sample_ndcg(mean)) for name, mean in means.items()])
        == "ease"
    )


def test_select_winner_defaults_to_trending_without_evaluation(build_result):
    results = [build_result("ease"), build_result("trending")]
    assert (select_winner(results), select_winner(results, ["ease"])) == ("trending", "ease")
