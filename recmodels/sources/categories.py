"""Parsing of a catalogue's category column, with detection of its separator."""

import re
import unicodedata

import polars as pl

from recmodels.data.attributes import normalize_name
from recmodels.data.cell_parsing import NULL_VALUES

SEPARATOR = "|"


def join_category_lists(cells: pl.Series) -> pl.Series:
    """Join each list in `cells` with `SEPARATOR`. A trailing separator disables splitting on commas."""
    return cells.cast(pl.List(pl.String)).list.join(SEPARATOR) + SEPARATOR


def parse_category_cells(cells: pl.Series, column_name: str) -> pl.Series:
    """Return the list of trimmed category names in each of `cells`, from the column `column_name`."""
    is_plural = re.search("(categories|genres|tags|collections)$", normalize_name(column_name)) is not None
    distinct = cells.drop_nulls().unique().to_list()
    texts = [_convert_list_literal(cell) for cell in distinct]
    separator = _detect_separator(texts, is_plural)
    names = pl.Series([_split_names(text, separator) for text in texts], dtype=pl.List(pl.String))
    lookup = pl.DataFrame({"cell": pl.Series(distinct, dtype=pl.String), "names": names})
    return cells.to_frame("cell").join(lookup, "cell", "left", maintain_order="left")["names"]


def _convert_list_literal(cell: str) -> str:
    """Convert a Python list literal such as `['A', 'B']` to `A|B|`, and return any other `cell` unchanged."""
    if not re.fullmatch(r"""\[+(["'].*["'])?\]+""", cell):
        return cell
    return "".join(name + SEPARATOR for _, name in re.findall(r"""(["'])(.*?)\1""", cell))


def _detect_separator(texts: list[str], is_plural: bool) -> str:
    """Return the separator of the category names in `texts`.

    A comma or semicolon may be part of a name (`Food, Beverages & Tobacco`), so it is selected only if the
    column name `is_plural` or most lists contain a name that also occurs independently.
    """
    if not any(SEPARATOR in text for text in texts):
        complete_cells = {text.casefold() for text in texts}
        for separator in ";,":
            lists = [_split_names(text.casefold(), separator) for text in texts]
            lists = [names for names in lists if len(names) > 1]
            # A name is independent if it is a complete cell, or occurs both first and later in lists.
            first_names = {names[0] for names in lists}
            later_names = {name for names in lists for name in names[1:]}
            independent_names = complete_cells | (first_names & later_names)
            match_count = sum(not independent_names.isdisjoint(names) for names in lists)
            if lists and (is_plural or 2 * match_count > len(lists)):
                return separator
    return SEPARATOR


def _split_names(text: str, separator: str) -> list[str]:
    """Split `text` on `separator`, except in WooCommerce's backslash-escaped commas and `&amp;` entities."""
    parts = re.split(rf"(?<!\\)(?<!&amp)[{separator}]", unicodedata.normalize("NFC", text))
    names = (" ".join(part.replace("\\,", ",").split()) for part in parts)
    return [name for name in names if name.lower() not in NULL_VALUES]
