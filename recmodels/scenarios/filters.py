"""The list rules that evaluation applies."""

from dataclasses import dataclass

import polars as pl

from recmodels.data.histories import Array
from recmodels.numerics.devices import to_tensor
from recmodels.ranking.filters import ItemFilter
from recmodels.scenarios.condition import parse_condition
from recmodels.scenarios.rules import RuleData
from recmodels.scenarios.rules.axis import Axis
from recmodels.scenarios.rules.items import build_cap, find_allowed_items
from recmodels.scenarios.rules.matching import match_constant
from recmodels.scenarios.settings import ListSettings


@dataclass(frozen=True)
class CatalogueFilter:
    """The filters and caps of `settings` that depend only on `catalogue`, and not on the key or the time."""

    catalogue: pl.DataFrame
    settings: ListSettings

    def build_item_filter(self, item_ids: pl.Series, device: str) -> ItemFilter:
        """Return the `ItemFilter` on `device` for a model whose items are `item_ids`."""
        is_forbidden = ~self.find_permitted(item_ids)
        forbidden = to_tensor(is_forbidden, device) if is_forbidden.any() else None
        return ItemFilter(
            self.settings.keep_seen, forbidden, build_cap(self._build_axis(item_ids), self.settings)
        )

    def find_permitted(self, item_ids: pl.Series) -> Array:
        """Return a boolean mask of the `item_ids` that are available and pass the filters."""
        items = self._build_axis(item_ids)
        is_permitted = find_allowed_items(items, self.settings)
        for condition in map(parse_condition, self.settings.where):
            if all(entity == "item" for entity, _ in condition.attributes):
                is_permitted &= match_constant(items, condition)
        return is_permitted

    def _build_axis(self, item_ids: pl.Series) -> Axis:
        return Axis.from_ids("item", RuleData(self.catalogue), item_ids)
