"""The item graph of a log: consecutive events if it has times, otherwise co-occurrences."""

from typing import Any

import numpy as np
import polars as pl

from recmodels.data.edges import EdgeSettings, build_consecutive_edges
from recmodels.data.log import Log


def build_item_edges(log: Log, settings: EdgeSettings) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Sorted, directed edges (`source`, `target`, `weight`) without self-loops, and metadata for the report."""
    build_edges = build_consecutive_edges if log.has_time else _build_co_occurrence_edges
    edges, metadata = build_edges(log, settings)
    edges = edges.cast({"source": pl.Int32, "target": pl.Int32, "weight": pl.Float32})
    return edges, metadata | {"edges": edges.height}


def _build_co_occurrence_edges(log: Log, settings: EdgeSettings) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Edges from each item to its `settings.partners` cosine neighbours, weighted by the count of shared users."""
    # A local import: it loads torch, which a log with times does not need.
    from recmodels.numerics.neighbours import find_cosine_neighbours

    histories = log.to_histories()
    # Bots are excluded: the cost is quadratic in the history length.
    histories = histories.filter_entries(log.is_regular_user[histories.rows])
    item_matrix = histories.to_matrix(np.ones(len(histories.items))).T
    cosines = find_cosine_neighbours(item_matrix, settings.partners).tocoo()
    degrees = histories.item_degrees
    shared_user_counts = cosines.data * np.sqrt(degrees[cosines.row] * degrees[cosines.col])
    edges = pl.DataFrame({"source": cosines.row, "target": cosines.col, "weight": shared_user_counts.round()})
    return edges.sort("source", "target"), {"kind": "co-occurring"}
