"""The list types. A type's module, and torch with it, is imported on first use."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recmodels.scenarios.scenario import Scenario


@dataclass(frozen=True)
class ScenarioType:
    class_path: str
    """`module:Class`, in the package `recmodels.scenarios.types`."""
    key_column: str = "user_id"
    listed_column: str = "item_id"
    keep_seen: bool | None = None
    """The type's default. None takes it from `[lists]`."""
    has_fallback: bool = False
    """Whether an empty query gets trending items."""
    lists_new_items: bool = False
    """Whether only items without events are listed, of which there may be few or none on any day."""

    def load_class(self) -> "type[Scenario]":
        module, attribute = self.class_path.split(":")
        return getattr(import_module(f"recmodels.scenarios.types.{module}"), attribute)


SCENARIO_TYPES = {
    "personalized": ScenarioType("personalized:Personalized", has_fallback=True),
    "buy-again": ScenarioType("buy_again:BuyAgain", keep_seen=True),
    "cold-start": ScenarioType("cold_start:ColdStart", keep_seen=False, lists_new_items=True),
    "similar-items": ScenarioType(
        "similar_items:SimilarItems", "similar_to", keep_seen=False, has_fallback=True
    ),
    "bought-together": ScenarioType(
        "bought_together:BoughtTogether", "similar_to", keep_seen=False, has_fallback=True
    ),
    "trending": ScenarioType("trending:TrendingByCategory", "category", keep_seen=True),
    "audience": ScenarioType("audience:Audience", "item_id", "user_id", keep_seen=True),
}
