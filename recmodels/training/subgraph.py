"""The rows of the parameter tables that one step reads, and their sparse gradients."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Subgraph:
    """Sorted, distinct indices of the full graph. A batch's own indices refer to positions in these."""

    users: Tensor
    items: Tensor


def select_rows(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows] for sorted, distinct `rows`. Its gradient is sparse, so the optimizer updates only `rows`."""
    return _SelectRows.apply(table, rows)


def select_users(table: Tensor, subgraph: Subgraph | None) -> Tensor:
    """The rows of `table` for the users of `subgraph`; without one, all rows."""
    return select_rows(table, subgraph.users) if subgraph else table


def select_items(table: Tensor, subgraph: Subgraph | None) -> Tensor:
    """The rows of `table` for the items of `subgraph`; without one, all rows."""
    return select_rows(table, subgraph.items) if subgraph else table


class _SelectRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.rows, ctx.shape = rows, table.shape
        return table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        options: dict[str, Any] = {"is_coalesced": True, "check_invariants": False}
        return torch.sparse_coo_tensor(ctx.rows[None], gradient, ctx.shape, **options), None
