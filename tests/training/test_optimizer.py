import pytest
import torch

from recmodels.training.optimizer import Optimizer, orthogonalize_matrices
from recmodels.training.subgraph import select_rows


def sample_values(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_orthogonalization_keeps_singular_vectors_and_equalizes_singular_values():
    left, _, right = torch.linalg.svd(sample_values(3, 8, 8))
    matrices = 50 * left * torch.logspace(0, -2, 8) @ right
    actual = left.mT @ orthogonalize_matrices(matrices) @ right.mT
    torch.testing.assert_close(actual, torch.eye(8).expand(3, 8, 8), atol=0.35, rtol=0)


def test_muon_minimizes_an_ill_conditioned_loss():
    expected, parameters = sample_values(2, 8, 8) / 8, {"matrices": torch.zeros(2, 8, 8)}
    optimizer = Optimizer(parameters, 0, muon_rates={"matrices": 0.02}, averaging_power=4)
    for _ in range(150):
        optimizer.step(((parameters["matrices"] - expected) * torch.logspace(0, -1, 8)).square().sum())
    torch.testing.assert_close(optimizer.averages["matrices"], expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_weight_decay_and_polynomial_average_match_their_definitions(is_sparse):
    parameters, reference = {"table": sample_values(4, 3)}, sample_values(4, 3).requires_grad_()
    optimizer = Optimizer(parameters, 0.1, averaging_power=3, weight_decays={"table": 0.5})
    reference_optimizer, expected = torch.optim.AdamW([reference], 0.1, weight_decay=0.5), 0
    for step in range(1, 11):
        table = select_rows(parameters["table"], torch.arange(4)) if is_sparse else parameters["table"]
        optimizer.step(table.sin().sum())
        reference.grad = reference.detach().cos()
        reference_optimizer.step()
        expected += reference.detach() * (step**3 - (step - 1) ** 3) / 10**3
    torch.testing.assert_close(optimizer.averages["table"], expected)
