"""Leave-one-out attribution of an item's score to the items of a history."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from recmodels.data.histories import UNKNOWN, Array, Histories
from recmodels.ranking.model import Model
from recmodels.ranking.retrieval import BLOCK_SCORES

MAX_ABLATED_ITEMS = 1000
"""The number of newest history items to ablate, which bounds a cost that is quadratic in the history length."""
NO_ENTRY = -1


def compute_contributions(
    model: Model[Any], history: Histories, item_index: int, block_size: int | None = None
) -> tuple[Array, Array]:
    """Return the newest items of the one-row `history`, and the drop in the score of `item_index` without each."""
    # Score as an unknown user, because a learned user vector would still encode the removed item.
    history = replace(history, users=np.array([UNKNOWN]))
    ablated_entries = np.argsort(history.recency_ranks, kind="stable")[:MAX_ABLATED_ITEMS]
    removed_entries = np.append(NO_ENTRY, ablated_entries)  # row 0 is the complete history
    block_size = block_size or max(1, BLOCK_SCORES["cpu"] // history.item_count // 4)
    score_blocks = []
    for start in range(0, len(removed_entries), block_size):
        entries = removed_entries[start : start + block_size]
        copies = history.take(np.zeros(len(entries), np.int64))
        is_kept = np.arange(len(history.items)) != entries[:, None]
        candidates = model.to_device(np.full((len(entries), 1), item_index))
        score_blocks.append(model.score(copies.filter_entries(is_kept.ravel()), candidates))
    scores = torch.cat(score_blocks)[:, 0].cpu().numpy()
    return history.items[ablated_entries], scores[0] - scores[1:]
