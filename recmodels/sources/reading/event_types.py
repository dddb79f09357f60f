"""Event types: their names, their weights, and the types that a log distinguishes."""

from collections.abc import Mapping
from difflib import get_close_matches

import polars as pl

from recmodels.data.cell_parsing import to_strings
from recmodels.data.float_ids import INTEGRAL_DECIMAL
from recmodels.data.settings import normalize_event_type
from recmodels.errors import InputError
from recmodels.options import format_unknown_name
from recmodels.sources.reading.event_kinds import classify_cells

MAX_EVENT_TYPES = 8
"""The number of types that a log distinguishes, unless it has more target types. Each costs 12 bytes per pair."""


def parse_event_types(cells: pl.Series) -> pl.Series:
    """Return the type name in each of `cells`, in lower case; null for a blank."""
    distinct = cells.unique()
    names = to_strings(distinct).str.to_lowercase().str.replace(INTEGRAL_DECIMAL, "${1}")
    lookup = pl.DataFrame({"cell": distinct, "name": names})
    return cells.to_frame("cell").join(lookup, "cell", "left", maintain_order="left")["name"]


def find_event_weights(
    types: pl.Series, weights: Mapping[str, float], table_name: str, row_numbers: pl.Series
) -> pl.Series:
    """Return the weight of each of `types`. Only a negative type may be absent from `weights`, and then has 0."""
    weights, types = (
        {normalize_event_type(name): weight for name, weight in weights.items()},
        types.fill_null(""),
    )
    event_weights = types.replace_strict(weights, default=None, return_dtype=pl.Float32)
    for index in (event_weights.is_null() & classify_cells("event", types).is_null()).arg_true().head(1):
        name = types[index][:60]
        unused_names = set(weights) - set(types.unique())
        advice = "Add a weight for that type, or 0 to drop it"
        for misspelt_name in get_close_matches(name, unused_names, n=1):
            advice = f"It has the {format_unknown_name('event', misspelt_name, [name])}"
        raise InputError(
            f"{table_name}, row {row_numbers[index]}: data.weights has no weight for the event '{name}'. {advice}"
        )
    return event_weights.fill_null(0)


def encode_event_types(events: pl.DataFrame) -> pl.DataFrame:
    """Convert the column `event` to an Enum of the target types and the most frequent other positive types."""
    positives = events.lazy().filter(pl.col("kind").is_null() if "kind" in events.columns else True)
    counts = positives.drop_nulls("event").group_by("event").agg(pl.len(), pl.col("target").any()).collect()
    counts = counts.sort("target", "len", "event", descending=True)
    names = counts["event"].head(max(MAX_EVENT_TYPES, int(counts["target"].sum())))
    return events.cast({"event": pl.Enum(names.sort())}, strict=False)
