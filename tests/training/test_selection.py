import numpy as np
import pytest

from recmodels.data.histories import Histories
from recmodels.data.holdout import HoldoutSet
from recmodels.models.popularity.trending import Trending
from recmodels.ranking.model import FitResult
from recmodels.ranking.settings import ModelSettings
from recmodels.training.selection import select_fit


@pytest.mark.parametrize(
    ("user_count", "margin", "expected_index"), [(52, 0, 1), (52, 1, 0), (70, 1, 1), (50, 0, 0)]
)
def test_select_fit_requires_margin_for_later_fit(user_count, margin, expected_index):
    """Fit i ranks item i first. Item 1 is the target of `user_count` of the 100 users."""
    targets = Histories.from_matrix(np.eye(2)[[0] * (100 - user_count) + [1] * user_count])
    holdout = HoldoutSet(Histories.from_matrix(np.zeros((100, 2))), targets, targets.lengths, targets.users)
    fits = [FitResult({"item_scores": scores}) for scores in np.eye(2, dtype=np.float32)]
    assert (
        select_fit(Trending, ModelSettings(), holdout, fits, "cpu", margin).state
        is fits[expected_index].state
    )
