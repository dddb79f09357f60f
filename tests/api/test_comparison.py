import polars as pl
import pytest
import scipy.stats

import recmodels
from recmodels.errors import InputError
from recmodels.pipeline.graph import run_pipeline
from recmodels.settings import Settings


def test_values_and_p_values_equal_those_of_separate_runs(shop_data, tmp_path):
    shop_data[0].write_parquet(path := tmp_path / "events.parquet")
    table = recmodels.compare(
        shop_data[0], ["svd", "popular"], k=[7, 3], seeds=[4, 1], baseline="popular", split="random"
    )
    assert table["k"].to_list() == [3, 3, 3, 7, 7, 7]
    assert table.filter(k=7)["validation_ndcg"].is_sorted(descending=True)

    results = []
    for seed in (4, 1):
        arguments = {"models": ["svd", "popular"], "k": 3, "seed": seed, "split": {"kind": "random"}}
        results += run_pipeline(
            Settings.load(sources=[path], lake=tmp_path / "lake", **arguments), until="evaluate"
        ).results
    tests = {name: [result.test for result in results if result.name == name] for name in ("svd", "popular")}
    row = table.filter(model="svd", k=3).row(0, named=True)
    for metric in ("ndcg", "recall"):
        expected = [test.metrics[3][metric] for test in tests["svd"]]
        assert row[f"{metric}_by_seed"] == expected and expected[0] != expected[1]
        assert row[metric] == pytest.approx(sum(expected) / 2)
        user_means = (
            pl.concat(test.users for test in seeds).to_pandas().groupby("user_id")[metric].mean()
            for seeds in tests.values()
        )
        assert row[f"{metric}_p_value"] == pytest.approx(scipy.stats.ttest_rel(*user_means).pvalue)
    assert table.filter(model="popular")["ndcg_p_value"].is_null().all()


def test_labelled_variants_use_their_own_settings(shop_data):
    variants = {"narrow": ("svd", {"rank": 1}), "wide": ("svd", {"rank": 8}), "copy": ("svd", {"rank": 8})}
    table = recmodels.compare(shop_data[0], variants, k=10, seeds=1, baseline="wide", split="per-user")
    p_values = dict(table.select("model", "ndcg_p_value").rows())
    assert p_values.keys() == variants.keys()
    assert p_values["copy"] == 1 > p_values["narrow"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": [0]}, "k: Input should be greater"),
        ({"seeds": 0}, "at least one of each"),
        ({"baseline": "poplar"}, "baseline: unknown model 'poplar'; the nearest is 'popular'"),
        ({"models": {"a": "ease"}}, r"expected \(model, settings\)"),
        ({"events": pl.DataFrame({"user": ["a"], "item": ["x"]})}, "too few events"),
    ],
)
def test_bad_arguments_raise(arguments, message, shop_data):
    with pytest.raises(InputError, match=message):
        recmodels.compare(**{"events": shop_data[0], "models": "popular", "k": 5} | arguments)
