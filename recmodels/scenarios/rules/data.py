"""The tables that list rules read, and the check of the rules against them.

The parsers load SciPy, so they are imported on first use: a lookup of stored lists needs none.
"""

import hashlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

import polars as pl

from recmodels.data.catalogue import complete_catalogue
from recmodels.errors import InputError
from recmodels.scenarios.settings import ListSettings


@dataclass(frozen=True)
class RuleData:
    catalogue: pl.DataFrame | None
    users: pl.DataFrame | None = None
    """The users table, with the column `user_id`."""
    now: datetime | None = None
    """The time with which publication and expiry times are compared; by default, the time of each call."""
    listings: pl.DataFrame | None = None
    """The `count` of recent releases that listed `listed_id` for `key`. `frequency_cap` reads it."""
    _numbers: dict[tuple[bool, str], pl.DataFrame] = field(default_factory=dict, init=False, repr=False)
    _times: dict[str, pl.Series] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def items(self) -> pl.DataFrame:
        """`catalogue` with all standard columns."""
        return complete_catalogue(self.catalogue)

    def get_cells(self, entity: str, column: str) -> tuple[pl.Series, pl.Series]:
        """Return the ids and the text of `column`, from the users table or, for other entities, the catalogue."""
        from recmodels.data.attributes import get_column

        if entity != "user":
            return self.items["item_id"], get_column(self.items, column, "catalogue").cast(pl.String)
        if self.users is None:
            raise InputError(f"lists: a condition on user.{column} requires a users table; set data.users")
        return self.users["user_id"], get_column(self.users, column, "users table").cast(pl.String)

    def get_numbers(self, entity: str, column: str) -> pl.DataFrame:
        """Return `id` and `number` for each value in `column`."""
        from recmodels.data.attributes import parse_numbers

        key = entity == "user", column
        if key not in self._numbers:
            ids, cells = self.get_cells(entity, column)
            pairs = pl.DataFrame({"id": ids, "cell": cells.str.split("|")}).explode("cell")
            numbers = parse_numbers(pairs["cell"].rename(column), pairs["id"].rename(ids.name))
            self._numbers[key] = pairs.select("id", number=numbers)
        return self._numbers[key]

    def list_hidden_items(self, settings: ListSettings) -> pl.Series:
        """Return the ids of the items that are unpublished or expired. An item without a time is neither."""
        now = round((self.now or datetime.now(UTC)).timestamp() * 1e6)
        is_hidden = pl.repeat(False, len(self.items), eager=True)
        if settings.publish_column:
            is_hidden |= self._get_times(settings.publish_column) > now
        if settings.expiry_column:
            is_hidden |= self._get_times(settings.expiry_column) <= now
        return self.items["item_id"].filter(is_hidden)

    def _get_times(self, column: str) -> pl.Series:
        from recmodels.data.attributes import parse_times

        if column not in self._times:
            ids, cells = self.get_cells("item", column)
            self._times[column] = parse_times(cells, ids)
        return self._times[column]


def validate_rules(settings: ListSettings, data: RuleData) -> None:
    """Raise an `InputError` if a column that `settings` name is missing, or has an invalid number or time."""
    if settings.uses_categories and not data.items["category"].count():
        raise InputError(
            "lists: filtering with allow_categories, deny_categories or per_category needs a catalogue "
            "with a non-empty column 'category'"
        )
    if settings.group_column:
        data.get_cells("item", settings.group_column)
    data.list_hidden_items(settings)
    for condition in settings.list_conditions():
        read_column = data.get_numbers if condition.is_numeric else data.get_cells
        for entity, column in condition.attributes:
            read_column(entity, column)


def hash_hidden_items(settings: ListSettings, data: RuleData) -> str:
    """Return a digest for cache keys, which changes only when an item is published or expires."""
    item_ids = data.list_hidden_items(settings).sort()
    return hashlib.sha256(item_ids.to_frame().write_csv().encode()).hexdigest()
