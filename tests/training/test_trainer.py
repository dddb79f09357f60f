import logging
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from recmodels.errors import TrainingError
from recmodels.models.registry import MODELS
from recmodels.training import trainer
from recmodels.training.network import Network
from tests.clustered_log import build_clustered_log, fit_model, get_default_fit


def test_early_stopping_selects_best_epoch():
    _, fit = fit_model("lightgcn", {"epochs": 500, "patience": 2, "similarity": "cosine"})
    assert (
        fit.selected_settings["epochs"]
        == max(fit.curve, key=lambda row: row["ndcg"])["epoch"]
        == fit.curve[-3]["epoch"]
    )


def test_training_raises_on_non_finite_loss():
    with pytest.raises(TrainingError, match=r"the loss is .* lower its `rate`"):
        fit_model("lfm", {"rate": 1e30})


def test_training_reports_progress_and_remaining_time(monkeypatch, caplog):
    monkeypatch.setattr(trainer, "REPORT_SECONDS", 0)
    fractions = []
    with caplog.at_level(logging.INFO, "recmodels"):
        fit_model("lfm", {"epochs": 4, "l2": 0.1}, report_progress=fractions.append)
    assert fractions == [0.25, 0.5, 0.75, 1, 1]
    assert "epoch 2 of 4" in caplog.text
    assert "s left" in caplog.text


def test_pair_budget_stops_training_and_adds_note():
    _, fit = fit_model("lfm", {"pair_budget": 3 * len(build_clustered_log()[0])})
    assert fit.curve[-1]["epoch"] == 3
    assert "`pair_budget`" in fit.notes[0]


def test_warm_start_reuses_state_and_initializes_new_rows():
    _, cold = get_default_fit("biinfgcn")
    warm_state = {name: array.copy() for name, array in cold.state.items()}
    warm_state["user_left"][:3] = warm_state["item_right"][:3] = np.nan
    _, warm = fit_model("biinfgcn", {"warm_epochs": 1}, warm_state=warm_state)
    assert all(np.isfinite(array).all() for array in warm.state.values())
    assert np.corrcoef(warm.state["item_left"].ravel(), cold.state["item_left"].ravel())[0, 1] > 0.95


def test_models_import_without_pipeline_dependencies():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['polars', 'prefect', 'gensim', 'sklearn', 'safetensors']));"
        "from recmodels.models.registry import MODELS, get_model_class; print(len([*map(get_model_class, MODELS)]))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code])) == len(MODELS)


def test_slow_checkpoints_take_at_most_five_percent_of_a_fit(monkeypatch):
    """On a simulated clock, an epoch takes 100 s and a checkpoint 30 s."""
    clock = SimpleNamespace(seconds=0, save_seconds=0)

    class SlowCheckpoint:
        def load(self):
            return None

        def save(self, arrays):
            clock.seconds += 30
            clock.save_seconds += 30

    def start_epoch(network):
        clock.seconds += 100

    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(Network, "start_epoch", start_epoch)
    fit_model("lfm", {"epochs": 60, "l2": 0.1}, checkpoint=SlowCheckpoint(), validation=None)
    assert 0.02 < clock.save_seconds / clock.seconds <= 0.05


def test_pair_budget_is_shared_by_the_runs_that_select_a_setting(monkeypatch):
    epochs, pair_count = [], len(build_clustered_log()[0].to_histories().items)
    monkeypatch.setattr(Network, "start_epoch", lambda network: epochs.append(network.settings.l2))
    _, fit = fit_model("lfm", {"epochs": 10, "pair_budget": 16 * pair_count})
    assert epochs == [0.3] * 10 + [0.2] * 6 and fit.is_truncated
