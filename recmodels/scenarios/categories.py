"""Category names. A catalogue cell holds an item's categories joined by `|`; case and spacing are ignored."""

from collections.abc import Iterable

import polars as pl

from recmodels.options import format_unknown_name

LEVEL_SEPARATOR = " > "
WHOLE_SHOP = "*"
"""The category key of the list of all items."""


def split_categories(cells: pl.Series) -> pl.Series:
    """Return a list of the distinct normalized category names in each of `cells`."""
    text = (
        cells.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_all(">", LEVEL_SEPARATOR)
        .str.replace_all(r"\s+", " ")
    )
    name = pl.element().str.strip_chars()
    return text.str.split("|").list.eval(name.filter(name != "")).list.unique(maintain_order=True)


def match_categories(names: Iterable[str], catalogue: pl.DataFrame) -> dict[str, list[str]]:
    """Map each of `names` to the category paths in `catalogue` that contain it as consecutive levels.

    For example, both `Clothing` and `Hats` match `Clothing > Hats`.
    """
    if not (names := list(names)):  # the case of most queries
        return {}
    names = _normalize_names(pl.Series(names, dtype=pl.String))
    paths = _normalize_names(catalogue["category"].unique())
    return {
        name: [path for path in paths if _delimit_levels(name) in _delimit_levels(path)] for name in names
    }


def describe_unknown_categories(names: Iterable[str], catalogue: pl.DataFrame) -> dict[str, str]:
    """Return an error message for each of `names` that matches no category in `catalogue`."""
    return {
        name: format_unknown_name("category", name, _normalize_names(catalogue["category"].unique()))
        for name, matches in match_categories(names, catalogue).items()
        if not matches
    }


def _delimit_levels(path: str) -> str:
    return f"{LEVEL_SEPARATOR}{path}{LEVEL_SEPARATOR}"


def _normalize_names(cells: pl.Series) -> list[str]:
    return split_categories(cells).explode().drop_nulls().unique().sort().to_list()
