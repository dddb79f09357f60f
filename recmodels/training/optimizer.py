"""Fused Adam, SGD or Muon on named tensors, with a moving average of the parameters."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

MUON_MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5


class _Method(NamedTuple):
    algorithm: str
    rate: float
    weight_decay: float


class Optimizer:
    """A wrapper of torch's functional Adam. Parameters named in `sgd_rates` use SGD, and in `muon_rates` Muon.

    The average of the parameters decays by `averaging` per step. With `averaging_power` p, step t has a weight
    of about t^(p - 1) instead, so the average spans the same fraction of a short and of a long fit.
    `weight_decays` are decoupled from the gradient, as in AdamW.

    The `torch.optim` classes import the compiler, which takes seconds per process (`benchmarks/primitives.py`).
    """

    def __init__(
        self,
        parameters: dict[str, Tensor],
        rate: float,
        adam_rates: Mapping[str, float] | None = None,
        sgd_rates: Mapping[str, float] | None = None,
        averaging: float = 0.0,
        *,
        averaging_power: float = 0.0,
        muon_rates: Mapping[str, float] | None = None,
        weight_decays: Mapping[str, float] | None = None,
    ) -> None:
        self.parameters, self.averaging, self.averaging_power = parameters, averaging, averaging_power
        self.is_averaged = bool(averaging or averaging_power)
        rates = dict.fromkeys(parameters, rate) | dict(adam_rates or {})
        self.methods = {
            name: _Method(algorithm, named_rate, (weight_decays or {}).get(name, 0))
            for algorithm, named_rates in (("adam", rates), ("sgd", sgd_rates), ("muon", muon_rates))
            for name, named_rate in (named_rates or {}).items()
        }
        self.averages = {
            name: value.detach().clone() if self.is_averaged else value.detach()
            for name, value in parameters.items()
        }
        self.moments = {
            name: (torch.zeros_like(value), torch.zeros_like(value), value.new_zeros(1))
            for name, value in parameters.items()
        }
        self.update_steps = {name: value.new_zeros(len(value), 1) for name, value in parameters.items()}
        """The step at which a sparse gradient last updated each row."""
        for value in parameters.values():
            value.requires_grad_()

    def step(self, loss: Tensor) -> Tensor:
        """Update the parameters and their averages from the gradient of `loss`, and return `loss` detached."""
        gradients = torch.autograd.grad(loss, list(self.parameters.values()), allow_unused=True)
        with torch.no_grad():
            dense_groups = defaultdict(list)
            for (name, value), gradient in zip(self.parameters.items(), gradients, strict=True):
                if gradient is not None and gradient.is_sparse:
                    self._update_rows(name, gradient.coalesce())
                elif gradient is not None:
                    tensors = value, gradient.contiguous(), *self.moments[name], self.averages[name]
                    dense_groups[self.methods[name]].append(tensors)
            # One call per learning rate, which on a GPU is one kernel.
            for method, group in dense_groups.items():
                *tensor_lists, averages = map(list, zip(*group, strict=True))
                _apply_update(method, *tensor_lists)
                if self.is_averaged:
                    values, *_, step_counts = tensor_lists
                    weight = 1 - self._compute_average_decay(step_counts[0], 1)
                    for average, value in zip(averages, values, strict=True):
                        average.lerp_(value, weight)
        return loss.detach()

    def _compute_average_decay(self, step_count: Tensor, elapsed_steps: Tensor | int) -> Tensor | float:
        """The weight of an average that was last updated `elapsed_steps` before `step_count`."""
        if self.averaging_power:
            return (1 - elapsed_steps / step_count) ** self.averaging_power
        return self.averaging**elapsed_steps

    def _update_rows(self, name: str, gradient: Tensor) -> None:
        """Update only the rows of the sparse `gradient`, as `torch.optim.SparseAdam` does."""
        rows, (*moments, step_count) = gradient.indices()[0], self.moments[name]
        tables = [self.parameters[name], *moments]
        value, first_moment, second_moment = blocks = [table.index_select(0, rows) for table in tables]
        tensors = value, gradient.values().contiguous(), first_moment, second_moment, step_count
        _apply_update(self.methods[name], *([tensor] for tensor in tensors))
        if self.is_averaged:
            decay = self._compute_average_decay(step_count, step_count - self.update_steps[name][rows])
            self.update_steps[name][rows] = step_count
            tables.append(self.averages[name])
            blocks.append(self.averages[name].index_select(0, rows).lerp_(value, 1 - decay))
        for table, block in zip(tables, blocks, strict=True):
            table.index_copy_(0, rows, block)

    def get_checkpoint_tensors(self) -> dict[str, Tensor]:
        """Each parameter, its moving average and its optimizer state, by checkpoint key. They are not copies."""
        return {
            f"{index}.{name}": tensor
            for name, value in self.parameters.items()
            for index, tensor in enumerate(
                (value, self.averages[name], *self.moments[name], self.update_steps[name])
            )
        }

    @contextmanager
    def swap_parameters(self, values: Mapping[str, Tensor]) -> Iterator[None]:
        """Replace the parameters with `values` and disable gradients in this context."""
        original_values = dict(self.parameters)
        self.parameters.update(values)
        try:
            with torch.no_grad():
                yield
        finally:
            self.parameters.update(original_values)


def _apply_update(
    method: _Method,
    values: list[Tensor],
    gradients: list[Tensor],
    first_moments: list[Tensor],
    second_moments: list[Tensor],
    step_counts: list[Tensor],
) -> None:
    """One step of `method`, in place."""
    algorithm, rate, weight_decay = method
    if algorithm == "adam":
        adam(
            values, gradients, first_moments, second_moments, [], step_counts,
            lr=rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=weight_decay, decoupled_weight_decay=True,
            fused=True, amsgrad=False, maximize=False,
        )  # fmt: skip
        return
    for value, direction, momentum, step_count in zip(
        values, gradients, first_moments, step_counts, strict=True
    ):
        if algorithm == "muon":
            momentum.lerp_(direction, 1 - MUON_MOMENTUM)
            direction = orthogonalize_matrices(direction.lerp(momentum, MUON_MOMENTUM))
        if weight_decay:
            value.mul_(1 - rate * weight_decay)
        value.sub_(direction, alpha=rate)
        step_count += 1


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """`matrices`, of shape (count, n, n), with their singular values moved close to 1 (Jordan et al. 2024).

    `torch.optim.Muon` takes one matrix at a time and computes in bfloat16, which most CPUs emulate.
    """
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
