"""Reading of a table that describes entities by id: the catalogue or the users table."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import polars as pl

from recmodels.data.cell_parsing import mask_cells, to_strings
from recmodels.sources.categories import SEPARATOR
from recmodels.sources.reading.ids import restore_ids, to_ids
from recmodels.sources.reading.nested import explode_items
from recmodels.sources.reading.parsed_table import REJECTED, build_unreadable_error
from recmodels.sources.reading.table import INCOMPLETE, PARSE_ERROR, ROW, Table, get_column_key

_TOTALS_ROW_PATTERN = "(?i)^(grand |sub)?totals?:?$"


@dataclass(frozen=True)
class EntityTable:
    """The stored result of reading the catalogue or the users table, which is an input of the merge step."""

    name: str
    """The path or the URL of the source."""
    entries: pl.DataFrame
    columns: str = ""
    """The selected columns as text."""
    rejected: pl.DataFrame = field(default_factory=REJECTED.to_frame)

    def save(self, directory: Path, key: str) -> None:
        """Write the table `key` with the same file names as in the merge step's result."""
        (directory / "facts.json").write_text(json.dumps({"name": self.name, "columns": self.columns}))
        for name, frame in ((key, self.entries), ("rejected", self.rejected)):
            (directory / name).mkdir()
            frame.rechunk().write_parquet(directory / name / f"{name}.parquet")

    @classmethod
    def load(cls, directory: Path, key: str) -> Self:
        entries, rejected = (
            pl.read_parquet(directory / name / f"{name}.parquet", glob=False) for name in (key, "rejected")
        )
        return cls(entries=entries, rejected=rejected, **json.loads((directory / "facts.json").read_text()))

    def describe_matches(self, match_count: int, log_count: int, noun: str) -> list[str]:
        """Return notes on the columns, the ids that the log shares, and the first unreadable row."""
        short_name = Path(self.name).name
        return [
            f"{short_name}: {self.columns}; it lists {match_count:,} of {log_count:,} {noun}",
            *(
                f"{short_name}: unreadable rows: {self.rejected.height:,} (row {row}: {reason})"
                for row, reason in self.rejected.remove(reason=INCOMPLETE).head(1).rows()
            ),
        ]


def collect_entries(
    table: Table, batches: Iterator[pl.DataFrame], role_indices: Mapping[str, int], id_role: str
) -> pl.DataFrame:
    """Return `ROW`, `PARSE_ERROR`, and a string column for each role and each column key of `table`.

    `batches` hold all columns. A malformed row keeps only the id in `id_role`.
    """
    keys = [get_column_key(index) for index in range(len(table.columns))]
    id_key = keys[role_indices[id_role]]
    frames = [pl.DataFrame(schema={ROW: pl.UInt32} | dict.fromkeys([PARSE_ERROR, id_role, *keys], pl.String))]
    for batch in batches:
        batch = batch.with_columns(
            _flatten_cells(batch[key], batch[id_key])
            for index, key in enumerate(keys)
            if index not in role_indices.values()
        )
        batch = explode_items(table, batch, range(len(keys)), role_indices[id_role])
        values = {key: mask_cells(to_strings(batch[key]), batch[PARSE_ERROR].is_null()) for key in keys}
        frames.append(
            batch.select(ROW, PARSE_ERROR, to_ids(table.name, batch[id_key]).alias(id_role), **values)
        )
    entries = pl.concat(frames)
    (ids,) = restore_ids([(table.name, entries[id_role])])
    entries = entries.with_columns(ids.alias(id_role), ids.alias(id_key))
    return entries.with_columns(**{role: entries[keys[index]] for role, index in role_indices.items()})


def _flatten_cells(cells: pl.Series, ids: pl.Series) -> pl.Series:
    """Join each list in `cells`, unless the lists are parallel to lists in `ids`. A type without text is null."""
    if cells.dtype == pl.List and ids.dtype == pl.List and cells.list.len().equals(ids.list.len()):
        return cells
    try:
        if cells.dtype.is_nested():
            return cells.cast(pl.List(pl.String)).list.join(SEPARATOR)
        return to_strings(cells)
    except pl.exceptions.PolarsError:
        return pl.Series(cells.name, [None] * len(cells), pl.String)


def name_attributes(
    table: Table, skipped_indices: Collection[int], reserved_names: Collection[str]
) -> dict[str, str]:
    """Map the key of each column of `table` outside `skipped_indices` to its header.

    A header that is blank, repeated or one of `reserved_names` gets its position from 1 as a suffix.
    """
    names: dict[str, str] = {}
    for index, header in enumerate(table.columns):
        if index in skipped_indices:
            continue
        # Polars reads `*` and `^...$` as patterns.
        name = header.strip().lstrip("^*")
        while not name or name in reserved_names or name in names.values():
            name = f"{name or 'column'} {index + 1}"
        names[get_column_key(index)] = name
    return names


def remove_totals_rows(entries: pl.DataFrame, log_ids: pl.Series) -> pl.DataFrame:
    """Remove the rows whose first column is a label such as `Total`, unless that is one of `log_ids`."""
    return entries.remove(pl.first().str.contains(_TOTALS_ROW_PATTERN) & ~pl.first().is_in(log_ids.implode()))


def collect_rejected_rows(
    table: Table, entries: pl.DataFrame, columns: str, max_fraction: float
) -> pl.DataFrame:
    """Return the `REJECTED` rows of `entries`. Raises `InputError` if they exceed one row and `max_fraction`."""
    rejected = entries.select(ROW, reason=PARSE_ERROR).drop_nulls().cast(REJECTED)
    invalid = rejected.remove(reason=INCOMPLETE)
    if invalid.height > max(max_fraction * entries.height, min(1, entries.height / 2)):
        raise build_unreadable_error(table.name, invalid, entries.height, columns, max_fraction)
    return rejected
