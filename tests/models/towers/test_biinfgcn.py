import numpy as np
import pytest
import torch
from torch.nn.functional import logsigmoid, normalize

from recmodels.models.towers.biinfgcn import BiInfGCN, BiInfGCNSettings, TwinTowers
from recmodels.ranking.model import FitContext
from tests.reference import (
    ITEM_COUNT,
    TRAIN,
    USER_COUNT,
    R,
    assert_values_and_gradients_close,
    create_generator,
    propagate_naively,
    sample_vectors,
)


@pytest.mark.parametrize("reading", [{}, {"pool": "mean"}, {"mutual": "symmetric"}, {"reduction": "sum"}])
def test_paper_preset_loss_matches_equation_19(reading):
    settings = BiInfGCNSettings.from_overrides(
        "biinfgcn", {"preset": "paper", "dimensions": 4, "l2": 0.1, "right_l2": 0.1, **reading}
    )
    line = {"item_vectors": sample_vectors(ITEM_COUNT, 3).detach().numpy()}
    network = TwinTowers(settings, FitContext(TRAIN, features={"line": line}))
    first_layer, right = (network.parameters[name].requires_grad_() for name in ("left", "right"))
    batch, left, losses = (
        next(network.build_sampler().iterate_batches(create_generator())),
        propagate_naively(first_layer, [0.2] * 5),
        [],
    )
    for u, i, j in zip(batch.rows, batch.items, batch.negatives, strict=True):
        pool = torch.mean if "pool" in reading else torch.sum
        a, b = left[u] @ left[USER_COUNT:].T, pool(right[R[u] > 0], 0) @ right.T
        terms = [logsigmoid(scores[i] - scores[j]) for scores in (a, b, a + b)]
        gaps = [a[i] - b[i], b[i] - a[i]] if "mutual" in reading else [a[i] - b[i]]
        terms.append(sum(map(logsigmoid, gaps)) / len(gaps))
        penalized_vectors = [
            first_layer[u],
            first_layer[USER_COUNT + i],
            first_layer[USER_COUNT + j],
            right[i],
            right[j],
        ]
        losses.append(-sum(terms) / 4 + 0.1 * sum(x @ x for x in penalized_vectors) / 2)
    expected = sum(losses) / (1 if "reduction" in reading else len(losses))
    assert_values_and_gradients_close(network.compute_loss(batch), expected, first_layer, right)


@pytest.mark.parametrize("towers", ["both", "right"])
def test_zero_right_rate_keeps_unscaled_line_vectors(towers):
    overrides = {"preset": "paper", "epochs": 3, "right_rate": 0, "right_length": None, "towers": towers}
    line = {"item_vectors": sample_vectors(ITEM_COUNT, 3).detach().numpy()}
    result = BiInfGCN.fit(
        BiInfGCNSettings.from_overrides("biinfgcn", overrides), FitContext(TRAIN, {"line": line})
    )
    np.testing.assert_array_equal(result.state["item_right"], sample_vectors(ITEM_COUNT, 3).detach())


def test_left_sgd_steps_along_the_gradient():
    overrides = {"preset": "paper", "dimensions": 4, "epochs": 1, "left_optimiser": "sgd", "rate": 0.5}
    settings = BiInfGCNSettings.from_overrides("biinfgcn", overrides)
    context = FitContext(TRAIN, {"line": {"item_vectors": sample_vectors(ITEM_COUNT, 3).detach().numpy()}})
    network = TwinTowers(settings, context)
    left = network.parameters["left"].requires_grad_()
    network.compute_loss(next(network.build_sampler().iterate_batches(network.generator))).backward()
    actual = torch.from_numpy(BiInfGCN.fit(settings, context).state["item_left"])
    torch.testing.assert_close(actual, (left - 0.5 * left.grad)[USER_COUNT:])


def test_default_loss_matches_leave_one_out_softmax():
    overrides = {"dimensions": 4, "similarity": "cosine", "precision": "float32", "steps": 1, "right_l2": 0}
    line = {"item_vectors": sample_vectors(ITEM_COUNT, 3).detach().numpy()}
    network = TwinTowers(BiInfGCNSettings(**overrides), FitContext(TRAIN, features={"line": line}))
    first_layer, right = (network.parameters[name].requires_grad_() for name in ("left", "right"))
    left, norms, losses = normalize(propagate_naively(first_layer, [0.5, *[1 / 6] * 3])), R.sum(0) ** 0.2, []
    for u, i in R.nonzero():
        a = left[u] @ left[USER_COUNT:].T * norms / (R * norms).sum() * R.sum() / 0.2
        pool, size = right[R[u] > 0].sum(0), R[u].sum().sqrt()
        for positive, scores in ((a[i], a), ((pool - right[i]) @ right[i] / size, pool @ right.T / size)):
            losses.append(-torch.cat([positive[None], scores[R[u] == 0]]).log_softmax(0)[0])
    actual = network.compute_loss(next(network.build_sampler().iterate_batches(create_generator())))
    assert_values_and_gradients_close(
        actual, sum(losses) / len(losses), first_layer, right, atol=1e-4, rtol=1e-4
    )
