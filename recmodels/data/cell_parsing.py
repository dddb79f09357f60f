"""Conversion of table cells of any type to strings and numbers."""

import polars as pl

NULL_VALUES = ("", "na", "n/a", "nan", "nat", "null", "none", "<na>", "#n/a", "\\n", "-")
"""The common representations of a missing value, in lower case."""

_REPLACEMENTS = ((r"[\s'\p{Sc}]", ""), ("\u2212", "-"), (r"^\((.+)\)$|^(.+)-$", "-${1}${2}"))
# A mark is a thousands separator if it occurs twice, or before the other mark.
_GROUPED_PATTERNS = {",": r"^-?\d{1,3}(,\d{3})+(,\d{3}|\.\d+)$", ".": r"^-?\d{1,3}(\.\d{3})+(\.\d{3}|,\d+)$"}


def mask_cells(cells: pl.Series, condition: pl.Expr | pl.Series) -> pl.Series:
    """Return `cells` with null wherever `condition` is not true. An expression refers to them as `pl.first()`."""
    return cells.to_frame().select(pl.when(condition).then(pl.first())).to_series()


def to_strings(cells: pl.Series) -> pl.Series:
    """Convert `cells` to trimmed strings, with null for a blank or NaN. Non-text binary cells become hex."""
    if cells.dtype.is_float():
        cells = cells.cast(pl.Float64).fill_nan(None)
    elif cells.dtype == pl.Binary and not _is_encoded_text(cells):
        uuid_groups = "^(.{8})(.{4})(.{4})(.{4})(.{12})$"
        cells = cells.bin.encode("hex").str.replace(uuid_groups, "${1}-${2}-${3}-${4}-${5}")
    return mask_cells(cells.cast(pl.String).str.strip_chars(), pl.first() != "")


def _is_encoded_text(cells: pl.Series) -> bool:
    """Return whether most of the binary `cells` are printable UTF-8, as written by old Parquet writers."""
    sample = [cell.decode(errors="surrogateescape") for cell in cells.drop_nulls().head(100)]
    return 2 * sum(text.isprintable() for text in sample) > len(sample)


def parse_numbers(cells: pl.Series) -> pl.Series:
    """Parse `cells` as floats within the Float32 range. Invalid or ambiguous cells (`1,200`) become null."""
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        cells = cells.cast(pl.String)
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        text = cells.str.normalize("NFKC")
        for pattern, replacement in _REPLACEMENTS:
            text = text.str.replace_all(pattern, replacement)
        for mark, pattern in _GROUPED_PATTERNS.items():
            text = (
                mask_cells(text, pl.first().str.contains(pattern))
                .str.replace_all(mark, "", literal=True)
                .fill_null(text)
            )
        text = text.str.replace(r"^(-?\d+),(\d{1,2}|\d{4,})$", "${1}.${2}")
        numbers = text.cast(pl.Float64, strict=False)
    return mask_cells(numbers, pl.first().abs() < 1e38)


def parse_quantities(cells: pl.Series) -> pl.Series:
    """Like `parse_numbers`, but `1,200` and `1.200` are 1200 in a column of integers, and otherwise 1.2."""
    if cells.dtype == pl.String and (has_mark := cells.str.contains("[.,]")).any():
        is_grouped = cells.filter(has_mark).str.contains(r"^\D*[1-9]\d{0,2}([.,]\d{3})+\D*$").all()
        if is_grouped and cells.str.contains(r"^[^.,]*\d[^.,]*$").any():
            cells = cells.str.replace_all("[.,]", "")
        cells = cells.str.replace(r"^([^.,]*),([^.,]*)$", "${1}.${2}")
    return parse_numbers(cells)


def is_negative(cells: pl.Series) -> pl.Series:
    """Return whether each of `cells` is a negative number, regardless of its digit grouping."""
    if cells.dtype.is_numeric():
        return (cells < 0).fill_null(False)
    return cells.cast(pl.String).str.contains(r"^\s*[-\u2212\u2013(].*[1-9]|[1-9].*-\s*$").fill_null(False)


def collect_parse_errors(cells: pl.Series, parsed: pl.Series, expected: str) -> pl.Series | None:
    """Return an error message for each of `cells` that has a value but is null in `parsed`.

    `expected` describes a valid value, such as "a number". The result is None if all cells were parsed.
    """
    if parsed.null_count() == cells.null_count():
        return None
    text = pl.col("text")
    is_invalid = pl.col("parsed").is_null() & ~text.str.to_lowercase().is_in(NULL_VALUES)
    frame = pl.DataFrame({"text": to_strings(cells), "parsed": parsed})
    return frame.select(
        pl.when(is_invalid).then("'" + text.str.head(60) + f"' is not {expected}")
    ).to_series()
