"""Inspection of a log's tables for `recmodels init`, which also detects the columns that a run never does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import polars as pl

from recmodels.data.attributes import normalize_name
from recmodels.data.cell_parsing import NULL_VALUES, mask_cells, parse_numbers, to_strings
from recmodels.data.histories import DAY
from recmodels.data.settings import NO_COLUMN, DataSettings
from recmodels.data.time_parsing import parse_times
from recmodels.errors import InputError
from recmodels.sources.discovery import find_log_sources
from recmodels.sources.reading.columns import NAME_PATTERNS, ColumnRole, find_named_columns
from recmodels.sources.reading.event_kinds import classify_cells
from recmodels.sources.reading.event_types import parse_event_types
from recmodels.sources.reading.header import guess_log_columns
from recmodels.sources.reading.parse import build_roles, detect_columns
from recmodels.sources.reading.table import Table, get_column_key
from recmodels.sources.source import FileOptions

SAMPLE_ROW_COUNT = 10_000
EXAMPLE_COUNT = 3
MIN_ANONYMOUS_FRACTION = 0.01

_PURCHASE_TYPE = r"(purchase|buy|bought|order|transaction|sale)[sd]?|(order|checkout|purchase)completed?"
_ENTITY_ROLES = {
    "catalogue": ColumnRole("item", patterns=(*NAME_PATTERNS["item"], "id|code")),
    "users": ColumnRole("user"),
}


@dataclass(frozen=True)
class DetectedColumn:
    role: str
    names: list[str]
    """The column's names in the different tables."""
    examples: list[str]


@dataclass(frozen=True)
class Inspection:
    columns: list[DetectedColumn]
    values: dict[str, Any]
    """The detected settings of `[data]`. A column of a headerless table is left to the detection in each run."""


def inspect_sources(locations: Sequence[str], settings: DataSettings) -> Inspection:
    """Detect the columns, the target events, and a catalogue or a users table among `locations`."""
    all_layouts = _sample_layouts(locations, settings)
    layouts = [layout for layout in all_layouts if not layout.error]
    values: dict[str, Any] = {}
    for layout in all_layouts:
        if layout.error:
            key = layout.find_table_key()
            if not layouts or not key or key in values or getattr(settings, key):
                raise layout.error
            values[key] = layout.source_names[0]
    if settings.session is None and not any(layout.has_anonymous_rows() for layout in layouts):
        for layout in layouts:
            layout.role_indices.pop("session", None)
    for layout in layouts:
        layout.detect_order_columns(settings)

    columns = []
    for role in DataSettings.model_fields:
        if not (matches := [layout for layout in layouts if role in layout.role_indices]):
            continue
        names = [layout.table.columns[layout.role_indices[role]] for layout in matches]
        cells = pl.concat(layout.get_cells(layout.role_indices[role]) for layout in matches)
        examples = cells.drop_nulls().unique(maintain_order=True).head(EXAMPLE_COUNT)
        columns.append(DetectedColumn(role, list(dict.fromkeys(names)), examples.to_list()))
        if value := _format_column_setting(role, names, layouts):
            values[role] = value
        if role == "event" and (purchase_types := _find_purchase_types(cells)):
            values["target_events"] = purchase_types
    return Inspection(columns, {key: values[key] for key in values if key not in settings.model_fields_set})


