"""Mapping of roles (user, item, time, ...) to the columns of a table."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recmodels.data.attributes import normalize_name
from recmodels.data.settings import NO_COLUMN
from recmodels.errors import InputError
from recmodels.sources.reading.table import Table

_USER_WORDS = "(user|customer|cust|client|reviewer|visitor|member|buyer|shopper|account|subscriber)"
_ITEM_WORDS = (
    "(item|product|prod|movie|film|article|artist|track|song|book|video|game|business|content|anime)"
)
_ID_WORDS = "(id|idx|no|nr|num|number|code|key|uuid)"
_ORDER_WORDS = "order|invoice|purchase|transaction|trans|sales?"
_EVENT_WORDS = f"({_ORDER_WORDS}|event|review|rating|rate|click|visit|interaction|create)"
_TIME_WORDS = "(date|time|datetime|timestamp|ts|at|on|dt)"
_UNIT_WORDS = "(utc|s|ms|us|ns|millis|micros|unix|epoch)?"
_VISITOR_NAMES = "(user)?pseudo(id)?|(anonymous|anon|device|cookie|distinct|client|(full)?visitor)id"
_MATRIX_HINT = ". A row must be one event: unpivot a matrix that has a column for each item"

NAME_PATTERNS = {
    "user": (f"{_USER_WORDS}{_ID_WORDS}|uid", _USER_WORDS, "username|(customer|user)?email|sessionid"),
    "item": (
        f"{_ITEM_WORDS}{_ID_WORDS}|iid|asin|stockcode|(product|item|lineitem|variant)?sku",
        f"{_ITEM_WORDS}|isbn|ean|upc",
    ),
    "time": (
        f"(unix)?(timestamp|datetime|ts|time|epoch){_UNIT_WORDS}|unixreviewtime",
        f"{_EVENT_WORDS}(d|ed)?{_TIME_WORDS}{_UNIT_WORDS}|(viewed|played|watched|listened|occurred|bought)(at|on)",
        "date|day|dt|tdat|when",
    ),
    "rating": ("(user|book|review|star)?ratings?|overall|stars", "(review)?score"),
    "event": ("(event|action|behaviou?r|interaction)(type|name)?", "(feedback|transaction)?type"),
    "label": ("label", "(is)?liked?|vote|thumbs?|feedback", "(is)?click(ed)?"),
    "status": ("orderstatus", "financialstatus", "paymentstatus", "status"),
    "weight": ("weight",),
    "visitor": (_VISITOR_NAMES,),
    "session": ("(user)?session(id|key|uuid)?|visitid", _VISITOR_NAMES),
    "basket": (f"({_ORDER_WORDS}|basket|cart|checkout|receipt|bill|ticket)({_ID_WORDS}|name|ref)?", "name"),
    "price": ("((line)?items?|product)?(unit|selling|sales?)?price(each|perunit|(in)?(usd|eur|gbp))?",),
    "quantity": ("((line)?items?|products?|order)?(quantity|qty)(ordered)?",),
    "title": (f"(line|items)?{_ITEM_WORDS}(title|name)|title", f"{_ITEM_WORDS}?description"),
    "category": (
        f"{_ITEM_WORDS}?(category|genre)(name)?|categories|genres",
        "categoryid|department|(product)?type",
    ),
    "available": (
        "(is)?(available|instock)|availability|stockstatus",
        "(variant)?(stock|inventory)(qty|quantity|level|count)?",
        "(is)?active",
    ),
}
"""Patterns for normalized column names, in priority order. Two matches of one pattern are ambiguous."""


@dataclass(frozen=True)
class ColumnRole:
    """The role of a column, with the setting and the name patterns that select the column."""

    name: str
    configured: str | None = None
    """The configured column: a name, a position from 1, `none`, or alternatives `A|B`. None enables detection."""
    option_prefix: str = ""
    """The prefix of the setting that names the column, such as `data.user=`, for error messages."""
    required: bool = False
    patterns: tuple[str, ...] = ()
    """Name patterns that override the role's entry in `NAME_PATTERNS`."""

    def is_disabled(self, columns: Sequence[str]) -> bool:
        """Return whether `configured` is `none`, or ends in that alternative and matches none of `columns`."""
        is_optional = self.configured is not None and self.configured.endswith(f"|{NO_COLUMN}")
        return self.configured == NO_COLUMN or (is_optional and not self.find_candidates(columns))

    def find_candidates(self, columns: Sequence[str]) -> list[int]:
        """Return the indices of the `columns` that match `configured`, or else the first matching pattern."""
        if self.configured is not None:
            return find_named_columns(self.configured, columns)
        names = [normalize_name(column) for column in columns]
        for pattern in self.patterns or NAME_PATTERNS[self.name]:
            if matches := [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]:
                return matches
        return []


