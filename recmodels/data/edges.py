"""The item graph: Definition 3 of BiInfGCN (Guo et al. 2022)."""

from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from recmodels.data.histories import DAY, Array
from recmodels.data.log import Log
from recmodels.options import Options


class EdgeSettings(Options):
    gap_days: float | None = Field(default=None, gt=0)
    """Consecutive events of a user form an edge if fewer days apart than this. The default uses `gap_quantile`."""
    gap_quantile: float = Field(default=0.9, gt=0, le=1)
    """The quantile of the positive gaps between consecutive events that sets the default `gap_days`."""
    partners: int = Field(default=20, ge=1)
    """In a log without times, the number of edges per item, to its nearest items by cosine similarity."""


def build_consecutive_edges(log: Log, settings: EdgeSettings) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Sorted edges between the items of a user's consecutive events, weighted by count, and report metadata."""
    is_edge, gap_limit = _find_consecutive_events(log, settings)
    items, item_count = log.events["item"].to_numpy(), len(log.ids.items)
    is_edge &= items[1:] != items[:-1]
    # Sorting one integer key per edge is much faster than grouping by (source, target).
    keys: Array = items[:-1][is_edge].astype(np.uint32 if item_count < 2**16 else np.uint64)
    keys *= item_count
    keys += items[1:][is_edge].view(np.uint32)
    keys, weights = np.unique(keys, return_counts=True)
    edges = pl.DataFrame({"source": keys // item_count, "target": keys % item_count, "weight": weights})
    return edges, {"kind": "consecutive", "gap_days": gap_limit / DAY}


def _find_consecutive_events(log: Log, settings: EdgeSettings) -> tuple[Array, int]:
    """Whether each event's successor has the same user and is within the gap limit, and that limit."""
    gaps = np.diff(log.events["time"].to_physical().to_numpy())
    is_same_user = np.diff(log.events["user"].to_numpy()) == 0
    if settings.gap_days:
        gap_limit = int(settings.gap_days * DAY)
    else:
        positive_gaps = gaps[is_same_user & (gaps > 0) & np.repeat(log.is_regular_user, log.lengths)[1:]]
        gap_limit = 1
        if len(positive_gaps):
            gap_limit += int(
                np.quantile(positive_gaps, settings.gap_quantile, method="higher", overwrite_input=True)
            )
    return is_same_user & (gaps < gap_limit), gap_limit
