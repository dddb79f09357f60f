"""Checks of the catalogue: retained attributes, stock, and the categories that filters name."""

from collections.abc import Sequence

import polars as pl

from recmodels.data.attributes import get_column
from recmodels.data.settings import NO_COLUMN, DataSettings
from recmodels.gate.live import LiveRelease
from recmodels.gate.losses import check_cumulative_survival
from recmodels.gate.settings import GateSettings
from recmodels.gate.verdict import Check, Outcome, build_check
from recmodels.scenarios.categories import describe_unknown_categories
from recmodels.scenarios.condition import Attribute, parse_condition
from recmodels.scenarios.settings import ListSettings

MAX_REMOVED_ITEM_SHARE = 0.01
"""Maximum fraction of list rows whose item was removed from the catalogue while unavailable."""
COLUMN_LABELS = {"title": "titles", "category": "categories", "available": "availability"}


def check_catalogue(
    catalogue: pl.DataFrame,
    item_ids: pl.Series,
    lists: pl.DataFrame,
    live: LiveRelease,
    data: DataSettings,
    settings: GateSettings,
) -> list[Check]:
    """Compare `catalogue` with `live.catalogue` on `item_ids`, the items that have events."""
    items = live.catalogue.filter(pl.col("item_id").is_in(item_ids.implode()))
    items = items.join(catalogue, "item_id", "left", suffix="_new")
    # A catalogue of only unavailable items is a deny list, from which restocked items are removed.
    is_deny_list = not live.catalogue["available"].any()
    checks = []
    for column, label in COLUMN_LABELS.items():
        items_with_value = items.drop_nulls(column)
        is_disabled = getattr(data, f"catalogue_{column}") == NO_COLUMN
        if items_with_value.is_empty() or is_disabled or (column == "available" and is_deny_list):
            continue
        item_count = len(items_with_value)
        share = items_with_value[f"{column}_new"].count() / item_count
        detail = f"{share:.1%} of the {item_count:,} items with '{column}' in the live release retain a value"
        hint = f"Check for a truncated catalogue or a renamed column (data.catalogue_{column})."
        checks.append(check_cumulative_survival(f"Catalogue {label}", share, detail, hint, live, settings))
        if column == "available":
            checks.append(_check_stock(items_with_value, lists, settings))
    return checks + _check_rule_columns(catalogue, live, settings)


def check_filters(
    catalogue: pl.DataFrame, filters: Sequence[ListSettings], live: LiveRelease | None
) -> list[Check]:
    """Block if `filters` name a category that is not in `catalogue`; only report it if `live` named it too."""
    messages, live_messages = (
        describe_unknown_categories([name for rules in all_rules for name in rules.category_names], catalogue)
        for all_rules in (filters, live.all_filters if live else ())
    )
    if not messages:
        return []
    outcome: Outcome = "reported" if messages.keys() <= live_messages.keys() else "blocked"
    return [build_check("Filters", outcome, f"lists: {'; '.join(messages.values())}")]


def _check_rule_columns(catalogue: pl.DataFrame, live: LiveRelease, settings: GateSettings) -> list[Check]:
    """Block if a column lost most of its values, where an empty cell lifts a filter of the live release."""
    names = [name for rules in live.all_filters for name in (rules.publish_column, rules.expiry_column)]
    for left, _, right, _ in (parse_condition(text) for rules in live.all_filters for text in rules.where):
        if isinstance(right, Attribute) and right.entity == "user":
            names.append(left.column)
    live_items = live.catalogue.join(catalogue, "item_id", "semi")
    checks = []
    for name in sorted(set(filter(None, names))):
        live_cells = get_column(live_items, name, "catalogue")
        # `validate_rules` rejects a missing column that is still in use.
        if live_cells.name in catalogue.columns:
            count, live_count = catalogue[live_cells.name].count(), live_cells.count()
            detail = f"{count:,} items have a value, compared with {live_count:,} in the live release"
            if count + 1 < settings.collapse * live_count:
                detail += ". An empty cell lifts the rule: check for an incomplete export."
                checks.append(build_check(f"Column '{name}'", "blocked", detail))
            else:
                checks.append(build_check(f"Column '{name}'", "passed", detail))
    return checks


def _check_stock(items: pl.DataFrame, lists: pl.DataFrame, settings: GateSettings) -> Check:
    """Compare the columns `available` (live release) and `available_new` (this run) of `items`."""
    name = "Stock"
    live_count = int(items["available"].sum())
    available_count = items["available_new"].fill_null(True).sum()
    detail = f"{available_count:,} items are available, compared with {live_count:,} in the live release"
    if available_count < settings.collapse * live_count:
        return build_check(name, "blocked", f"{detail}. Check for an incomplete stock export.")
    removed_ids = items.filter(~pl.col("available"), pl.col("available_new").is_null())["item_id"]
    row_count = lists["item_id"].is_in(removed_ids.implode()).sum()
    if not row_count:
        return build_check(name, "passed", detail)
    detail = (
        f"{row_count:,} of {len(lists):,} list rows contain items that are unavailable in the live release "
        "and missing from the new catalogue"
    )
    outcome: Outcome = "blocked" if row_count > MAX_REMOVED_ITEM_SHARE * len(lists) else "reported"
    return build_check(name, outcome, detail)
