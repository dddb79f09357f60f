import math

import numpy as np
import polars as pl
import pytest

from recmodels.data.holdout import HoldoutSet
from recmodels.data.log import Log
from recmodels.evaluation.evaluator import evaluate_model
from recmodels.evaluation.results import Result
from recmodels.models.popularity.popular import Popular
from recmodels.ranking.model import FitContext
from recmodels.ranking.settings import ModelSettings

RANK_2_GAIN = 1 / math.log2(3)


def build_log(**histories):
    rows = [(user, item) for user, items in histories.items() for item in items]
    return Log.from_frame(pl.DataFrame(rows, {"user_id": pl.String, "item_id": pl.String}, orient="row"))


TRAIN = build_log(p="a", q="ab", r="abc", s="abcd", t="abcde")
VALIDATION = build_log(p="c", q="ca", unknown_user="a")
TEST = build_log(p="dz", unknown_user="b")


def fit_and_evaluate(model_class=Popular, validation=VALIDATION, test=TEST, **options):
    state = model_class.fit(ModelSettings(), FitContext(TRAIN.to_histories())).state
    model = model_class(ModelSettings(), state)
    return evaluate_model("popular", model, TRAIN, validation, test, k=2, **options)


def test_validation_metrics_match_known_values():
    quality = fit_and_evaluate().validation  # p gets b, c; q gets c, d
    assert quality.users.rows() == [("p", 1, pytest.approx(RANK_2_GAIN), 1), ("q", 2, 1, 1)]
    assert quality.metrics[2]["coverage"] == 3 / 5
    assert quality.bias == pytest.approx(
        {"head_listed": 0, "head_chosen": 0, "gini": 0.625, "items_listed": 3}
    )


def test_evaluation_on_test_part_uses_validation_history_and_counts_unknown_items_as_misses():
    quality = fit_and_evaluate().test  # p gets b, d; unknown_user, with a from validation, gets b, c
    assert quality.users.rows() == [
        ("p", 2, pytest.approx(RANK_2_GAIN / (1 + RANK_2_GAIN)), 0.5),
        ("unknown_user", 1, 1, 1),
    ]


def test_evaluation_respects_keep_seen():
    quality = fit_and_evaluate(keep_seen=True).validation  # both get a, b
    assert quality.users["recall"].to_list() == [0, 0.5]
    assert (quality.bias["head_listed"], quality.bias["head_chosen"]) == (0.5, pytest.approx(1 / 3))


def test_judged_users_exclude_selection_half():
    validation = build_log(p="e", q="e", r="e", s="e")
    result = fit_and_evaluate(validation=validation)
    selection_half, _ = HoldoutSet.from_logs(TRAIN, validation, TRAIN.ids).split_in_half()
    selection_ids = validation.ids.users.gather(selection_half.user_indices)
    assert len(selection_ids) == 2
    assert result.judged.users.equals(
        result.validation.users.remove(pl.col("user_id").is_in(list(selection_ids)))
    )


def test_rmse_uses_only_rated_pairs():
    class ConstantRatingModel(Popular):
        def predict_ratings(self, histories, rows, items):
            return np.full(len(items), 3.0)

    rated_log = Log.from_frame(
        build_log(p="c", q="c", r="e").to_frame().with_columns(rating=pl.Series([5, None, 2]))
    )
    assert fit_and_evaluate(ConstantRatingModel, rated_log).validation.rmse == pytest.approx(math.sqrt(2.5))
    assert fit_and_evaluate(Popular, rated_log).validation.rmse is None


def test_result_round_trips_through_save_and_load(tmp_path):
    result = fit_and_evaluate(test=build_log())
    result.save(tmp_path)
    loaded = Result.load(tmp_path)
    assert (loaded.name, loaded.k, loaded.test) == ("popular", 2, None)
    assert loaded.validation.metrics == result.validation.metrics
    assert loaded.judged.users.equals(result.judged.users)


def test_group_by_history_length_returns_quantile_groups(build_result):
    groups = build_result("ease", test=[0, 0.2, 0.5, 0.7, 1]).test.group_by_history_length(3)
    assert [(group["label"], group["users"], group["ndcg"].mean) for group in groups] == [
        ("1 to 2", 2, 0.1),
        ("3 to 4", 2, 0.6),
        ("5", 1, 1),
    ]
