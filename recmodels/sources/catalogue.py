"""Reading of the catalogue: the title, categories, availability and other attributes of each item."""

import polars as pl

from recmodels.data.catalogue import CATALOGUE_SCHEMA
from recmodels.data.cell_parsing import collect_parse_errors
from recmodels.data.settings import DataSettings
from recmodels.errors import InputError
from recmodels.sources.availability import MODIFIERS, apply_modifiers, check_not_times, parse_availability
from recmodels.sources.categories import SEPARATOR, join_category_lists, parse_category_cells
from recmodels.sources.discovery import find_table_source
from recmodels.sources.entities import (
    EntityTable,
    collect_entries,
    collect_rejected_rows,
    name_attributes,
    remove_totals_rows,
)
from recmodels.sources.reading.columns import NAME_PATTERNS, ColumnRole, format_columns, select_columns
from recmodels.sources.reading.group_filling import PRODUCT_COLUMNS, fill_groups, find_group_column
from recmodels.sources.reading.header import guess_catalogue_columns
from recmodels.sources.reading.table import INCOMPLETE, PARSE_ERROR, Table, get_column_key
from recmodels.sources.reading.truncation import read_with_truncation_check
from recmodels.sources.source import FileOptions, Source

_ROLE_PATTERNS = {
    "item": (*NAME_PATTERNS["item"], "id|code"),
    "title": (NAME_PATTERNS["title"][0], "name", *NAME_PATTERNS["title"][1:]),
    "category": NAME_PATTERNS["category"],
    "available": NAME_PATTERNS["available"],
}


def build_catalogue(
    items: pl.Series, titles: pl.DataFrame, settings: DataSettings, table: EntityTable | None = None
) -> tuple[pl.DataFrame, list[str]]:
    """Return the catalogue, and notes for the user. `table` is `settings.catalogue`, if it was already read.

    `items` are the item ids of the log. `titles` (item_id, title, count) are the titles in the log, of which
    the most frequent is used for an item without a title in `settings.catalogue`.
    """
    file_entries, notes = CATALOGUE_SCHEMA.to_frame(), []
    if settings.catalogue is not None:
        table = table or read_catalogue_table(find_table_source("catalogue", settings), settings)
        file_entries = remove_totals_rows(table.entries, items)
        if file_entries.is_empty():
            raise InputError(f"{table.name}: the catalogue is empty")
        match_count = int(items.is_in(file_entries["item_id"].implode()).sum())
        if not match_count:
            raise InputError(
                f"{table.name}: none of the catalogue ids (such as '{file_entries['item_id'][0]}') "
                f"matches an item of the log (such as '{items[0]}'). "
                "Set the id column with data.catalogue_item=COLUMN"
            )
        notes = table.describe_matches(match_count, len(items), "items")
    title_counts = titles.group_by("item_id", "title").sum().sort("count", "title", descending=[True, False])
    most_frequent = title_counts.unique("item_id", keep="first")
    if settings.title is None and 2 * most_frequent["count"].sum() < title_counts["count"].sum():
        notes.append(
            "The log's titles are not used: most differ between the rows of one item, like review titles"
        )
        most_frequent = most_frequent.clear()
    log_entries = most_frequent.filter(pl.col("item_id").is_in(items.implode())).drop("count")
    first_non_null = pl.exclude("available").first(ignore_nulls=True)
    rows = (
        pl.concat([file_entries, log_entries], how="diagonal")
        .group_by("item_id")
        .agg(first_non_null, pl.max("available"))
    )
    return rows.select(file_entries.columns).sort("item_id"), notes


