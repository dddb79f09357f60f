import json
import re
from dataclasses import replace

import polars as pl
import pytest

from recmodels.errors import InputError
from recmodels.models.registry import get_model_class
from recmodels.papers import published
from recmodels.papers.experiments import EXPERIMENTS
from recmodels.papers.reproduction import run_experiments


def read_key_mtimes(shop):
    return {path.name: path.stat().st_mtime_ns for path in (shop.lake / "keys").iterdir()}


def run_and_read(shop, paper, only, *overrides, **options):
    """The Markdown text and the `results.json` of a sweep with one seed."""
    text = run_experiments(paper, shop.load_settings(*overrides), shop.directory / "out", 1, only, **options)
    return text, json.loads((shop.directory / "out" / "results.json").read_text())


def keep_variants(monkeypatch, paper, key, *labels):
    experiment = EXPERIMENTS[paper][key]
    variants = {label: experiment.variants[label] for label in labels}
    monkeypatch.setitem(EXPERIMENTS[paper], key, replace(experiment, variants=variants))


def test_all_variants_have_valid_settings():
    experiments = [experiment for paper in EXPERIMENTS.values() for experiment in paper.values()]
    variants = [variant for experiment in experiments for variant in experiment.list_variants().values()]
    resolved = [
        get_model_class(variant.model).Settings.from_overrides(variant.model, variant.settings)
        for variant in variants
    ]
    assert {settings.preset for settings in resolved} == {"default", "paper"}


def test_tables_have_intervals_and_repeated_sweep_is_cached(shop):
    def run_sweep():
        return run_experiments(
            "biinfgcn", shop.load_settings(), shop.directory / "out", 2, ["order", "convergence"]
        )

    text, key_mtimes = run_sweep(), read_key_mtimes(shop)
    assert re.search(r"\| LINE-1 \| 0\.\d{4} ± \d", text)
    assert "LINE-2" in (shop.directory / "out" / "convergence.svg").read_text()
    assert (run_sweep(), read_key_mtimes(shop)) == (text, key_mtimes)


def test_predefined_test_set_is_scored_unchanged(shop):
    train = [(f"u{user}", f"i{item}") for user in range(40) for item in range(1, 11) if user > 0 or item > 5]
    for name, rows in (("train", train), ("test", [("u0", "i1"), ("u0", "unknown")])):
        pl.DataFrame(rows, ["user", "item"], orient="row").write_csv(shop.directory / f"{name}.csv")
    settings = shop.load_settings(sources=[shop.directory / "train.csv"], test=shop.directory / "test.csv")
    text = run_experiments("graph-mlp", settings, seeds=1, only=["lengths", "shares"])
    assert "| popular |" + " 0.5000 |" * 6 in text
    assert "Not run: the `test` file" in text


def test_shares_experiment_reports_recall_per_training_share(shop, monkeypatch):
    keep_variants(monkeypatch, "graph-mlp", "shares")
    text, _ = run_and_read(shop, "graph-mlp", ["shares"], baselines=["svd"])
    recalls = re.search(r"\| svd \| (.*) \|", text)[1].split(" | ")
    assert len(set(recalls)) == 4


def test_unknown_experiment_error_suggests_nearest_name(shop):
    with pytest.raises(InputError, match="the nearest is 'layers'"):
        run_experiments("biinfgcn", shop.load_settings(), only=["layer"])


def test_baselines_are_refused_without_a_comparison(shop):
    with pytest.raises(
        InputError, match="`models` sets the baselines of baselines, but `only` selects layers"
    ):
        run_experiments("biinfgcn", shop.load_settings(), only=["layers"], baselines=["ease"])


def test_paper_preset_gives_distinct_ablations_and_applies_to_baselines(shop):
    overrides = "biinfgcn.preset=paper", "biinfgcn.epochs=1", "biinfgcn.line.steps=1", "lightgcn.epochs=1"
    only, baselines = ["ablations", "baselines"], ["lightgcn", "popular"]
    text, record = run_and_read(shop, "biinfgcn", only, *overrides, baselines=baselines)
    ablations, comparison = (record["experiments"][key] for key in only)
    assert len({json.dumps(row["settings"]) for row in ablations}) == len(ablations) == 6
    assert {row["label"]: (row["settings"]["preset"], row["settings"].get("loss")) for row in comparison} == {
        "biinfgcn": ("paper", "bpr"),
        "biinfgcn, left tower alone": ("paper", "bpr"),
        "lightgcn": ("paper", "bpr"),
        "popular": ("default", None),
    }
    assert re.search(r"\| lightgcn .* 1 \(limit\) .*`preset=paper`, `loss=bpr`, `dimensions=64`", text)


@pytest.mark.parametrize("k", [7, 20])
def test_results_state_setup_and_published_figures_for_their_k(shop, monkeypatch, k):
    keep_variants(monkeypatch, "biinfgcn", "baselines")
    arguments = shop, "biinfgcn", ["baselines"], "lfm.epochs=1", "lfm.l2=0.1"
    text, record = run_and_read(*arguments, k=k, baselines=["lfm"])
    assert "The paper's" not in text
    assert f"recmodels {record['version']}, code hash {record['code_hash'][:12]}" in text
    assert f"`old.csv`; sources hash {record['data_hashes']['sources'][:12]}" in text
    assert "| Split | time; " in text
    assert "`lfm.l2=0.1`" in text

    monkeypatch.setitem(published.DATASET_COUNTS, "Last.fm", record["counts"])
    text, record = run_and_read(*arguments, k=k, baselines=["lfm"])
    metrics = record["experiments"]["baselines"][0]["measurements"][0]["test"][str(k)]
    published_cell = "0.1773 | " if k == 20 else ""
    assert f"| Pooled recall@{k} |" in text
    assert f"| lfm | {metrics['pooled_recall']:.4f} | {published_cell}{metrics['ndcg']:.4f} |" in text


def test_reading_is_selected_on_validation_and_divergence_is_reported(shop, monkeypatch):
    labels = "sum pool, fixed LINE", "mean pool, fixed LINE", "sum pool"
    keep_variants(monkeypatch, "biinfgcn", "readings", *labels)
    text, record = run_and_read(shop, "biinfgcn", ["readings"], "biinfgcn.right_rate=1e12")
    *trained_rows, diverged_row = record["experiments"]["readings"]
    ndcgs = {row["label"]: row["measurements"][0]["validation"]["20"]["ndcg"] for row in trained_rows}
    assert f"Selected on validation: **{max(ndcgs, key=ndcgs.get)}**" in text
    assert diverged_row["measurements"] == []
    assert re.search("Failed: sum pool. BiInfGCN.* not finite", text)


def test_blend_baseline_is_refitted_with_its_members(shop, monkeypatch):
    keep_variants(monkeypatch, "biinfgcn", "baselines")
    text, _ = run_and_read(
        shop, "biinfgcn", ["baselines"], 'blend.members=["svd","ease"]', baselines=["blend"]
    )
    assert re.search(r"\| blend \| 0\.\d{4} \|", text)
