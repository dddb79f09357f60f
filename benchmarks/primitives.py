"""Compares the project's tensor primitives with their torch equivalents: `python -m benchmarks.primitives`.

Each figure is the median CPU time on one thread. The two implementations of a primitive alternate.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from recmodels.numerics.dense import compute_squared_norms, rescale_rows
from recmodels.numerics.memory import retain_freed_memory
from recmodels.numerics.onednn import try_onednn_linear
from recmodels.training.optimizer import Optimizer

ROW_COUNTS = (10_000, 70_000)
DIMENSIONS = 128
REPEAT_COUNT = 7
FIRST_STEP_SCRIPT = """
import time, torch
from recmodels.training.optimizer import Optimizer
torch.set_num_threads(1)
table = torch.ones(4, 4, requires_grad=True)
table.sum().backward()
start = time.process_time()
{statement}
print(time.process_time() - start)
"""


def print_result(name: str, our_seconds: float, torch_seconds: float) -> None:
    print(
        f"| {name} | {1e3 * our_seconds:.1f} | {1e3 * torch_seconds:.1f} | {torch_seconds / our_seconds:.2f} |"
    )


def compare_functions(name: str, *functions: Callable[[], object]) -> None:
    """Print the median time of our function and of torch's, after one warm-up call of each."""
    durations: list[list[float]] = [[] for _ in functions]
    for _ in range(1 + REPEAT_COUNT):
        for function, seconds in zip(functions, durations, strict=True):
            start = time.process_time()
            function()
            seconds.append(time.process_time() - start)
    print_result(name, *(statistics.median(seconds[1:]) for seconds in durations))


def bind_forward_backward(function: Callable[[Tensor], Tensor], table: Tensor) -> Callable[[], object]:
    """A function that evaluates `function(table)` and its gradient."""
    output_gradient = torch.randn_like(function(table))
    return lambda: torch.autograd.grad(function(table), table, output_gradient)


def compare_norms(row_count: int) -> None:
    table, norms = torch.randn(row_count, DIMENSIONS, requires_grad=True), torch.rand(row_count, 1)
    compare_functions(
        f"rescale {row_count:,} rows",
        bind_forward_backward(lambda rows: rescale_rows(rows, norms), table),
        bind_forward_backward(lambda rows: normalize(rows) * norms, table),
    )
    compare_functions(
        f"squared norms of {row_count:,} rows",
        bind_forward_backward(compute_squared_norms, table),
        bind_forward_backward(lambda rows: rows.square().sum(1), table),
    )


def compare_adam_steps(row_count: int) -> None:
    our_table, torch_table = (torch.randn(row_count, DIMENSIONS, requires_grad=True) for _ in range(2))
    our_optimizer = Optimizer({"table": our_table}, 0.01)
    torch_optimizer = torch.optim.Adam([torch_table], 0.01, fused=True)

    def run_torch_step() -> None:
        torch_optimizer.zero_grad()
        torch_table.square().sum().backward()
        torch_optimizer.step()

    compare_functions(
        f"Adam step on {row_count:,} rows",
        lambda: our_optimizer.step(our_table.square().sum()),
        run_torch_step,
    )


def compare_inner_products(row_count: int) -> None:
    users, items = torch.randn(64, DIMENSIONS), torch.randn(row_count, DIMENSIONS)
    compare_functions(
        f"oneDNN scores of 64 x {row_count:,} ({torch.backends.cpu.get_cpu_capability()})",
        lambda: try_onednn_linear(users, items, None),
        lambda: linear(users, items),
    )


def measure_first_step(statement: str) -> float:
    """The CPU seconds of `statement` in a new process that has imported torch."""
    script = FIRST_STEP_SCRIPT.format(statement=statement)
    return float(subprocess.check_output([sys.executable, "-c", script]))


def main() -> None:
    torch.set_num_threads(1)
    print("| Operation | Ours, ms | torch, ms | Ratio |\n|---|---|---|---|")
    with retain_freed_memory():  # the allocator settings of a fit
        for row_count in ROW_COUNTS:
            compare_norms(row_count)
            compare_adam_steps(row_count)
            compare_inner_products(row_count)
    print_result(
        "first Adam step of a process",
        measure_first_step("Optimizer({'table': table}, 0.01).step(table.sum())"),
        measure_first_step("torch.optim.Adam([table], 0.01, fused=True).step()"),
    )


if __name__ == "__main__":
    main()