def find_named_columns(name: str, columns: Sequence[str]) -> list[int]:
    """Return the indices of the `columns` that equal `name`, or else the first matching alternative in `A|B`.

    Without an exact match, names are compared after `normalize_name`.
    """
    for alternative in dict.fromkeys([name, *name.split("|")]):
        key = normalize_name(alternative)
        exact_matches = [index for index, column in enumerate(columns) if column == alternative]
        if matches := exact_matches or [
            index for index, column in enumerate(columns) if normalize_name(column) == key != ""
        ]:
            return matches
    return []


def resolve_column(name: str, table: Table) -> int:
    """Return the index of the column of `table` that `name` specifies, by name or by position from 1."""
    matches = find_named_columns(name, table.columns)
    if len(matches) > 1:
        raise InputError(
            f"{table.name}: {len(matches)} columns are named '{name}'; specify one by its position from 1"
        )
    if matches:
        return matches[0]
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    raise InputError(f"{table.name}: there is no column '{name}'. {_describe_first_row(table)}")


def select_columns(
    table: Table, roles: Sequence[ColumnRole], guesses: Mapping[str, list[int]]
) -> dict[str, int]:
    """Return the column index of each role that is present. `guesses` are the candidates of a headerless table."""
    role_indices = {
        role.name: resolve_column(role.configured, table)
        for role in roles
        if role.configured is not None and not role.is_disabled(table.columns)
    }
    for role in roles:
        if role.configured is None:
            candidates = role.find_candidates(table.columns) or guesses.get(role.name, [])
            # A quantity that is also the weight still marks returns.
            used_indices = [
                index for name, index in role_indices.items() if (role.name, name) != ("quantity", "weight")
            ]
            matches = [index for index in candidates if index not in used_indices]
            if role.name == "time":
                date_indices = [find_date_column(table.columns, index) for index in matches]
                matches = [index for index in matches if index not in date_indices]
            if len(matches) > 1:
                raise _build_ambiguity_error(table, role, matches)
            if matches:
                role_indices[role.name] = matches[0]
        if role.required and role.name not in role_indices:
            hint = _MATRIX_HINT if {"user", "item"} <= {other.name for other in roles} else ""
            raise InputError(
                f"{table.name}: found no {role.name} column. {_describe_first_row(table)}. "
                f"Set the column name, or its position from 1, with {role.option_prefix}COLUMN{hint}"
            )
    return {role.name: role_indices[role.name] for role in roles if role.name in role_indices}


def _build_ambiguity_error(table: Table, role: ColumnRole, indices: Sequence[int]) -> InputError:
    names = [table.columns[index] for index in indices]
    has_unique_names = len(set(names)) == len(names) and not table.sample
    choices = names if has_unique_names else [str(index + 1) for index in indices]
    options = " or ".join(role.option_prefix + shlex.quote(choice) for choice in choices)
    return InputError(
        f"{table.name}: the {role.name} column is ambiguous: {' or '.join(map(repr, names))}. "
        f"Select one with {options}"
    )


def find_date_column(columns: Sequence[str], time_index: int) -> int | None:
    """Return the index of the date column paired with `time_index` (`order_date` for `order_time`), or None."""
    match = re.fullmatch("(.*?)time(stamp)?", normalize_name(columns[time_index]))
    if not match:
        return None
    date_indices = find_named_columns(match[1] + "date", columns)
    if not date_indices and not match[1]:
        date_indices = [
            index
            for index, column in enumerate(columns)
            if re.fullmatch(f"{_EVENT_WORDS}date", normalize_name(column))
        ]
    return date_indices[0] if len(date_indices) == 1 else None


def format_columns(table: Table, role_indices: Mapping[str, int]) -> str:
    return ", ".join(f"{role} = {table.columns[index]}" for role, index in role_indices.items())


def _describe_first_row(table: Table) -> str:
    first_row = table.sample[0] if table.sample else table.columns
    cells = ", ".join(repr(cell[:40]) for cell in first_row[:30])
    return f"The table has no header, and starts with {cells}" if table.sample else f"The columns are {cells}"
