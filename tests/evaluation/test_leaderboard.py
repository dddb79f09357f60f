from recmodels.evaluation.leaderboard import format_leaderboard


def test_format_leaderboard_aligns_columns_and_marks_winner(build_result):
    svd = build_result("svd", validation=[0.1] * 3, test=[0.4, 0.5, 0.6])
    ease = build_result("ease", validation=[0.2] * 3, test=[0.25] * 3)
    assert format_leaderboard([svd, ease], "ease").splitlines() == [
        "  model  validation NDCG@20     test NDCG@20  recall  precision  hit rate     MRR  coverage",
        "* ease      0.2000 ± 0.0000  0.2500 ± 0.0000  0.2500     0.2500    0.2500  0.2500    0.2500",
        "  svd       0.1000 ± 0.0000  0.5000 ± 0.2484  0.5000     0.5000    0.5000  0.5000    0.5000",
        "Validation NDCG is on 3 users. The other columns are at k = 20, on 3 test users. ± is a 95% interval.",
    ]


def test_format_leaderboard_notes_missing_evaluation(build_result):
    results = [build_result("ease"), build_result("trending")]
    assert "Not evaluated" in format_leaderboard(results, "trending")
