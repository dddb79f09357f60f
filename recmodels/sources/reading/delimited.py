"""Readers for delimited text: one event per row (CSV, TSV, `::`), or a user id followed by item ids."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import polars as pl

from recmodels.errors import InputError
from recmodels.sources.reading.columns import ColumnRole
from recmodels.sources.reading.header import (
    find_data_start,
    find_header_row,
    get_modal_width,
    guess_log_columns,
)
from recmodels.sources.reading.table import (
    INCOMPLETE,
    OPEN_FIELD,
    PARSE_ERROR,
    ROW,
    Rows,
    Table,
    add_row_numbers,
    get_column_key,
)
from recmodels.sources.reading.text_file import Block, TextFile

COLONS, SPACE = "::", " "
SEPARATORS = (COLONS, "\t", ";", ",", "|", SPACE)
_COLONS_REPLACEMENT = "\x1f"
MAX_RECORD_LINES = 1000
"""The maximum number of lines that a quoted field may span."""
_ESCAPE_REPLACEMENTS = {'"': '""', "\\": "\\"}


def open_delimited(text_file: TextFile, head: list[str], roles: Sequence[ColumnRole], layout: str) -> Table:
    """Open `text_file` as a table, detecting its separator, header and layout from the lines `head`."""
    name = str(text_file.path)
    head = ["" if re.fullmatch("sep=.", line) else line for line in head]
    # Leading comment lines are skipped, unless one of them is the header.
    comments = [line[2:] for line in takewhile(lambda line: line.startswith(("# ", "% ")), head)]
    head[: len(comments)] = comments
    separator = _detect_separator(head, roles)
    rows = [_split_line(line, separator) for line in head]
    has_header = find_header_row(rows, roles) is not None
    if not has_header:
        rows[: len(comments)] = [[] for _ in comments]
    if layout == "lists" or (
        layout == "auto" and not has_header and _has_lists_layout(name, rows, roles, separator)
    ):
        read_batches = partial(_read_lists, text_file, separator, len(comments))
        return Table(name, ["first field", "remaining fields"], read_batches, [["0", "0"]])
    start = find_data_start(name, rows, roles)
    reader = _DelimitedReader(text_file, separator, start.row_index, len(start.columns))
    return Table(name, start.columns, reader.read_batches, start.sample)


def _split_line(line: str, separator: str) -> list[str]:
    if separator == COLONS:
        return [cell.strip() for cell in line.split(COLONS)]
    line = line.strip() if separator == SPACE else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _detect_separator(head: list[str], roles: Sequence[ColumnRole]) -> str:
    """Return the separator that best splits the lines `head`.

    Separators are ranked by whether a header is recognized, then by the number of rows of the modal width,
    then by whether the first two fields are free of other separators.
    """
    scores: dict[str, tuple[bool, int, bool]] = {}
    for separator in SEPARATORS:
        if not any(separator in line for line in head):
            continue
        rows = [_split_line(line, separator) for line in head]
        width = get_modal_width(rows)
        header = find_header_row(rows, roles)
        # Spaces also occur inside fields, so they are the last choice of separator.
        if separator != SPACE or not any(
            has_header or regular_count for has_header, regular_count, _ in scores.values()
        ):
            regular_count = sum(len(row) == width for row in rows) if width > 1 else 0
            has_valid_ids = not any(re.search(r"[\t;,|]", cell) for row in rows for cell in row[:2])
            scores[separator] = (header is not None, regular_count, has_valid_ids)
    return max(scores, key=scores.__getitem__, default=",")


def _has_lists_layout(name: str, rows: Rows, roles: Sequence[ColumnRole], separator: str) -> bool:
    """Return whether the headerless `rows` have the `lists` layout. Raise `InputError` if that is ambiguous."""
    rows = [row for row in rows if row]
    width, guesses = get_modal_width(rows), guess_log_columns(rows)
    has_values = "time" in guesses or ("rating" in guesses and any("." in row[-1] for row in rows))
    if has_values or "user" not in guesses or any(role.configured for role in roles if role.required):
        return False
    irregular_count = sum(len(row) != width for row in rows)
    # Up to 20% of irregular lines may be malformed rows of a table.
    is_irregular = irregular_count > 0.2 * len(rows)
    if separator == SPACE and (is_irregular or width <= 2):
        return irregular_count > 0
    is_ragged = is_irregular and len(set(map(len, rows))) > 2
    id_list_count = sum(bool(re.fullmatch(r"\d+( \d+)+", cell)) for row in rows for cell in row[:2])
    if separator != SPACE and not (is_ragged or id_list_count > len(rows) / 2):
        return False
    raise InputError(
        f"{name}: the layout is ambiguous: one event per line, or a user id followed by item ids. "
        "Select one with data.layout=table or data.layout=lists"
    )


def _read_lists(
    text_file: TextFile, separator: str, skip_count: int, _: Sequence[int]
) -> Iterator[pl.DataFrame]:
    """Yield batches of (user, item) rows from lines that hold a user id followed by item ids."""
    token_pattern = rf"[^\s{separator[0]}]+"
    for block in text_file.read_blocks(skip_count):
        lines = add_row_numbers(
            block.lines.str.extract_all(token_pattern).to_frame("words"), block.first_line
        )
        words = pl.col("words")
        users = lines.filter(words.list.len() > 0).select(
            ROW,
            PARSE_ERROR,
            words.list.first().alias(get_column_key(0)),
            words.list.slice(1).alias(get_column_key(1)),
        )
        batch = users.explode(get_column_key(1), empty_as_null=True)
        is_open = block.is_open and not block.lines[0].endswith((" ", separator))
        yield batch.with_columns(pl.lit(1).alias(OPEN_FIELD)) if is_open else batch


class _Record(NamedTuple):
    first_line: str
    cells: list[str]
    line_count: int
    is_truncated: bool = False
    """Whether the input ends inside a quoted field of this record."""


@dataclass(frozen=True)
class _DelimitedReader:
    """Reads rows of `width` fields from `text_file`, after the first `skip_count` lines."""

    text_file: TextFile
    separator: str
    skip_count: int
    width: int

    def read_batches(self, indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        # Read one extra field, to detect rows that have more fields than the header.
        indices = [*indices, self.width]
        pending: list[str] = []
        first_row, is_open = 0, False
        for block in self.text_file.read_blocks(self.skip_count):
            first_row, is_open = block.first_line - len(pending), block.is_open
            if not pending and not is_open and self._is_regular_block(block):
                yield self._mark_parse_errors(self._read_regular_block(block, indices))
                continue
            lines = pending + block.lines.to_list()
            records = [] if is_open else list(self._split_records(lines, has_more=True))
            line_count = sum(record.line_count for record in records)
            yield self._build_batch(records, first_row, indices)
            pending, first_row = lines[line_count:], first_row + line_count
        if pending:
            records = list(self._split_records(pending, has_more=False, is_open=is_open))
            batch, last_record = self._build_batch(records, first_row, indices), records[-1]
            if last_record.is_truncated:
                is_last = pl.col(ROW) == first_row + len(pending) - last_record.line_count
                batch = batch.with_columns(
                    pl.when(is_last).then(pl.lit(INCOMPLETE)).otherwise(PARSE_ERROR).alias(PARSE_ERROR)
                )
            elif is_open and any(last_record.cells):
                # A closing quote shows that its field is complete.
                open_index = len(last_record.cells) - (not pending[-1].endswith('"'))
                batch = batch.with_columns(pl.lit(open_index).alias(OPEN_FIELD))
            yield batch

    def _is_regular_block(self, block: Block) -> bool:
        """Return whether Polars can parse `block`: one record per line, and quotes only around entire fields."""
        if self.separator == COLONS:
            return True
        if self.separator == SPACE and block.lines.str.contains("^ |  ").any():
            return False
        field = f'("([^"]|"")*"|[^"{self.separator}]*)'
        return (
            b'"' not in block.data or block.lines.str.contains(f"^{field}([{self.separator}]{field})*$").all()
        )

    def _read_regular_block(self, block: Block, indices: Sequence[int]) -> pl.DataFrame:
        data, separator = block.data, self.separator
        if separator == COLONS:
            data, separator = data.replace(COLONS.encode(), _COLONS_REPLACEMENT.encode()), _COLONS_REPLACEMENT
        header = separator.join(get_column_key(index) for index in range(self.width + 1)) + "\n"
        fields = pl.read_csv(
            header.encode() + data,
            separator=separator,
            quote_char=None if self.separator == COLONS else '"',
            columns=[get_column_key(index) for index in indices],
            infer_schema=False,
            truncate_ragged_lines=True,
        )
        return add_row_numbers(fields.with_columns(line=block.lines), block.first_line)

    def _split_records(self, lines: list[str], has_more: bool, is_open: bool = False) -> Iterator[_Record]:
        """Yield the records in `lines`. With `has_more`, stop before one whose quote may close in the next block."""
        start = 0
        while start < len(lines):
            record = self._parse_record(lines, start, has_backslash_escapes=False)
            end = start + record.line_count
            if len(record.cells) != self.width and any('\\"' in line for line in lines[start:end]):
                escaped = self._parse_record(lines, start, has_backslash_escapes=True)
                if len(escaped.cells) == self.width or escaped.is_truncated:
                    record, end = escaped, start + escaped.line_count
            if record.is_truncated and has_more:
                return
            # An unclosed quote indicates truncation, unless the lines after it are rows.
            row_count = sum(line.count(self.separator) >= self.width - 1 for line in lines[start + 1 : end])
            is_truncated = record.is_truncated and (
                2 * row_count < end - start - 1 if end > start + 1 else is_open
            )
            if not is_truncated and (
                not record.cells or (end > start + 1 and self._is_row_sequence(lines[start:end]))
            ):
                # An unmatched quote must not consume the lines after it.
                cells = _split_line(lines[start][: csv.field_size_limit()], self.separator)
                cells = cells if len(cells) >= self.width else lines[start].split(self.separator)
                record = _Record(lines[start], cells, 1)
            yield record
            start += record.line_count

    def _is_row_sequence(self, lines: list[str]) -> bool:
        """Return whether the `lines` between two quotes are complete rows rather than one multi-line field."""
        has_row_widths = all(line.count(self.separator) == self.width - 1 for line in lines)
        # Two lines of quoted prose can have the expected separator count by chance.
        return has_row_widths and (len(lines) > 2 or self.separator not in (",", SPACE))

    def _parse_record(self, lines: list[str], start: int, has_backslash_escapes: bool) -> _Record:
        """Parse the record that starts at `lines[start]`. Its `cells` are empty if its quoting is invalid."""
        if self.separator == COLONS:
            return _Record(lines[start], lines[start].split(COLONS), 1)
        line_indices = range(start, min(start + MAX_RECORD_LINES, len(lines)))
        record_lines = (lines[index].strip(" ") + "\n" for index in line_indices)
        if has_backslash_escapes:
            record_lines = (
                re.sub(r'\\(["\\])', lambda match: _ESCAPE_REPLACEMENTS[match[1]], line)
                for line in record_lines
            )
        reader = csv.reader(record_lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            return _Record(lines[start], next(reader), reader.line_num)
        except csv.Error as error:
            is_truncated = "end of data" in str(error) and start + reader.line_num == len(lines)
            return _Record(lines[start], [], reader.line_num, is_truncated)

    def _build_batch(self, records: Iterable[_Record], row: int, indices: Sequence[int]) -> pl.DataFrame:
        rows = []
        for line, cells, line_count, _ in records:
            rows.append((row, line, *(cells[index] if index < len(cells) else None for index in indices)))
            row += line_count
        schema = {ROW: pl.UInt32, "line": pl.String} | {get_column_key(index): pl.String for index in indices}
        return self._mark_parse_errors(pl.DataFrame(rows, schema, orient="row"))

    def _mark_parse_errors(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Set `PARSE_ERROR` on the malformed rows of `batch`, and remove blank lines and Markdown markup."""
        line, extra_field = pl.col("line"), pl.col(get_column_key(self.width))
        parse_error = (
            pl.when(extra_field.str.strip_chars() != "")
            .then(pl.lit(f"the row has more than {self.width} fields"))
            .when(
                ~line.str.contains(self.separator, literal=True)
                & ~line.str.starts_with('"')
                & (self.width > 1)
            )
            .then(pl.lit(f"the row has no separator {self.separator!r}"))
        )
        is_markup = line.str.contains(r"^[\s|+:]*---[\s|+:-]*$|^```\w*$")
        has_content = line.str.contains(f'[^\\s"\\x1a{self.separator[0]}]') & ~is_markup
        return (
            batch.with_columns(parse_error.alias(PARSE_ERROR))
            .filter(has_content)
            .drop("line", get_column_key(self.width))
        )
