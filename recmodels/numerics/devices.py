"""Transfers of arrays to a torch device."""

import numpy as np
import torch
from torch import Tensor

from recmodels.data.histories import Array


def to_tensor(array: Array | Tensor, device: str | torch.device) -> Tensor:
    """`array` on `device`. A writable, contiguous `array` that is already on `device` is not copied."""
    writable = array if isinstance(array, Tensor) else np.require(array, requirements=["C", "W"])
    return torch.as_tensor(writable, device=device)
