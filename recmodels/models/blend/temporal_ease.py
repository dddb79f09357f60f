"""Two variants of EASE that use event times: one regresses within sessions, the other onto recent events."""

import numpy as np
import scipy.sparse as sp

from recmodels.data.histories import Arrays, Histories
from recmodels.data.time_scales import TimeScales
from recmodels.models.item_statistics import compute_decay, sum_decayed_weights
from recmodels.models.linear.ease import compute_default_l2, compute_gram, downweight_rows, solve_ease
from recmodels.numerics.sparse import multiply_to_dense

SESSION_LENGTH = 12
"""Consecutive items of a history per session. Items with equal times are never separated."""
RECENT_QUANTILE = 0.1
"""The quantile of event ages that is the half-life of recent targets."""


def fit_temporal_ease(train: Histories, scales: TimeScales, max_item_count: int) -> Arrays:
    """`temporal_ease.*` weights among `temporal_ease_items`, the items with the highest decayed counts."""
    half_life_days = np.quantile(train.ages, RECENT_QUANTILE).clip(scales.half_lives[2], scales.half_lives[5])
    counts = sum_decayed_weights(train, 4 * half_life_days)
    items = np.sort(np.argsort(-counts, kind="stable")[:max_item_count])

    session_gram = compute_gram(build_sessions(train)[:, items]) / 2
    session_weights = solve_ease(session_gram, compute_default_l2(session_gram), 1)

    inputs = downweight_rows(train.to_matrix(), 0.5)
    targets = train.to_matrix(inputs.data * compute_decay(train.ages, half_life_days))
    inputs, targets = inputs[:, items], targets[:, items]
    gram = compute_gram(inputs)
    recent_weights = solve_ease(
        gram, compute_default_l2(gram), 1, multiply_to_dense(inputs.T.tocsr(), targets)
    )
    return {
        "temporal_ease_items": items,
        "temporal_ease.sessions": session_weights.numpy(),
        "temporal_ease.recent_targets": recent_weights.numpy(),
    }


def build_sessions(train: Histories) -> sp.csr_array:
    """A sessions-by-items matrix. Each history entry is in two sessions, which overlap by half."""
    session_counts = train.lengths // SESSION_LENGTH + 2
    first_sessions = np.cumsum(session_counts) - session_counts
    matrices = []
    for shift in (0, SESSION_LENGTH // 2):
        rows = first_sessions[train.rows] + (train.recency_ranks.astype(np.int64) + shift) // SESSION_LENGTH
        matrices.append(
            sp.csr_array((train.weights, (rows, train.items)), (rows.max() + 1, train.item_count))
        )
    return downweight_rows(sp.vstack(matrices, format="csr"), 0.5)
