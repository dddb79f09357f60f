import polars as pl
import pytest

from recmodels.pipeline.model_selection.tuning import tune_models
from recmodels.pipeline.publishing.releasing import GateBlockedError


def read_trials(shop, name):
    (trials,) = shop.dataset.read_record(f"trials-{name}").values()
    return trials


def test_run_applies_tuned_settings_below_user_overrides(shop):
    overrides = "models=item-knn", "item-knn.neighbours=5"
    tune_models(shop.load_settings(*overrides), max_trials=2)
    assert all(values.keys() == {"damping"} for values, _ in read_trials(shop, "item-knn"))

    shop.dataset.write_record("tuned", {"item-knn": {"neighbours": 40, "damping": 0.25}})
    shop.run_pipeline(*overrides)
    published_settings = shop.dataset.get_live_release().manifest["models"]["item-knn"]
    assert (published_settings["neighbours"], published_settings["damping"]) == (5, 0.25)


def test_tuning_replaces_poor_defaults(shop, monkeypatch):
    from recmodels.models.towers.lfm import LFMSettings

    resolve = LFMSettings.from_overrides
    monkeypatch.setattr(
        LFMSettings, "from_overrides", lambda name, values: resolve(name, {"rate": 1e-9, **values})
    )
    tune_models(shop.load_settings("models=lfm", "lfm.epochs=10"), max_trials=3)
    assert (
        shop.dataset.read_record("tuned")["lfm"]
        == max(read_trials(shop, "lfm"), key=lambda trial: trial[1]["search"])[0]
    )


def test_paper_preset_is_neither_tuned_nor_overridden(shop):
    overrides = "models=ease", "ease.preset=paper"
    shop.run_pipeline(*overrides)
    expected = shop.dataset.get_live_release().manifest["models"]["ease"]
    shop.dataset.write_record("tuned", {"ease": {"l2": 3.0}})
    assert "not searched" in tune_models(shop.load_settings(*overrides), max_trials=2)
    assert shop.dataset.read_record("tuned") == {"ease": {"l2": 3.0}}
    shop.run_pipeline(*overrides)
    assert shop.dataset.get_live_release().manifest["models"]["ease"] == expected


def test_gate_blocks_poor_tuned_settings_and_names_their_file(shop):
    live = shop.run_pipeline("models=item-knn").release
    shop.dataset.write_record("tuned", {"item-knn": {"neighbours": 1, "damping": 1.0}})
    with pytest.raises(GateBlockedError, match=r"(?s)live settings.*delete .*tuned\.json"):
        shop.run_pipeline("models=item-knn", "gate.max_drop=0", "gate.confidence=0.5")
    assert shop.dataset.get_live_release().directory == live


def test_trials_resume_and_stop_at_time_budget(shop):
    tune_models(shop.load_settings(), max_trials=2)
    first = read_trials(shop, "svd")
    assert "2 trials" in tune_models(shop.load_settings(), minutes=1e-9, max_trials=5)
    tune_models(shop.load_settings(), max_trials=5)
    assert (len(read_trials(shop, "svd")), read_trials(shop, "svd")[:2]) == (5, first)


def test_test_events_do_not_affect_trials(shop):
    tune_models(shop.load_settings(), max_trials=3)
    expected, is_late = read_trials(shop, "svd"), pl.col("time") > pl.col("time").max() - pl.duration(days=2)
    item = next(name for name in shop.events.columns if "item" in name or "product" in name)
    shop.edit_log(
        lambda log: log.with_columns(
            pl.when(is_late).then(pl.col(item).reverse()).otherwise(item).alias(item)
        )
    )
    tune_models(shop.load_settings(), max_trials=3)
    assert read_trials(shop, "svd") == expected
