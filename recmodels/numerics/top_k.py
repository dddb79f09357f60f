"""Top-k selection in the rows of a dense matrix."""

import torch
from torch import Tensor

NO_ITEM = -1
"""The index that pads a row with fewer than k finite scores."""
MAX_GROUP_SIZE = 32


def select_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The column indices and values of each row's `k` highest scores, descending. -inf gets `NO_ITEM`."""
    row_count, column_count = scores.shape
    group_size = min(MAX_GROUP_SIZE, int((column_count / max(k, 1)) ** 0.5))
    if group_size < 4:
        values, columns = scores.topk(min(k, column_count))
    else:
        # The top k lie in the k groups with the highest maxima, and maxima are far cheaper than top-k.
        group_count = column_count // group_size
        grouped_count = group_count * group_size
        maxima = scores[:, :grouped_count].view(row_count, group_size, group_count).amax(1)
        offsets = torch.arange(0, grouped_count, group_count, device=scores.device)
        remainder = torch.arange(grouped_count, column_count, device=scores.device).expand(row_count, -1)
        columns = (maxima.topk(k, sorted=False).indices[:, :, None] + offsets).flatten(1)
        columns = torch.cat([columns, remainder], 1)
        values, indices = scores.gather(1, columns).topk(k)
        columns = columns.gather(1, indices)
    return columns.masked_fill_(values == -torch.inf, NO_ITEM), values
