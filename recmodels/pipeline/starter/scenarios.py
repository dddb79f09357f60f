"""The list types that a log supports."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from recmodels.data.histories import Array
from recmodels.data.log import Log

MIN_FRACTION = 0.05
"""The fraction of repeated pairs, or of baskets with several items, from which a type has enough to learn from."""


@dataclass(frozen=True)
class ScenarioSupport:
    type: str
    purpose: str
    requirement: str
    is_supported: bool


def assess_scenarios(log: Log, events: Log, catalogue: pl.DataFrame) -> list[ScenarioSupport]:
    """Return the support for each type besides `personalized`, by `log`, the positives among all `events`."""
    targets = log.filter_events(log.is_target)
    identified = targets.remove_sessions()
    has_timed_users = log.has_time and len(identified) > 0
    has_repeats = has_timed_users and _is_common(identified.to_histories().counts > 1)
    is_shop = bool({"basket", "quantity", "revenue"} & set(log.events.columns))
    has_baskets = is_shop and (log.has_time or "basket" in log.events.columns)
    has_baskets = has_baskets and _is_common(np.bincount(targets.basket_indices) > 1)
    new_titles = catalogue.remove(pl.col("item_id").is_in(events.ids.items.implode()))["title"]
    return [
        ScenarioSupport(
            "similar-items",
            "Alternatives on a product page",
            "users with several items",
            log.lengths.max() > 1,
        ),
        ScenarioSupport("bought-together", "Add-ons in the basket", "orders of several items", has_baskets),
        ScenarioSupport("buy-again", "The reorder page", "users who repeat items", has_repeats),
        ScenarioSupport("trending", "Bestsellers, for each category of a catalogue", "times", log.has_time),
        ScenarioSupport(
            "cold-start",
            "New arrivals",
            "a catalogue with titles of items without events",
            new_titles.count() > 0,
        ),
        ScenarioSupport(
            "audience", "The users to target in a campaign for each item", "users and times", has_timed_users
        ),
    ]


def _is_common(mask: Array) -> bool:
    return int(mask.sum()) > MIN_FRACTION * len(mask)
