"""The settings table `lists`: the rules of a list."""

from collections.abc import Mapping
from numbers import Integral
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from recmodels.errors import InputError
from recmodels.options import Options
from recmodels.scenarios.condition import Attribute, Condition, parse_condition

COLUMN_SETTINGS = ("publish_column", "expiry_column", "group_column")


def _validate_condition(text: str) -> str:
    parse_condition(text)
    return text


def _convert_to_tables(values: Any) -> Any:
    """Wrap a single entry in a list, and expand each bare id to the table `{item = id}`."""
    entries = [values] if isinstance(values, str | Integral | Mapping) else values
    if not isinstance(entries, list | tuple):
        return entries
    return [{"item": entry} if isinstance(entry, str | Integral) else entry for entry in entries]


Id = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Integral) else value)]
Conditions = Annotated[
    tuple[Annotated[str, AfterValidator(_validate_condition)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class Pin(Options):
    item: Id
    rank: PositiveInt | None = None
    """By default, the first rank that no other pin has."""


class Boost(Options):
    item: Id | None = None
    where: Conditions = ()
    """Conditions that must all hold for a boosted item."""
    factor: float = Field(default=2, gt=0)
    """The item's rank is divided by this factor. A factor below 1 demotes the item."""

    @model_validator(mode="after")
    def _check_selector(self) -> Self:
        if self.item is None and not self.where:
            raise ValueError("a boost requires 'item' or 'where'")
        return self


class FrequencyCap(Options):
    count: PositiveInt
    """An item that a key's list contained in this many of the last `releases` releases is not listed for it."""
    releases: PositiveInt
    """The number of earlier releases in which listings are counted."""


class ListSettings(Options):
    keep_seen: bool = False
    """Allow items from the user's history in lists, for repeat purchases. It also applies to evaluation."""
    allow: tuple[Id, ...] | None = None
    """List only these items."""
    deny: tuple[Id, ...] = ()
    """Never list these items."""
    allow_categories: tuple[Id, ...] | None = None
    """List only items of these categories of the catalogue."""
    deny_categories: tuple[Id, ...] = ()
    """Never list items of these categories."""
    where: Conditions = ()
    """Conditions that must all hold, such as `price < 20`, `brand = query.brand` or `min_age <= user.age`."""
    publish_column: str | None = None
    """The catalogue column with the time from which an item is listed."""
    expiry_column: str | None = None
    """The catalogue column with the time from which an item is no longer listed."""
    per_category: int | None = Field(default=None, ge=1)
    """The maximum number of items of one category in a list. An item counts towards each of its categories."""
    group_column: str | None = None
    """The catalogue column with each item's product group. A list has at most one item of a group."""
    frequency_cap: FrequencyCap | None = None
    """Limits how often successive releases list an item for one key."""
    pins: Annotated[tuple[Pin, ...], BeforeValidator(_convert_to_tables)] = ()
    """Items at fixed ranks: ids, or tables of `item` and `rank`."""
    new_item_slots: NonNegativeInt | tuple[PositiveInt, ...] = 0
    """The ranks reserved for items without events, or a number of evenly spaced ranks."""
    boosts: Annotated[tuple[Boost, ...], BeforeValidator(_convert_to_tables)] = ()
    """Items to promote or demote: ids, or tables of `item` or `where`, and `factor`."""
    diversity: float = Field(default=0, ge=0, le=1)
    """The weight of dissimilarity against relevance, in maximal marginal relevance."""
    active_days: float | None = Field(default=None, gt=0)
    """Store lists only for users with an event in this many days before the reference time."""
    reasons: bool = False
    """Add the column `reason`, with each row's strongest cause."""

    @property
    def category_names(self) -> tuple[str, ...]:
        return (*(self.allow_categories or ()), *self.deny_categories)

    @property
    def uses_categories(self) -> bool:
        return bool(self.category_names or self.per_category)

    @property
    def catalogue_columns(self) -> tuple[str, ...]:
        """The catalogue columns that the rules name. `diversity` also reads all text columns."""
        columns = [getattr(self, name) for name in COLUMN_SETTINGS]
        columns += [attribute.column for attribute in self._list_attributes() if attribute.entity != "user"]
        columns += ["category"] if self.uses_categories else []
        return tuple(sorted(set(filter(None, columns))))

    @property
    def user_columns(self) -> tuple[str, ...]:
        """The columns of the users table that the rules name."""
        return tuple(sorted({column for entity, column in self._list_attributes() if entity == "user"}))

    def list_conditions(self) -> list[Condition]:
        """Return the conditions of `where` and of `boosts`."""
        texts = [*self.where, *(text for boost in self.boosts for text in boost.where)]
        return [parse_condition(text) for text in texts]

    def _list_attributes(self) -> list[Attribute]:
        return [attribute for condition in self.list_conditions() for attribute in condition.attributes]

    def intersect(self, other: "ListSettings") -> "ListSettings":
        """Combine the rules of `self` and `other`, so that `other` cannot relax a filter or a cap.

        Pins and boosts are concatenated. Any other setting that `other` sets explicitly takes precedence.
        """
        overrides = {name: getattr(other, name) for name in other.model_fields_set}
        combined = {
            "allow": _intersect_allow_lists(self.allow, other.allow),
            "allow_categories": _intersect_allow_lists(self.allow_categories, other.allow_categories),
            "per_category": min(filter(None, (self.per_category, other.per_category)), default=None),
            "frequency_cap": _intersect_frequency_caps(self.frequency_cap, other.frequency_cap),
        }
        for name in ("deny", "deny_categories", "where", "pins", "boosts"):
            combined[name] = getattr(self, name) + getattr(other, name)
        for name in COLUMN_SETTINGS:
            column, other_column = getattr(self, name), getattr(other, name)
            if column and other_column and column != other_column:
                raise InputError(f"{name}: '{other_column}' cannot replace the configured column '{column}'")
            combined[name] = column or other_column
        return self.model_copy(update=overrides | combined)


def _intersect_allow_lists(
    first: tuple[str, ...] | None, second: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    if first is None or second is None:
        return second if first is None else first
    return tuple(sorted(set(first) & set(second)))


def _intersect_frequency_caps(first: FrequencyCap | None, second: FrequencyCap | None) -> FrequencyCap | None:
    if first is None or second is None:
        return first or second
    return FrequencyCap(count=min(first.count, second.count), releases=max(first.releases, second.releases))
