"""Detection of a truncated last line in a file without a final line terminator."""

from collections.abc import Collection, Iterator, Sequence

import polars as pl

from recmodels.data.cell_parsing import to_strings
from recmodels.sources.reading.table import INCOMPLETE, OPEN_FIELD, PARSE_ERROR, Table, get_column_key
from recmodels.sources.reading.text_file import REPLACEMENT_CHARACTER

LOOKBACK_ROW_COUNT = 100_000


def read_with_truncation_check(
    table: Table, indices: Sequence[int], exact_indices: Collection[int]
) -> Iterator[pl.DataFrame]:
    """Yield `table.read_batches(indices)`, with the parse error `INCOMPLETE` on a truncated last row.

    `exact_indices` are the columns, such as ids and times, in which a prefix of a value is an incorrect
    value.
    """
    recent_rows = pl.DataFrame()
    for batch in table.read_batches(indices):
        if OPEN_FIELD in batch.columns and batch.height:
            open_index, batch = batch[OPEN_FIELD][-1], batch.drop(OPEN_FIELD)
            recent_rows = pl.concat([recent_rows, batch], how="diagonal")
            is_truncated = batch[PARSE_ERROR][-1] is not None or _is_last_cell_missing(table, open_index)
            for index in indices:
                cells = to_strings(recent_rows[get_column_key(index)]).fill_null("")
                cell, others = cells[-1], cells.head(-1)
                is_truncated |= cell.endswith(REPLACEMENT_CHARACTER)
                if index > open_index:
                    is_truncated |= cell == "" and "" not in others
                elif index == open_index and index in exact_indices:
                    is_truncated |= _is_truncated_value(table, index, cell, others)
            if is_truncated:
                batch = batch.with_columns(batch[PARSE_ERROR].scatter(batch.height - 1, INCOMPLETE))
        recent_rows = pl.concat([recent_rows, batch], how="diagonal_relaxed").tail(LOOKBACK_ROW_COUNT)
        yield batch


def _is_last_cell_missing(table: Table, open_index: int) -> bool:
    """Return whether the last row, which ends at `open_index`, is the only row with an empty last column."""
    last_index = len(table.columns) - 1
    if open_index >= last_index:
        return False
    cells = pl.concat(
        to_strings(batch[get_column_key(last_index)]).is_null() for batch in table.read_batches([last_index])
    )
    return cells[-1] and cells.sum() == 1


def _is_truncated_value(table: Table, index: int, cell: str, others: pl.Series) -> bool:
    """Return whether `cell` is unique in the column `index`, and a prefix of a value or format in `others`."""
    formats = pl.concat([others, pl.Series([cell])]).str.replace_all("[[:alnum:]]", "0")
    has_truncated_format = any(map(str.isdigit, cell)) and _is_new_prefix(formats[-1], formats.head(-1))
    if not has_truncated_format and not _is_new_prefix(cell, others):
        return False
    # `others` holds only the recent rows, so count the value in the entire file.
    columns = (
        to_strings(batch[get_column_key(index)]).fill_null("") for batch in table.read_batches([index])
    )
    return sum((column == cell).sum() for column in columns) == 1


def _is_new_prefix(text: str, others: pl.Series) -> bool:
    return text not in others and others.str.starts_with(text).any()
