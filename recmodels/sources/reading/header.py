"""Detection of the header row of a text file or sheet, and inference of column roles without a header."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from recmodels.data.cell_parsing import NULL_VALUES
from recmodels.errors import InputError
from recmodels.sources.reading.columns import ColumnRole
from recmodels.sources.reading.limits import MAX_COLUMNS
from recmodels.sources.reading.table import Rows

HEAD_ROWS = 200

_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
_DATE = re.compile(r"(\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]|[A-Za-z]{3,9} \d\d?,? )\d{1,4}([T ,].*)?")
_UNIX_TIME = re.compile(r"([3-9]\d\d|[12][., ']?\d{3})([., ']?\d{3}){2,5}([.,]\d+)?")
_CALENDAR_NUMBER = re.compile(r"(3[6-9]|4\d)\d{3}([.,]\d+)?|(19|20)\d\d(0\d|1[012])[0-3]\d(\d{4}|\d{6})?")
_RATING = re.compile(r"-?(\d|10)([.,]\d+)?")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d.*")
_GENERATED_NAME = re.compile(r"(?i)(v|x|_c|col|column|field|var)[ _]?\d+")


@dataclass(frozen=True)
class DataStart:
    row_index: int
    """The index of the first data row."""
    columns: list[str]
    sample: Rows = ()


def find_header_row(rows: Rows, roles: Sequence[ColumnRole]) -> int | None:
    """Return the index of the first of `rows` that has a column name for each required role, or None."""
    for index, row in enumerate(rows[:50]):
        candidates = [role.find_candidates(row) for role in roles if role.required]
        if (
            len(row) > 1
            and all(candidates)
            and not any(_NUMBER.fullmatch(row[indices[0]]) for indices in candidates)
        ):
            return index
    return None


def find_data_start(name: str, rows: Rows, roles: Sequence[ColumnRole]) -> DataStart:
    """Locate the first data row among the leading `rows` of the table `name`, after any titles and header."""
    width = get_modal_width(rows)
    if width > MAX_COLUMNS:
        raise InputError(f"{name}: the table has {width:,} columns; the limit is {MAX_COLUMNS:,}")
    header_index = find_header_row(rows, roles)
    if header_index is not None:
        return DataStart(header_index + 1, list(rows[header_index]))
    multi_cell_indices = [index for index, row in enumerate(rows) if sum(map(bool, row)) > 1] or [0]
    regular_indices = (index for index in multi_cell_indices if len(rows[index]) == width)
    first_index = next(regular_indices, multi_cell_indices[0])
    first_row = rows[first_index]
    later_rows = [rows[index] for index in multi_cell_indices if index > first_index]
    if _is_header(first_row, later_rows, roles):
        return DataStart(first_index + 1, list(first_row))
    data_index = next(index for index, row in enumerate(rows) if index == first_index or _is_data_row(row))
    return DataStart(data_index, [f"column {index + 1}" for index in range(width)], [first_row, *later_rows])


def get_modal_width(rows: Rows) -> int:
    """Return the most frequent length of the non-blank `rows`, preferring the greatest on a tie."""
    widths = [len(row) for row in rows if any(row)]
    return max(set(widths), key=lambda width: (widths.count(width), width), default=0)


def guess_log_columns(sample: Rows) -> dict[str, list[int]]:
    """Return candidate indices by role: user 0, item 1, and time and rating by the values in `sample`."""
    if not sample:
        return {}
    columns = range(len(sample[0]))
    dates = [index for index in columns if _has_matching_cells(sample, index, _DATE)]
    times = dates or [index for index in columns[2:] if _has_matching_cells(sample, index, _UNIX_TIME)]
    times = times or [index for index in columns[2:] if _has_matching_cells(sample, index, _CALENDAR_NUMBER)]
    guesses = {"time": times} if times else {}
    if len(dates) == 1 and _has_matching_cells(sample, dates[0] + 1, _TIME_OF_DAY):
        guesses = {"date": dates, "time": [dates[0] + 1]}
        times = [dates[0], dates[0] + 1]
    # A first row without digits may be an unrecognized header.
    has_digits = any(character.isdigit() for cell in sample[0] for character in cell)
    is_log = not _is_catalogue(sample) and not _is_matrix(sample)
    if has_digits and is_log and len(columns) > 1 and not {0, 1} & set(dates):
        guesses |= {"user": [0], "item": [1]}
    remaining = [index for index in columns[2:] if index not in times and _get_column_cells(sample, index)]
    if len(remaining) == 1 and _has_matching_cells(sample, remaining[0], _RATING):
        guesses["rating"] = remaining
    return guesses


def guess_catalogue_columns(sample: Rows) -> dict[str, list[int]]:
    """Return candidate indices by role: item 0 and, if they are textual in `sample`, title 1 and category 2."""
    if not sample:
        return {}
    columns = range(len(sample[0]))
    text_indices = [
        index
        for index in columns
        if not (_has_matching_cells(sample, index, _DATE) or _has_matching_cells(sample, index, _NUMBER))
    ]
    return {"item": [0]} | {
        role: [index] for role, index in (("title", 1), ("category", 2)) if index in text_indices
    }


def _is_catalogue(sample: Rows) -> bool:
    """Return whether `sample` has unique ids in column 0 and multi-word titles in column 1."""
    ids = _get_column_cells(sample, 0)
    return len(set(ids)) == len(ids) and _has_matching_cells(
        sample, 1, re.compile(r".*[^\W\d].* .*|.* .*[^\W\d].*")
    )


def _is_matrix(sample: Rows) -> bool:
    """Return whether `sample` is a rating matrix: a row per user, and a rating or a blank per item."""
    rows = [[cell if cell.lower() not in NULL_VALUES else "0" for cell in row] for row in sample[1:]]
    width = len(sample[0])
    return (
        len(rows) > 2
        and width > 4
        and all(_has_matching_cells(rows, index, _RATING) for index in range(1, min(width, 50)))
    )


def is_time_column(cells: Sequence[str]) -> bool:
    """Return whether over 75% of `cells` are dates or Unix times."""
    rows = [[cell] for cell in cells]
    return any(_has_matching_cells(rows, 0, pattern) for pattern in (_DATE, _UNIX_TIME, _CALENDAR_NUMBER))


def _is_header(first_row: Sequence[str], later_rows: Rows, roles: Sequence[ColumnRole]) -> bool:
    # A data frame's default header is `0,1,...`, which could also be an event.
    names = [cell for cell in first_row if cell]
    if names and names == [str(index) for index in range(len(names))]:
        return not first_row[0] or _has_matching_cells(later_rows, len(first_row) - 1, _UNIX_TIME)
    if any(map(_is_number_or_date, first_row)):
        # The header of a matrix has ids after the name of its first column.
        return any(
            role.find_candidates(first_row[:1]) for role in roles if role.required and role.configured is None
        )
    if names and all(map(_GENERATED_NAME.fullmatch, names)):
        return not any(map(_GENERATED_NAME.fullmatch, _get_column_cells(later_rows, len(first_row) - 1)))
    is_label_above_numbers = (
        not re.search(r"\d", cell) and _has_matching_cells(later_rows, index, re.compile(r".*\d.*"))
        for index, cell in enumerate(first_row)
        if cell
    )
    return any(role.find_candidates(first_row) for role in roles) or any(is_label_above_numbers)


def _is_data_row(row: Sequence[str]) -> bool:
    """Return whether `row`, whose width is irregular, is a malformed event rather than a title line."""
    ids = [cell for cell in row if re.fullmatch(r"\S*\d\S*", cell[:200])]
    return any(map(_is_number_or_date, row)) or len(ids) > 1


def _is_number_or_date(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _DATE.fullmatch(cell))


def _get_column_cells(rows: Rows, index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row) and row[index]]


def _has_matching_cells(rows: Rows, index: int, pattern: re.Pattern[str]) -> bool:
    """Return whether over 75% of the non-empty cells in the column `index` of `rows` match `pattern`."""
    cells = [unicodedata.normalize("NFKC", cell[:200]) for cell in _get_column_cells(rows, index)]
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) > 0.75 * len(cells)
