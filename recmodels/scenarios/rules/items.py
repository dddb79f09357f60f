"""The rules that depend only on the item: availability, the allow and deny lists, and the caps."""

from collections.abc import Iterable

import numpy as np
import polars as pl
import torch

from recmodels.data.histories import Array
from recmodels.data.lookup import resolve_ids
from recmodels.ranking.filters import CategoryCap
from recmodels.scenarios.categories import match_categories
from recmodels.scenarios.rules.axis import Axis
from recmodels.scenarios.settings import ListSettings


def find_allowed_items(items: Axis, settings: ListSettings) -> Array:
    """Return whether each of `items` is available and passes the allow and deny lists."""

    def find_ids(ids: tuple[str, ...]) -> Array:
        return items.find_ids(resolve_item_ids(ids, items))

    def find_categories(names: tuple[str, ...]) -> Array:
        paths = [path for paths in match_categories(names, items.data.items).values() for path in paths]
        return items.get_sets("category").find_any(paths)

    is_allowed = ~items.is_unavailable
    for find_listed, allow, deny in (
        (find_ids, settings.allow, settings.deny),
        (find_categories, settings.allow_categories, settings.deny_categories),
    ):
        if allow is not None:
            is_allowed &= find_listed(allow)
        if deny:
            is_allowed &= ~find_listed(deny)
    return is_allowed


def resolve_item_ids(ids: Iterable[str], items: Axis) -> pl.Series:
    return resolve_ids(ids, "item_id", items.sorted_ids)


def build_cap(items: Axis, settings: ListSettings) -> CategoryCap | None:
    """Return the cap of `per_category` and `group_column`. A product group is a category with a limit of 1."""
    blocks, limits = [], [0]
    for column, limit in (("category", settings.per_category), (settings.group_column, 1)):
        if column and limit:
            sets = items.get_sets(column)
            indices = sets.to_padded()
            blocks.append(np.where(indices, indices + len(limits) - 1, 0))
            limits += [limit] * len(sets.values)
    return CategoryCap(np.array(limits), torch.from_numpy(np.hstack(blocks))) if blocks else None
