"""When ranking uses approximate search, and what it reports. This module does not import torch."""

from typing import NamedTuple

MIN_APPROXIMATE_ITEMS = 32_000
"""On a smaller catalogue, exact search is faster (docs/speed.md)."""
MIN_APPROXIMATE_HISTORIES = 20_000
"""An estimate of the histories over which building and calibrating the indexes is amortized."""
MIN_RECALL = 0.95
RECALL_SAMPLE_SIZE = 500


class SearchReport(NamedTuple):
    recall: float
    """The fraction of the items in a sample's exact lists that the search found."""
    candidate_count: int | None
    """The number of candidates that each term of the score proposed; None if the search was exact."""


def is_approximate(history_count: int, item_count: int, device: str) -> bool:
    """Whether ranking at this size uses approximate search. On a GPU, exact search is faster."""
    is_large = item_count >= MIN_APPROXIMATE_ITEMS and history_count >= MIN_APPROXIMATE_HISTORIES
    return is_large and device == "cpu"
