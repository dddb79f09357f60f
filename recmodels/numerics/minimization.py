"""Minimization of a differentiable function of one tensor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize
import torch
from torch import Tensor
from torch.optim.adam import adam

from recmodels.numerics.parallel import map_in_threads

LEARNING_RATE = 0.03
ADAM_OPTIONS: dict[str, Any] = {
    "fused": True,
    "amsgrad": False,
    "beta1": 0.9,
    "beta2": 0.99,
    "weight_decay": 0,
    "eps": 1e-8,
    "maximize": False,
}


def minimize_by_lbfgs(
    compute_loss: Callable[[Tensor], Tensor], initial_points: Sequence[Tensor], max_iterations: int
) -> Tensor:
    """The minimum that is reached from each of `initial_points`, stacked."""
    from threadpoolctl import threadpool_limits

    def compute_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.from_numpy(point).float().view_as(initial_points[0]).requires_grad_()
        loss = compute_loss(parameters)
        return loss.item(), torch.autograd.grad(loss, parameters)[0].double().numpy().ravel()

    def minimize_loss(initial: Tensor) -> Tensor:
        options = {"jac": True, "method": "L-BFGS-B", "options": {"maxiter": max_iterations}}
        solution = scipy.optimize.minimize(compute_gradient, initial.double().numpy().ravel(), **options)
        return torch.from_numpy(solution.x).float().view_as(initial)

    with threadpool_limits(1, "blas"):  # SciPy's idle threads would spin on the cores that torch needs
        return torch.stack(map_in_threads(minimize_loss, initial_points))


def minimize_by_adam(
    compute_loss: Callable[[Tensor, slice], Tensor], initial: Tensor, batches: Sequence[slice]
) -> Tensor:
    """The parameters after a step on each of `batches`, at a rate that falls linearly to 0."""
    parameters = initial.requires_grad_()
    means, variances, step_count = torch.zeros_like(initial), torch.zeros_like(initial), torch.zeros(())
    for step, rows in enumerate(batches):
        gradients = [*torch.autograd.grad(compute_loss(parameters, rows), parameters)]
        rate = LEARNING_RATE * (1 - step / len(batches))
        # The functional form, because `torch.optim.Adam` takes seconds to import the compiler.
        adam([parameters], gradients, [means], [variances], [], [step_count], lr=rate, **ADAM_OPTIONS)
    return parameters.detach()
