import torch
from torch.nn.functional import normalize

from recmodels.models.neighbours.item_knn import ItemKNN, ItemKNNSettings
from tests.reference import (
    R,
    fit_and_score,
)


def test_item_knn_scores_match_sum_of_cosines():
    cosines = (normalize(R.T) @ normalize(R.T).T).fill_diagonal_(0)
    torch.testing.assert_close(fit_and_score(ItemKNN, ItemKNNSettings()), R @ cosines)
