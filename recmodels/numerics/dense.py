"""Operations on dense matrices. `benchmarks/primitives.py` compares them with their torch equivalents."""

from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from recmodels.numerics.onednn import compute_linear


def has_bfloat16(device: str) -> bool:
    """Whether `device` is a CPU with native bfloat16 multiplication."""
    if device != "cpu" or not hasattr(torch.cpu, "get_capabilities"):
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def compute_inner_products(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias, without gradients; shape (len(left), len(right))."""
    return compute_linear(left.detach(), right.detach(), bias)


def rescale_rows(vectors: Tensor, target_norms: Tensor | float) -> Tensor:
    """`normalize(vectors) * target_norms`, in half the time. `target_norms` is a scalar or has shape (rows, 1)."""
    return _RescaleRows.apply(vectors, target_norms)


def compute_squared_norms(vectors: Tensor) -> Tensor:
    """`vectors.square().sum(1)`, in half the time; shape (rows,)."""
    return _SquaredNorms.apply(vectors)


class _RescaleRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, target_norms: Tensor | float) -> Tensor:
        norms = vector_norm(vectors, dim=1, keepdim=True).clamp_(min=1e-12)
        scale = target_norms / norms
        ctx.save_for_backward(vectors, norms, scale)
        return vectors * scale

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        vectors, norms, scale = ctx.saved_tensors
        buffer = gradient * vectors
        projection = buffer.sum(1, keepdim=True) / norms / norms
        return torch.addcmul(gradient, vectors, projection, value=-1, out=buffer).mul_(scale), None


class _SquaredNorms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(vectors)
        return vector_norm(vectors, dim=1).square_()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * gradient[:, None])
