import logging

import numpy as np
import polars as pl
import pytest

from recmodels.data.log import Ids
from recmodels.lake.arrays import CheckpointFile
from recmodels.models.blend.model import Blend
from recmodels.models.linear.svd import SVD
from recmodels.models.storage import SavedModel
from recmodels.pipeline.fits.warm_start import reindex_state
from recmodels.pipeline.operations.maintenance import clean_lake
from recmodels.ranking.reranker import OUTPUT_WEIGHTS, STATE_PREFIX
from recmodels.training import trainer
from tests.shop import Shop


def test_interrupted_fit_resumes_after_clean_with_identical_lists(shop, monkeypatch, caplog):
    reference_shop, save, saves = Shop(shop.directory / "reference"), CheckpointFile.save, []
    reference_shop.run_pipeline("models=lightgcn")

    def save_and_interrupt(checkpoint, arrays):
        save(checkpoint, arrays)
        saves.append(None)
        if len(saves) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "CHECKPOINT_SHARE", np.inf)
    monkeypatch.setattr(CheckpointFile, "save", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        shop.run_pipeline("models=lightgcn")
    clean_lake(shop.load_settings())
    with caplog.at_level(logging.INFO, "recmodels"):
        shop.run_pipeline("models=lightgcn")
    assert "resuming after epoch 3" in caplog.text
    assert shop.read_lists().equals(reference_shop.read_lists())
    assert not list(shop.lake.glob("checkpoints/*"))


def test_reindex_state_reorders_rows_and_fills_new_ids_with_nan():
    old_ids = Ids(pl.Series(["ann", "cy"]), pl.Series(["hat", "mug"]))
    new_ids = Ids(pl.Series(["ann", "bo", "cy"]), pl.Series(["mug"]))
    rows = np.array([[1.0], [2.0]])
    state = reindex_state({"user_left": rows, "item_left": rows, "layer": rows}, old_ids, new_ids)
    np.testing.assert_array_equal(state["user_left"], [[1], [np.nan], [2]])
    np.testing.assert_array_equal(state["item_left"], [[2]])
    np.testing.assert_array_equal(state["layer"], [[1], [2]])


def test_fit_selects_settings_without_comparison_users(shop, monkeypatch):
    selecting_users, fit = [], SVD.fit

    def record_users(settings, context):
        if context.validation:
            selecting_users.extend(context.validation.histories.users)
        return fit(settings, context)

    monkeypatch.setattr(SVD, "fit", record_users)
    result = next(result for result in shop.run_pipeline("models=svd").results if result.name == "svd")
    train_users = pl.read_parquet(
        next(shop.lake.glob("artifacts/*/validation")).parent / "train/users.parquet"
    )
    selecting_ids = set(train_users["user_id"].gather(selecting_users))
    assert selecting_ids == set(result.validation.users["user_id"]) - set(result.judged.users["user_id"])


def test_blend_refit_publishes_refit_state_of_evaluation_fit(shop, monkeypatch):
    fit_results, fit = [], Blend.fit

    def record_result(settings, context):
        fit_results.append(fit(settings, context))
        return fit_results[-1]

    monkeypatch.setattr(Blend, "fit", record_result)
    release_directory = shop.run_pipeline("models=blend", "blend.members=['ease', 'popular']").release
    evaluation_result, _ = fit_results
    published_state = SavedModel(release_directory / "model").load_state()
    assert {OUTPUT_WEIGHTS, f"{STATE_PREFIX}member.ease"} <= evaluation_result.refit_state.keys()
    for name, expected in evaluation_result.refit_state.items():
        np.testing.assert_array_equal(published_state[name], expected)
    assert not np.array_equal(published_state[OUTPUT_WEIGHTS], evaluation_result.state[OUTPUT_WEIGHTS])
