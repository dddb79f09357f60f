"""A small interaction matrix, and helpers that compare optimized code with naive reference implementations."""

import torch

from recmodels.ranking.model import FitContext
from tests.clustered_log import build_random_histories

TRAIN = build_random_histories()
R = torch.tensor(TRAIN.to_matrix().toarray())
USER_COUNT, ITEM_COUNT = R.shape


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def sample_vectors(*shape, seed=0):
    return torch.randn(shape, generator=create_generator(seed)).requires_grad_()


def propagate_naively(first_layer, weights):
    layers = [first_layer]
    for _ in weights[1:]:
        rows = [torch.zeros(first_layer.shape[1]) for _ in first_layer]
        for user, item in R.nonzero():
            norm = (R[user].sum() * R[:, item].sum()).sqrt()
            rows[user] = rows[user] + layers[-1][USER_COUNT + item] / norm
            rows[USER_COUNT + item] = rows[USER_COUNT + item] + layers[-1][user] / norm
        layers.append(torch.stack(rows))
    return sum(weight * layer for weight, layer in zip(weights, layers, strict=True))


def assert_values_and_gradients_close(actual, expected, *inputs, **tolerance):
    """Assert that `actual` and `expected` are close, as are their gradients with respect to `inputs`."""
    torch.testing.assert_close(actual, expected, **tolerance)
    direction = torch.randn(expected.shape, generator=create_generator(9))
    gradients = (torch.autograd.grad((value * direction).sum(), inputs) for value in (actual, expected))
    torch.testing.assert_close(*gradients, **tolerance)


def fit_and_score(model, settings):
    return model(settings, model.fit(settings, FitContext(TRAIN)).state).build_scores(TRAIN).to_dense()