def read_catalogue_table(source: Source, settings: DataSettings) -> EntityTable:
    """Read `source` into entries with the columns of `CATALOGUE_SCHEMA`, followed by the attributes."""
    roles = [
        ColumnRole(
            name,
            getattr(settings, f"catalogue_{name}"),
            f"data.catalogue_{name}=",
            required=name == "item",
            patterns=patterns,
        )
        for name, patterns in _ROLE_PATTERNS.items()
    ]
    options = FileOptions(settings.catalogue_encoding or settings.encoding, "data.catalogue_encoding")
    with source.open_reader(options) as open_tables:
        tables = open_tables(roles)
        if not tables:
            return EntityTable(source.name, CATALOGUE_SCHEMA.to_frame())
        # A sheet of events also has an item column, so select the sheet with the most catalogue columns.
        choices = [
            (table, select_columns(table, roles, guess_catalogue_columns(table.sample))) for table in tables
        ]
        table, role_indices = max(choices, key=lambda choice: len(choice[1]))
        optional_patterns = {"parent": "parent(sku|id)?"} | (
            MODIFIERS if settings.catalogue_available is None else {}
        )
        for name, pattern in optional_patterns.items():
            indices = ColumnRole(name, patterns=(pattern,)).find_candidates(table.columns)
            if indices and indices[0] not in role_indices.values():
                role_indices[name] = indices[0]
        entries = _read_entries(table, role_indices)

    columns = format_columns(table, role_indices)
    cells, available = entries["available"], parse_availability(entries["available"])
    if "available" in role_indices:
        check_not_times(table.name, table.columns[role_indices["available"]], cells)
    if (errors := collect_parse_errors(cells, available, "yes, no or a stock count")) is not None:
        entries = entries.with_columns(pl.col(PARSE_ERROR).fill_null(errors))
    rejected = collect_rejected_rows(table, entries, columns, settings.max_unreadable)

    # An item with unreadable availability may be out of stock, so it counts as unavailable.
    is_unreadable = entries[PARSE_ERROR].is_not_null() & ("available" in role_indices)
    entries = entries.with_columns(available=available)
    entries = entries.with_columns(available=apply_modifiers(entries) & ~is_unreadable)
    entries = entries.remove(pl.col(PARSE_ERROR).eq_missing(INCOMPLETE) | pl.col("item").is_null())
    category_column = table.columns[role_indices["category"]] if "category" in role_indices else ""
    entries = entries.with_columns(category=_collect_categories(entries, category_column))
    # A column whose header is the name of its role needs no copy.
    names_by_role = dict(zip(_ROLE_PATTERNS, CATALOGUE_SCHEMA, strict=True))
    renamed_indices = [
        index
        for role, index in role_indices.items()
        if table.columns[index].casefold() == names_by_role.get(role)
    ]
    names = names_by_role | name_attributes(table, renamed_indices, CATALOGUE_SCHEMA.names())
    return EntityTable(source.name, entries.select(list(names)).rename(names), columns, rejected)


def _read_entries(table: Table, role_indices: dict[str, int]) -> pl.DataFrame:
    """Return the result of `collect_entries`, with product-level cells filled, and with a column for each role."""
    indices = range(len(table.columns))
    batches = read_with_truncation_check(table, indices, [role_indices["item"]])
    group_index = find_group_column(table, PRODUCT_COLUMNS)
    if group_index != role_indices["item"]:
        shared_roles = {"title", "category", "published", "status"} & set(role_indices)
        batches = fill_groups(batches, group_index, [role_indices[role] for role in shared_roles])
        # Each attribute is judged separately, so that a sparse one, such as a sale price, stays on its row.
        for index in set(indices) - set(role_indices.values()):
            batches = fill_groups(batches, group_index, [index])
    if "category" in role_indices:
        key = get_column_key(role_indices["category"])
        batches = (
            batch.with_columns(join_category_lists(batch[key])) if batch[key].dtype == pl.List else batch
            for batch in batches
        )
    entries = collect_entries(table, batches, role_indices, "item")
    missing_roles = [role for role in _ROLE_PATTERNS if role not in role_indices]
    return entries.with_columns(pl.lit(None, pl.String).alias(role) for role in missing_roles)


def _collect_categories(entries: pl.DataFrame, column_name: str) -> pl.Series:
    """Return the distinct categories of each entry's item, joined, falling back to those of its parent item."""
    names = entries.select("item", name=parse_category_cells(entries["category"], column_name))
    names = names.explode("name", empty_as_null=True).drop_nulls().unique(maintain_order=True)
    joined = names.group_by("item").agg(pl.col("name").str.join(SEPARATOR))
    id_columns = [name for name in ("item", "parent") if name in entries.columns]
    lookups = pl.col(id_columns).replace_strict(
        joined["item"], joined["name"], default=None, return_dtype=pl.String
    )
    return entries.select(pl.coalesce(lookups)).to_series()