@dataclass
class _Layout:
    """The tables that have the columns of `table`, with a sample of their first rows."""

    table: Table
    role_indices: dict[str, int] = field(default_factory=dict)
    error: InputError | None = None
    """The reason why the tables are not part of a log."""
    source_names: list[str] = field(default_factory=list)
    batches: list[pl.DataFrame] = field(default_factory=list)

    def add_table(self, table: Table, source_name: str) -> None:
        self.source_names.append(source_name)
        if (missing_count := SAMPLE_ROW_COUNT - sum(map(len, self.batches))) > 0:
            roles = [*_ENTITY_ROLES.values(), ColumnRole("price")]
            indices = {index for role in roles for index in role.find_candidates(table.columns)}
            indices |= {0, *self.role_indices.values(), *self._list_basket_candidates()}
            self.batches += [
                batch.head(missing_count) for batch in islice(table.read_batches(sorted(indices)), 1)
            ]

    def get_cells(self, index: int) -> pl.Series:
        """Return the sample of the column at `index` as strings, with the first element of each list."""
        columns = [batch[get_column_key(index)] for batch in self.batches]
        scalars = (cells.list.first() if cells.dtype == pl.List else cells for cells in columns)
        strings = pl.concat([pl.Series(dtype=pl.String), *map(to_strings, scalars)])
        return mask_cells(strings, ~strings.str.to_lowercase().is_in(NULL_VALUES)).rename("cells")

    def find_table_key(self) -> str | None:
        """Return `catalogue` or `users` if the layout is one table with a row for each item or user."""
        has_users, has_items = (
            ColumnRole(role).find_candidates(self.table.columns) for role in ("user", "item")
        )
        if len(self.source_names) > 1 or (has_users and has_items):
            return None
        key = "users" if has_users else "catalogue"
        ids = self.get_cells(
            min(_ENTITY_ROLES[key].find_candidates(self.table.columns), default=0)
        ).drop_nulls()
        return key if ids.n_unique() > 0.9 * len(ids) else None

    def has_anonymous_rows(self) -> bool:
        if "user" not in self.role_indices:
            return True
        users = self.get_cells(self.role_indices["user"])
        return users.null_count() > MIN_ANONYMOUS_FRACTION * len(users)

    def detect_order_columns(self, settings: DataSettings) -> None:
        """Add the roles `basket` and `price`, where a column has both a typical name and fitting values."""
        candidates = {
            "basket": filter(self._is_basket, self._list_basket_candidates()),
            "price": filter(self._is_price, ColumnRole("price").find_candidates(self.table.columns)),
        }
        for role, indices in candidates.items():
            if getattr(settings, role) is None and (index := next(indices, None)) is not None:
                self.role_indices[role] = index

    def _list_basket_candidates(self) -> list[int]:
        roles = (ColumnRole("basket", patterns=(pattern,)) for pattern in NAME_PATTERNS["basket"])
        return [index for role in roles for index in role.find_candidates(self.table.columns)]

    def _is_basket(self, index: int) -> bool:
        """Return whether the column at `index` groups rows, nearly always those of one user within a day."""
        if index in self.role_indices.values():
            return False
        rows, is_order = self.get_cells(index).to_frame("basket"), pl.lit(True)
        if "user" in self.role_indices:
            rows = rows.with_columns(user=self.get_cells(self.role_indices["user"]))
            is_order &= pl.col("user").drop_nulls().n_unique() <= 1
        if "time" in self.role_indices:
            cells = self.get_cells(self.role_indices.get("date", self.role_indices["time"]))
            rows = rows.with_columns(time=parse_times(cells)[0].to_physical())
            is_order &= (pl.max("time") - pl.min("time")).fill_null(0) <= DAY
        groups = (
            rows.drop_nulls("basket").group_by("basket").agg(pl.len(), is_order=(pl.len() > 1) & is_order)
        )
        return groups["is_order"].sum() > 0.9 * groups.filter(pl.col("len") > 1).height

    def _is_price(self, index: int) -> bool:
        """Return whether the column at `index` has only numbers, so that it makes no row unreadable."""
        cells = self.get_cells(index)
        return index not in self.role_indices.values() and parse_numbers(cells).count() == cells.count() > 0


def _sample_layouts(locations: Sequence[str], settings: DataSettings) -> list[_Layout]:
    options = FileOptions(settings.encoding, "data.encoding", settings.layout, settings.sheet)
    layouts: dict[str, _Layout] = {}
    for source in find_log_sources(locations, settings):
        with source.open_reader(options) as open_tables:
            for table in open_tables(build_roles(settings)):
                key = repr([table.columns, guess_log_columns(table.sample)])
                if key not in layouts:
                    layouts[key] = _detect_layout(table, settings)
                layouts[key].add_table(table, source.name)
    return list(layouts.values())


def _detect_layout(table: Table, settings: DataSettings) -> _Layout:
    """Detect the columns of `table` as a run does, with `data.session` set to a column that has a typical name."""
    indices = ColumnRole("session").find_candidates(table.columns)
    user_indices = ColumnRole("user", settings.user, patterns=NAME_PATTERNS["user"][:2]).find_candidates(
        table.columns
    )
    if (
        settings.session is None
        and (index := min(set(indices) - set(user_indices), default=None)) is not None
    ):
        settings = settings.model_copy(update={"session": table.columns[index]})
    try:
        return _Layout(table, detect_columns(table, settings))
    except InputError as error:
        return _Layout(table, error=error)


def _format_column_setting(role: str, names: Sequence[str], layouts: Sequence[_Layout]) -> str | None:
    """Return a value for the setting `role` that selects its detected column in each of `layouts`, if there is one."""
    alternatives = [name for index, name in enumerate(names) if not find_named_columns(name, names[:index])]
    value = "|".join([*alternatives, *([NO_COLUMN] if len(names) < len(layouts) else [])])
    column_role = ColumnRole(role, value)
    for layout in layouts:
        expected = [layout.role_indices[role]] if role in layout.role_indices else []
        columns = layout.table.columns
        actual = [] if column_role.is_disabled(columns) else column_role.find_candidates(columns)
        if actual != expected or (expected and layout.table.sample):
            return None
    return value


def _find_purchase_types(cells: pl.Series) -> list[str]:
    """Return the event types in `cells` that name a purchase, unless there is no other positive type."""
    types = parse_event_types(cells).drop_nulls().unique().sort()
    positive_types = types.filter(classify_cells("event", types).is_null()).to_list()
    purchase_types = [name for name in positive_types if re.fullmatch(_PURCHASE_TYPE, normalize_name(name))]
    return purchase_types if purchase_types != positive_types else []
