import torch

from recmodels.models.linear.ease import EASE, EASESettings, solve_ease
from tests.reference import (
    ITEM_COUNT,
    USER_COUNT,
    R,
    create_generator,
    fit_and_score,
)


def test_ease_scores_match_per_item_ridge_regression():
    expected = torch.zeros(USER_COUNT, ITEM_COUNT)
    for item in range(ITEM_COUNT):
        others = R[:, torch.arange(ITEM_COUNT) != item]
        gram = others.T @ others + 3 * torch.eye(ITEM_COUNT - 1)
        expected[:, item] = others @ torch.linalg.solve(gram, others.T @ R[:, item])
    torch.testing.assert_close(fit_and_score(EASE, EASESettings(l2=3, dropout=0, damping=0)), expected)


def test_solve_ease_with_cross_gram_matches_ridge_regression():
    targets = R * torch.rand(R.shape, generator=create_generator())
    weights = solve_ease(R.T @ R, 2.0, 0, R.T @ targets)
    for item in range(ITEM_COUNT):
        others = R * (torch.arange(ITEM_COUNT) != item)
        expected = torch.linalg.solve(
            others.T @ others + 2 * torch.eye(ITEM_COUNT), others.T @ targets[:, item]
        )
        torch.testing.assert_close(weights[:, item], expected)
