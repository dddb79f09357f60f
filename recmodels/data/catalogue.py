"""The schema of an item catalogue."""

import polars as pl

CATALOGUE_SCHEMA = pl.Schema(
    {"item_id": pl.String, "title": pl.String, "category": pl.String, "available": pl.Boolean}
)
"""The first columns of a catalogue. The columns of its file follow, as strings under their own headers."""


def complete_catalogue(catalogue: pl.DataFrame | None) -> pl.DataFrame:
    """Return `catalogue` with the columns of `CATALOGUE_SCHEMA` first; missing columns are null."""
    frames = [] if catalogue is None else [catalogue]
    return pl.concat([CATALOGUE_SCHEMA.to_frame(), *frames], how="diagonal_relaxed")
