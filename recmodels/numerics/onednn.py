"""The only use of a private torch API: oneDNN's linear operator, with a fallback to the public one."""

import torch
from torch import Tensor
from torch.nn.functional import linear

MIN_MULTIPLICATIONS = 2**21
"""The product size above which oneDNN amortizes compiling a kernel for a new shape."""


def compute_linear(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    """left @ right.T + bias. On AMD CPUs with AVX-512, torch's default (MKL) takes twice oneDNN's time."""
    is_large = left.numel() * len(right) >= MIN_MULTIPLICATIONS
    if is_large and left.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512":
        product = try_onednn_linear(left, right, bias)
        if product is not None:
            return product
    return linear(left, right, bias)


def try_onednn_linear(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor | None:
    """left @ right.T + bias, or None if the operator is missing or rejects these arguments."""
    try:
        return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right.contiguous(), bias, "none", [], "")
    except (AttributeError, RuntimeError, TypeError):
        return None
