"""The behaviour that every registered model must have."""

import pytest

from recmodels.errors import TrainingError
from recmodels.models.registry import MODELS
from recmodels.testing import CHECKS, ModelContract
from tests.clustered_log import fit_model, get_default_fit

INAPPLICABLE_CASES = {(name, check) for name in ("popular", "trending") for check in ("learning", "fold_in")}


class SharedFitContract(ModelContract):
    """Uses the short fits that the other tests cache."""

    def fit_model(self, overrides=None, log=None):
        return fit_model(self.name, overrides, log)

    @property
    def default_fit(self):
        return get_default_fit(self.name)


@pytest.mark.parametrize(
    ("name", "check"),
    [(name, check) for name in MODELS for check in CHECKS if (name, check) not in INAPPLICABLE_CASES],
)
def test_model_passes_the_contract(name, check):
    SharedFitContract(name).run_check(check)


@pytest.mark.parametrize("name", ["biinfgcn", "graph-mlp", "lightgcn", "ngcf", "lfm"])
def test_paper_preset_reduces_training_loss(name):
    _, result = fit_model(name, {"preset": "paper", "epochs": 20})
    assert result.curve[-1]["loss"] < result.curve[0]["loss"]


@pytest.mark.parametrize("name", ["ease", "biinfgcn", "lightgcn", "graph-mlp", "lfm", "ngcf", "lda"])
def test_fit_raises_above_the_memory_limit(name, monkeypatch):
    monkeypatch.setattr("recmodels.numerics.memory.get_memory_limit_bytes", lambda: 10_000)
    with pytest.raises(TrainingError, match=r"needs about .* the memory limit is"):
        fit_model(name)
