import torch

from recmodels.models.towers.ultragcn import find_item_neighbours
from tests.reference import (
    TRAIN,
    R,
)


def test_find_item_neighbours_returns_top_k_omegas():
    gram = R.T @ R
    totals = gram.sum(1)
    omegas = gram / (totals - gram.diagonal())[:, None] * (totals[:, None] / totals).sqrt()
    omegas.fill_diagonal_(0)
    torch.testing.assert_close(find_item_neighbours(TRAIN, 3)[1], omegas.topk(3).values)
