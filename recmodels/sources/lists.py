"""Reading of recommendation lists that another system wrote."""

import re
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from recmodels.data.attributes import normalize_name
from recmodels.data.cell_parsing import parse_numbers, to_strings
from recmodels.errors import InputError
from recmodels.sources.reading.columns import NAME_PATTERNS, ColumnRole, format_columns, select_columns
from recmodels.sources.reading.formats import open_tables, translate_read_errors
from recmodels.sources.reading.ids import restore_ids, to_ids
from recmodels.sources.reading.nested import explode_items
from recmodels.sources.reading.table import PARSE_ERROR, ROW, Table, get_column_key
from recmodels.sources.reading.text_file import TextFile

_LIST_WORDS = "(recommendations?|recommended|recs?|items|products|itemids|productids|top)"
_ITEM_WORDS = "((item|product)s?(ids?)?|ids?|skus?)"
ROLE_PATTERNS = {
    "user": NAME_PATTERNS["user"],
    "item": (*NAME_PATTERNS["item"], f"{_LIST_WORDS}{_ITEM_WORDS}?"),
    "rank": (f"{_LIST_WORDS}?(item)?(rank(ing)?|rnk|position|pos|slot)",),
    "score": (
        f"{_LIST_WORDS}?(item)?(scores?|prediction|predicted(score|rating)?|probability|relevance)",
        "rating",
    ),
}
_NUMBERED_ITEM = re.compile(f"(?:{_LIST_WORDS}|{_ITEM_WORDS}|rank){{1,2}}(?P<rank>[0-9]+)")
"""The name of a column in a table that has one row for each user, such as `item_1`."""


def read_lists(
    path: Path, columns: Mapping[str, str | None] | None = None, encoding: str = "utf-8"
) -> tuple[pl.DataFrame, str]:
    """Return `user_id`, `item_id` and `rank` (from 1) of the lists in `path`, and a description of its columns.

    `columns` names the column of any role in `ROLE_PATTERNS`. The order is that of the ranks or, without them, of
    the descending scores or else of the rows. Any unreadable row is an error, since it would lower the metrics.
    """
    roles = {
        name: ColumnRole(name, (columns or {}).get(name), f"{name}=", name in ("user", "item"), patterns)
        for name, patterns in ROLE_PATTERNS.items()
    }
    with translate_read_errors(path):
        tables = open_tables(TextFile(path, encoding, "encoding"), list(roles.values()), "auto")
        if len(tables) != 1:
            raise InputError(f"{path}: expected one table of lists, found {len(tables)}")
        table = tables[0]
        matches = (_NUMBERED_ITEM.fullmatch(normalize_name(name)) for name in table.columns)
        rank_by_index = {index: int(match["rank"]) for index, match in enumerate(matches) if match}
        if (
            rank_by_index
            and roles["item"].configured is None
            and not roles["item"].find_candidates(table.columns)
        ):
            entries, description = _read_wide_table(table, roles["user"], rank_by_index)
        else:
            entries, description = _read_long_table(table, roles)
    entries = entries.with_columns(
        *(restore_ids([(table.name, entries[role])])[0].alias(role) for role in ("user", "item"))
    )
    entries = entries.drop_nulls("item")  # an empty list, or the padding of a short one
    if entries.is_empty():
        raise InputError(f"{path}: the file holds no lists ({description})")
    _reject_rows(table, entries.filter(pl.col("user").is_null()), "the user is blank")
    lists = entries.with_columns(rank=_compute_ranks(table, entries))
    for role in ("item", "rank"):
        repeats = lists.remove(pl.struct("user", role).is_first_distinct())
        _reject_rows(
            table, repeats, f"the user's list already has this {role}; expected one list for each user"
        )
    return lists.select(user_id="user", item_id="item", rank="rank"), description


def _read_long_table(table: Table, roles: Mapping[str, ColumnRole]) -> tuple[pl.DataFrame, str]:
    role_indices = select_columns(
        table, list(roles.values()), {"user": [0], "item": [1]} if table.sample else {}
    )
    if "rank" in role_indices and roles["score"].configured is None:
        role_indices.pop("score", None)
    elif "score" in role_indices and roles["rank"].configured is None:
        role_indices.pop("rank", None)
    has_order = len(role_indices) > 2
    if table.sample and len(table.columns) > 2 and not has_order and roles["rank"].configured is None:
        raise InputError(
            f"{table.name}: the table has no header, so the order of a list is unknown; "
            "give the column's position as `rank` or `score`, or set `rank` to none for the order of the rows"
        )
    return _read_entries(table, role_indices), format_columns(table, role_indices) + (
        "" if has_order else ", in row order"
    )


def _read_wide_table(
    table: Table, user_role: ColumnRole, rank_by_index: Mapping[int, int]
) -> tuple[pl.DataFrame, str]:
    role_indices = select_columns(table, [user_role], {})
    frames = [
        _read_entries(table, role_indices | {"item": index}).with_columns(rank=pl.lit(str(rank)))
        for index, rank in rank_by_index.items()
    ]
    names = [table.columns[index] for index in rank_by_index]
    return pl.concat(frames), f"{format_columns(table, role_indices)}, items = {names[0]} to {names[-1]}"


def _read_entries(table: Table, role_indices: Mapping[str, int]) -> pl.DataFrame:
    """Return `ROW` and a string column for each role, with one row for each listed item."""
    indices = sorted(set(role_indices.values()))
    frames = [pl.DataFrame(schema={ROW: pl.UInt32} | dict.fromkeys(role_indices, pl.String))]
    for batch in table.read_batches(indices):
        for row, reason in batch.select(ROW, PARSE_ERROR).drop_nulls().head(1).rows():
            raise InputError(f"{table.name}, row {row}: {reason}")
        batch = explode_items(table, batch, indices, role_indices["item"])
        cells = {role: batch[get_column_key(index)] for role, index in role_indices.items()}
        values = {
            role: to_ids(table.name, series) if role in ("user", "item") else to_strings(series)
            for role, series in cells.items()
        }
        frames.append(batch.select(pl.col(ROW).cast(pl.UInt32), **values))
    return pl.concat(frames)


def _compute_ranks(table: Table, entries: pl.DataFrame) -> pl.Series | pl.Expr:
    """Given ranks keep their gaps, and may count from 0. Equal scores keep the order of their rows."""
    if "rank" in entries.columns:
        ranks = parse_numbers(entries["rank"])
        is_valid = (ranks.is_between(0, 2**31) & (ranks % 1 == 0)).fill_null(False)
        _reject_rows(table, entries.filter(~is_valid), "the rank is not an integer of at least 0")
        return ranks.cast(pl.Int64) + int(ranks.min() == 0)
    if "score" not in entries.columns:
        return pl.int_range(1, pl.len() + 1).over("user")
    scores = parse_numbers(entries["score"])
    _reject_rows(table, entries.filter(scores.is_null()), "the score is not a finite number")
    order = (-pl.col("score")).rank("ordinal").over("user").cast(pl.Int64)
    return entries.with_columns(score=scores).select(order).to_series()


def _reject_rows(table: Table, entries: pl.DataFrame, cause: str) -> None:
    for entry in entries.head(1).to_dicts():
        cells = ", ".join(
            f"{role} = {str(value or '')[:60]!r}" for role, value in entry.items() if role != ROW
        )
        raise InputError(f"{table.name}, row {entry[ROW]}: {cause} ({cells})")
